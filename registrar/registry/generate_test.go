package registry

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// generator writes operations about a few names, so that they meet. Most are apt for the snapshot, and
// the rest are what a sender with an old one might ask.
type generator struct {
	*rapid.T
	*Snapshot
}

func pick[T any](a generator, choices ...T) T { return rapid.SampledFrom(choices).Draw(a.T, "choice") }

// among returns nil if nothing qualifies.
func among[T any](a generator, all []*T, qualifies func(*T) bool) *T {
	all = slices.DeleteFunc(all, func(v *T) bool { return !qualifies(v) })
	if len(all) == 0 {
		return nil
	}
	return pick(a, all...)
}

func (a generator) rarely(text string) string { return pick(a, "", "", "", "", text, "") }
func (a generator) serviceName() string       { return pick(a, "job", "web", "each", "global") }
func (a generator) requestID() string {
	return fmt.Sprintf(`request_id: %q `, pick(a, "", "", "", "r1", "r2", "r3"))
}

func (a generator) anyTask(qualifies func(*messages.Task) bool) *messages.Task {
	return among(a, slices.Collect(taskTable.Values(a.db)), qualifies)
}

func (a generator) anyProvider() uint64 { return pick[uint64](a, 1, 2, 3, a.Meta().GetLastProvider()) }

func (a generator) operation() string {
	return pick(a,
		a.place, a.create, a.report, a.place, a.create, a.report, a.apply, a.reconcileTasks, a.place,
		a.create, a.report,
		a.act, a.reconcileTasks, a.provider, a.apply, a.resize, a.retire, a.section, a.evict, a.member, a.changeNode,
	)()
}

func (a generator) pool() string {
	return fmt.Sprintf(`pools {name: "p" pool {%s}}`,
		pick(a, `count: 2`, `count: 1`, `values {values: ["1", "2", "x"]}`))
}

func (a generator) declaration(name string) string {
	var items []string
	spec := pick(a, `count: 3`, `count: 1`, `count: 1030`)
	switch name {
	case "job":
		spec += ` mode: MODE_JOB ` + pick(a, `concurrency: 3`, `concurrency: 1`, `concurrency: 3 max_failures: 1`)
	case "each":
		spec = `itemised: true mode: MODE_JOB concurrency: 4`
		items = rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 1, 4).Draw(a.T, "items")
	case "global":
		spec = pick(a, `mode: MODE_GLOBAL`, `mode: MODE_GLOBAL`, `mode: MODE_GLOBAL_JOB`)
	}
	spec += pick(a, ``, ` restart {max_attempts: 2 delay {}}`, ` restart {condition: RESTART_CONDITION_NONE}`,
		` restart {max_attempts: 2 window {seconds: 90}}`)
	spec += a.rarely(fmt.Sprintf(` after: %q`,
		pick(a, slices.DeleteFunc([]string{"job", "web", "each"}, func(n string) bool { return n == name })...)))
	spec += pick(a, ` priority: 30`, ` priority: 70 preempt: true`)
	leased := pick(a, ``, ``, `leased: true`)
	template := fmt.Sprintf(`resources {cpu_millis: %d memory_bytes: %d} %s %s %s`,
		pick(a, 1000, 2000, 500), pick(a, 0, 400), pick(a, `claims: "p"`, ``), a.rarely(`shell: "other"`), leased)
	return declaration(name, spec, template, items...)
}

func (a generator) apply() string {
	return `apply {` + a.requestID() + pick(a, "", a.pool()) + a.declaration(a.serviceName()) + `}`
}

// resize changes only what a service's live tasks ask for.
func (a generator) resize() string {
	task := a.anyTask((*messages.Task).Live)
	if task == nil || a.ServiceView(task.Service).Spec.Itemised {
		return a.place()
	}
	spec := proto.CloneOf(a.ServiceView(task.Service).Spec)
	spec.Template.Resources.CpuMillis = pick[int64](a, 2500, 500, 1500)
	return `apply {services {spec {` + prototext.Format(spec) + `}}}`
}

func (a generator) act() string {
	action := func() string {
		return fmt.Sprintf(`actions {name: %q verb: VERB_%s count: %d}`, a.serviceName(),
			pick(a, "SCALE", "RERUN_FAILED", "START", "REMOVE", "RERUN", "RESTART", "STOP"), pick(a, 2, 0, 1030))
	}
	return `act {` + a.requestID() + action() + a.rarely(action()) + `}`
}

func (a generator) provider() string {
	register := fmt.Sprintf(
		`register_node {id: %d name: %q node {key: %q resources {cpu_millis: %d memory_bytes: 1000}}}`,
		pick(a, 0, 0, a.anyProvider()), pick(a, "n1", "n2", "n3"), pick(a, "k", "k", "other"), pick(a, 3000, 1000))
	task := a.anyTask((*messages.Task).Live)
	join := fmt.Sprintf(`join_node {name: %q node {key: %q}}`, pick(a, "n1", "n2", "n3"),
		pick(a, "k", "other", "third"))
	return pick(a, register, register, register, join,
		fmt.Sprintf(`evict {node: %d mark_lost %s}`, task.GetNode(), ref(task)),
		fmt.Sprint(`mark_unreachable: `, a.anyProvider()),
		fmt.Sprintf(`change_node {name: %q verb: NODE_VERB_REMOVE}`, pick(a, "n1", "n2", "n3")),
		`remove_pool {name: "p"}`)
}

