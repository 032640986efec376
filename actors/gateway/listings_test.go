package gateway

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// jobAtItsConcurrency has a concurrency of 1, which its first task fills. Its second is held on the same node.
func jobAtItsConcurrency(t *testing.T) *registry.Snapshot {
	t.Helper()
	objects := &plumbing.Objects{}
	err := prototext.Unmarshal([]byte(`
		providers {id: 1 name: "n1" node {state: NODE_STATE_READY}}
		services {id: 1 namespace: "default" name: "j" revision: 1 template_revision: 1 slots: 2 slot_limit: 2}
		revisions {service: 1 number: 1 spec {name: "j" mode: MODE_JOB count: 2 concurrency: 1 template {}}}
		tasks {service: 1 slot: 0 id: 1 revision: 1 node: 1 state: TASK_STATE_RUNNING desired: DESIRED_STATE_RUN}
		tasks {service: 1 slot: 1 id: 2 revision: 1 node: 1 state: TASK_STATE_ASSIGNED desired: DESIRED_STATE_HOLD}
	`), objects)
	if err != nil {
		t.Fatal(err)
	}
	writer := registry.NewWriter()
	writer.Replay(&plumbing.Effects{Put: objects})
	_, snapshot := writer.EndBatch(1)
	return snapshot
}

func TestATaskThatItsJobsConcurrencyHoldsSaysSo(t *testing.T) {
	snapshot := jobAtItsConcurrency(t)
	got := infoOf(snapshot, snapshot.Service(1), snapshot.Task(1, 1, 2), nil, time.Time{}).Reason
	if want := "starts once its job is below its concurrency of 1"; got != want {
		t.Errorf("its reason is %q, want %q", got, want)
	}
}

func TestAListingNamesABoundedNumberOfServices(t *testing.T) {
	snapshot := jobAtItsConcurrency(t)
	request := &messages.ListServicesRequest{Ids: slices.Repeat([]uint64{1}, maxNamedServices)}
	if services, _, failure := selectServices(snapshot, request); len(services) != maxNamedServices {
		t.Errorf("at the limit: %d services, and %v", len(services), failure)
	}
	request.Names = []string{"j"}
	if _, _, failure := selectServices(snapshot, request); failure.GetCode() != invalid {
		t.Errorf("past the limit: %v", failure)
	}
}
