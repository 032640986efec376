package audit

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// rollout is a history of one service, web, on one node, n1.
type rollout struct {
	*Audit
	now  time.Duration
	spec *messages.ServiceSpec
}

func newRollout(template *messages.TaskTemplate) *rollout {
	template.Resources, template.Stop = &messages.Resources{}, &messages.StopPolicy{}
	h := &rollout{now: time.Second, spec: &messages.ServiceSpec{
		Name: "web", Count: proto.Uint32(2), Template: template, Placement: &messages.Placement{},
		Restart: &messages.RestartPolicy{},
	}}
	h.Audit = New(Config{Now: func() time.Duration { return h.now }})
	node := &plumbing.Node{State: messages.NodeState_NODE_STATE_READY}
	h.store(&plumbing.Objects{
		Providers: []*plumbing.Provider{{Id: 1, Name: "n1", Kind: &plumbing.Provider_Node{Node: node}}},
	})
	return h
}

func (h *rollout) store(put *plumbing.Objects) {
	record, _ := proto.MarshalOptions{}.MarshalAppend(make([]byte, 8), &plumbing.Effects{Put: put})
	h.Stored(h.Version(), h.Version()+1, record)
}

func (h *rollout) setSecret(version uint64, edition string) {
	secret := &plumbing.Secret{Namespace: "default", Name: "db", Changes: version - 1}
	header := make([]byte, 1+secretsCipher.NonceSize())
	secret.Sealed = secretsCipher.Seal(header, header[1:], SecretValue("db", edition), associatedData(secret))
	h.store(&plumbing.Objects{Secrets: []*plumbing.Secret{secret}})
}

func (h *rollout) revise(number, restores uint32, secretVersion uint64) {
	revision := &messages.Revision{
		Service: 1, Number: number, Spec: h.spec, Restores: restores,
		SecretVersions: map[string]uint64{"db": secretVersion},
	}
	service := &plumbing.Service{
		Id: 1, Name: "web", Revision: number, TemplateRevision: number, Generation: uint64(number),
	}
	h.store(&plumbing.Objects{Revisions: []*messages.Revision{revision}, Services: []*plumbing.Service{service}})
}

// start runs a task in slot 0.
func (h *rollout) start(id uint64, revision uint32, secret string) func(string, messages.TaskState) {
	task := &messages.Task{
		Service: 1, Id: id, Revision: revision, Node: 1, State: messages.TaskState_TASK_STATE_ASSIGNED,
		Desired: wantRun,
	}
	h.store(&plumbing.Objects{Tasks: []*messages.Task{task}})
	return h.Started(Start{Machine: "n1", Task: id, Secret: secret})
}

func (h *rollout) expect(t *testing.T, want string) {
	t.Helper()
	if found := h.Violation; (found == nil) != (want == "") || found != nil && !strings.Contains(found.Text, want) {
		t.Errorf("got %v, want %q", found, want)
	}
}

func TestATaskWithTheWrongVersionOfItsSecretIsFound(t *testing.T) {
	for name, test := range map[string]struct {
		restores      uint32
		recorded      uint64
		edition, want string
	}{
		"an update":                     {0, 2, "new", ""},
		"a rollback":                    {1, 1, "old", ""},
		"an update with the old value":  {0, 2, "old", "should have"},
		"a rollback with the new value": {1, 1, "new", "should have"},
		"an update that records less":   {0, 1, "old", "which is at 2"},
		"a rollback that records more":  {1, 2, "new", "revision 1 had 1"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newRollout(&messages.TaskTemplate{SecretEnv: map[string]string{SecretVariable: "db"}})
			h.setSecret(1, "old")
			h.revise(1, 0, 1)
			h.setSecret(2, "new")
			h.revise(2, test.restores, test.recorded)
			h.start(1, 2, string(SecretValue("db", test.edition)))
			h.expect(t, test.want)
		})
	}
}

func TestARevisionMayLackAVersionOnlyIfItsSecretGoesInTheSameRecord(t *testing.T) {
	for want, deleted := range map[string][]*plumbing.Secret{
		"":                  {{Namespace: "default", Name: "db"}},
		"records version 0": nil,
	} {
		h := newRollout(&messages.TaskTemplate{SecretEnv: map[string]string{SecretVariable: "db"}})
		h.setSecret(1, "old")
		put := &plumbing.Objects{Revisions: []*messages.Revision{{Service: 1, Number: 1, Spec: h.spec}}}
		h.mirrorSecrets(nil, put, &plumbing.Objects{Secrets: deleted})
		h.expect(t, want)
	}
}

func TestAKillForChecksThatDidNotFailIsFound(t *testing.T) {
	const unjust = "stopped what was still wanted"
	for name, test := range map[string]struct {
		checks       []bool
		frozen, keep bool
		want         string
	}{
		"three failures":           {checks: []bool{true, false, false, false}},
		"three, but not in a row":  {checks: []bool{false, false, true, false}, want: unjust},
		"a frozen agent":           {checks: []bool{true}, frozen: true, want: unjust},
		"a freeze and two":         {checks: []bool{true, false, false}, frozen: true, want: unjust},
		"three, and it is to stay": {checks: []bool{false, false, false}, keep: true, want: unjust},
	} {
		t.Run(name, func(t *testing.T) {
			check := &messages.HealthCheck{
				Retries: 3, Timeout: durationpb.New(3 * time.Second), KeepUnhealthy: test.keep,
			}
			h := newRollout(&messages.TaskTemplate{Health: check})
			h.revise(1, 0, 0)
			ended := h.start(1, 1, "")
			for _, passed := range test.checks {
				h.now += 5 * time.Second
				h.Probed(1, passed)
			}
			if test.frozen {
				over := h.Troubled("n1")
				h.now += time.Minute
				over()
			}
			ended("stopped", failed)
			h.expect(t, test.want)
		})
	}
}

func TestTwoTasksOfASlotThatMustNotOverlapAreFound(t *testing.T) {
	path := []*messages.Mount{{Source: &messages.Mount_Path{Path: "/srv"}, Target: "srv"}}
	for name, test := range map[string]struct {
		mounts   []*messages.Mount
		replicas uint32
		order    messages.UpdateOrder
		want     string
	}{
		"replicas":         {replicas: 2},
		"a single process": {replicas: 1, want: "runs twice on one node"},
		"a path":           {mounts: path, replicas: 2, want: "write to its data"},
		"start-first":      {mounts: path, replicas: 1, order: messages.UpdateOrder_UPDATE_ORDER_START_FIRST},
	} {
		t.Run(name, func(t *testing.T) {
			h := newRollout(&messages.TaskTemplate{ProcessMounts: test.mounts})
			h.spec.Count, h.spec.Update = &test.replicas, &messages.UpdatePolicy{Order: test.order}
			h.revise(1, 0, 0)
			h.start(1, 1, "")
			h.revise(2, 0, 0)
			h.start(2, 2, "")
			h.expect(t, test.want)
		})
	}
}
