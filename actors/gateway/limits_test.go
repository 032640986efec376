package gateway

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
)

func TestAStatusSaysWhereItsLimitsAreNotEnforced(t *testing.T) {
	const (
		memory = "resources {memory_bytes: 1}"
		caveat = `drivers {name: "process" caveat: "no limits are enforced"} drivers {name: "docker"}`
	)
	for name, test := range map[string]struct {
		mode, template string
		want           []string
	}{
		"a service":       {"REPLICATED", memory, []string{"on n2, no limits are enforced"}},
		"a job":           {"JOB", memory, []string{"on n2 and 1 other node, no limits are enforced"}},
		"no limits":       {"REPLICATED", "", nil},
		"the default CPU": {"JOB", "resources {cpu_millis: 1000} cpu_assumed: true", nil},
		"another driver":  {"REPLICATED", memory + ` container {image: "x"}`, nil},
	} {
		objects := &plumbing.Objects{}
		err := prototext.Unmarshal(fmt.Appendf(nil, `
			providers {id: 1 name: "n1" node {}}
			providers {id: 2 name: "n2" node {%[1]s}}
			providers {id: 3 name: "n3" node {%[1]s}}
			providers {id: 4 name: "unused" node {%[1]s}}
			services {id: 1 namespace: "default" name: "s" revision: 1 template_revision: 1 slots: 3 slot_limit: 3}
			revisions {service: 1 number: 1 spec {name: "s" mode: MODE_%s count: 3 stopped: true template {%s}}}
			tasks {service: 1 slot: 0 id: 1 revision: 1 node: 1 state: TASK_STATE_RUNNING}
			tasks {service: 1 slot: 1 id: 2 revision: 1 node: 2 state: TASK_STATE_RUNNING}
			tasks {service: 1 slot: 2 id: 3 revision: 1 node: 3 state: TASK_STATE_SUCCEEDED}
		`, caveat, test.mode, test.template), objects)
		if err != nil {
			t.Fatal(err)
		}
		writer := registry.NewWriter()
		writer.Replay(&plumbing.Effects{Put: objects})
		_, snapshot := writer.EndBatch(1)
		got := statusOf(snapshot, snapshot.ServiceView(1), nil, time.Time{}).LimitProblems
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