func (a generator) changeNode() string {
	return fmt.Sprintf(`change_node {%s name: %q verb: NODE_VERB_%s}`, a.requestID(), pick(a, "n1", "n2", "n3"),
		pick(a, `DRAIN`, `RESUME`, `LABEL set_labels {key: "a" value: "1"}`, `LABEL unset_labels: "a"`,
			`RESUME`, `REMOVE`))
}

// evict prefers a node that is not ready, and otherwise makes one so.
func (a generator) evict() string {
	task := a.anyTask(func(task *messages.Task) bool { return task.Live() && !a.NodeResources(task.Node).Schedulable })
	if task == nil {
		return pick(a, fmt.Sprint(`mark_unreachable: `, a.anyProvider()), a.changeNode())
	}
	return fmt.Sprintf(`evict {node: %d %s}`, pick(a, task.Node, task.Node, 1),
		pick(a, `mark_lost `+ref(task), `stop {task `+ref(task)+`}`))
}

func (a generator) member() string {
	server := pick(a, "s1", "s2", "s3")
	return pick(a,
		fmt.Sprintf(`register_server {key: %q name: %q address: %q}`, pick(a, server, server, "other"), server,
			pick(a, "here", "there")),
		fmt.Sprintf(`remove_server {%s name: %q}`, a.requestID(), server),
		fmt.Sprintf(`put_credential {id: "t" secret_hash: "h" expires_at: %d}`, pick(a, 0, 1)),
		`revoke_token {`+a.requestID()+`id: "t"}`,
	)
}

func (a generator) create() string {
	service := among(a, slices.Collect(a.Services()), func(s *plumbing.Service) bool {
		return a.ServiceView(s.Id).MayStartTasks()
	})
	if service == nil {
		return a.apply()
	}
	view, slots := a.ServiceView(service.Id), ""
	for slot := range view.OpenSlots(pick[uint64](a, 0, 0, 0, 1023)) {
		if last := a.LastTask(service.Id, slot); last == nil || last.Ended() {
			slots += fmt.Sprint(` create: `, slot)
			if pick(a, true, false) {
				break
			}
		}
	}
	return pass(service, "%s %s", slots, a.rarely(pick(a, `create: 0`, `conclude: true`)))
}

func (a generator) place() string {
	first := a.anyTask((*messages.Task).Placeable)
	if first == nil {
		return a.create()
	}
	spec, placements := a.ServiceView(first.Service).Spec, ""
	for task := range a.Tasks(first.Service, first.Slot) {
		node, extra := pick(a, 1, 1, 2, a.anyProvider()), ""
		if spec.IsGlobal() {
			node = task.Slot
		}
		if len(spec.Template.Claims) > 0 {
			extra = fmt.Sprintf(`grants {pool: "p" value: %q}`, pick(a, "0", "1", "2"))
		}
		evicts := pick(a, false, false, true)
		for victim := range a.TasksOn(node) {
			if evicts && victim.Live() && pick(a, true, true, false) {
				extra += ` victims ` + ref(victim)
			}
		}
		placements += placement(task, node, extra)
	}
	return fmt.Sprintf(`place {service: %d %s %s}`, first.Service, placements, a.rarely(`all_at_once: true`))
}

func (a generator) report() string {
	task := a.anyTask((*messages.Task).Live)
	if task == nil {
		return a.place()
	}
	return fmt.Sprintf(`report {node: %d statuses {task %s started_at: 1 state: TASK_STATE_%s %s}}`,
		pick(a, task.Node, task.Node, task.Node, 2),
		ref(task), pick(a, "RUNNING", "SUCCEEDED", "FAILED", "STARTING", "STOPPED"), a.rarely(`restarts: 1`))
}

func (a generator) reconcileTasks() string {
	task := a.anyTask(func(*messages.Task) bool { return true })
	if task == nil {
		return a.create()
	}
	var steps []string
	for task := range a.Tasks(task.Service, task.Slot) {
		steps = append(steps, `release `+ref(task), `refresh `+ref(task),
			pick(a, ``, `prune `+ref(task), `stop {task `+ref(task)+`}`))
	}
	return pass(a.Service(task.Service), "%s", strings.Join(steps, " "))
}

// retire takes a removed service a step towards being purged.
func (a generator) retire() string {
	service := among(a, slices.Collect(a.Services()), func(s *plumbing.Service) bool { return s.Removed })
	if service == nil {
		return a.act()
	}
	steps := pick(a, `purge: true`, ``)
	for task := range a.Tasks(service.Id, 0) {
		steps += fmt.Sprintf(` stop {task %s} prune %[1]s`, ref(task))
	}
	return pass(service, "%s", steps)
}

func (a generator) section() string {
	id, revision := pick(a, 1, 2), pick(a, 1, 2)
	return pick(a, `section: "s" `, `section: ["s", "t"] `) + pick(a,
		fmt.Sprintf(`edit_entries {put {key: "%d" value: "%d"} delete: "%[2]d"}`, id, revision),
		fmt.Sprintf(
			`edit_journal {identity {version: %d} put {task {id: %[1]d service: 1 revision: %d node: 1}} revisions `+
				`{service: 1 number: %[2]d}}`, id, revision),
		fmt.Sprintf(`edit_journal {delete: %d}`, id),
		fmt.Sprintf(`put_credential {id: "%d" secret_hash: "%d"}`, id, revision),
		a.provider(),
	)
}
