package reconcile_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/reconcile"
)

// A task's outputs here are a digest of all that it was given. So what every slot should end with follows from the
// job file alone, as it does for a build, and a stale input shows in the last result.

const keep = time.Hour

// TestPipelinesEndAsIfRunAfreshAndRepeatOnlyWhatChanged runs the same histories each time. Pass -rapid.seed and
// -rapid.checks for others.
func TestPipelinesEndAsIfRunAfreshAndRepeatOnlyWhatChanged(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		_ = flag.Set("rapid.seed", "1")
	}
	_ = flag.Set("rapid.nofailfile", "true")
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t)
		for range rapid.IntRange(2, 6).Draw(t, "jobs") {
			c.file = append(c.file, c.file.drawStage(t, len(c.file)))
		}
		c.apply()
		c.settle()
		for range 6 {
			if rapid.Bool().Draw(t, "one edit at rest") {
				c.checkOneEdit()
				continue
			}
			for range rapid.IntRange(1, 4).Draw(t, "changes") {
				c.disturb()
				for range rapid.IntRange(0, 12).Draw(t, "steps") {
					c.step()
				}
			}
			c.settle()
		}
	})
}

// stage is a job of the file. Its upstream jobs come before it.
type stage struct {
	name, command, itemsFrom string
	// files has the content of each item's file, if the job has items of its own.
	files       map[string]int
	inputs      []string
	concurrency uint32
}

type jobFile []*stage

var allItems = []string{"p", "q", "r", "s", "t"}

func (f jobFile) named(name string) *stage {
	return f[slices.IndexFunc(f, func(s *stage) bool { return s.name == name })]
}

func (f jobFile) owner(s *stage) *stage {
	if s.itemsFrom == "" {
		return s
	}
	return f.owner(f.named(s.itemsFrom))
}

// items has one empty item for a job without any.
func (f jobFile) items(s *stage) []string {
	if files := f.owner(s).files; files != nil {
		return slices.Sorted(maps.Keys(files))
	}
	return []string{""}
}

// drawStage gives the first job items, and every job that has had items keeps some.
func (f jobFile) drawStage(t *rapid.T, at int) *stage {
	s := &stage{name: fmt.Sprint("job", at), command: "v0", concurrency: rapid.Uint32Range(0, 2).Draw(t, "concurrency")}
	var sources []string
	for _, earlier := range f[:at] {
		if f.owner(earlier).files != nil {
			sources = append(sources, earlier.name)
		}
		if rapid.Bool().Draw(t, "takes outputs") {
			s.inputs = append(s.inputs, earlier.name)
		}
	}
	switch kind := rapid.IntRange(0, 4).Draw(t, "kind"); {
	case at > 0 && kind < 3:
		s.itemsFrom = rapid.SampledFrom(sources).Draw(t, "source")
	case at == 0 || kind == 3 || at < len(f):
		s.files = map[string]int{"p": 0, "q": 0, "r": 0}
	}
	return s
}

func (f jobFile) edit(t *rapid.T) {
	at := rapid.IntRange(0, len(f)-1).Draw(t, "job")
	files, item := f.owner(f[at]).files, rapid.SampledFrom(allItems).Draw(t, "item")
	switch kind := rapid.IntRange(0, 6).Draw(t, "edit"); {
	case kind == 0:
		f[at] = f.drawStage(t, at)
	case kind == 1 || files == nil:
		f[at].command += "+"
	case kind == 2 && len(files) > 1:
		delete(files, item)
	default:
		files[item] = rapid.IntRange(0, 9).Draw(t, "content")
	}
}

func digest(parts ...any) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", parts))
	return sum[:]
}

func (f jobFile) request() *messages.ApplyRequest {
	request := &messages.ApplyRequest{}
	for _, s := range slices.Backward(f) {
		template := &messages.TaskTemplate{Shell: s.command, Outputs: []string{"out"}, SendItems: s.files != nil}
		for _, name := range s.inputs {
			template.Inputs = append(template.Inputs, &messages.Input{Job: name})
		}
		declared := &messages.ServiceDeclaration{Spec: &messages.ServiceSpec{
			Name: s.name, Mode: messages.Mode_MODE_JOB, Template: template, Concurrency: s.concurrency,
			Itemised: f.owner(s).files != nil, ItemsFrom: s.itemsFrom, Keep: durationpb.New(keep),
		}}
		for _, item := range slices.Sorted(maps.Keys(s.files)) {
			declared.Items = append(declared.Items, item)
			declared.ItemFiles = append(declared.ItemFiles, digest(s.files[item]))
		}
		request.Services = append(request.Services, declared)
	}
	return request
}

// work is one item of one job.
type work struct{ job, item string }

// fate is how some work should end. Outputs are empty if it cannot run. Origin changes with all that it depends on,
// including the slots whose outputs it does not take.
type fate struct{ state, outputs, origin string }

// fails says whether a task fails, from what it was given.
func fails(outputs []byte) bool { return outputs[0]%12 == 0 }

// fates works out, without the registry, how a run from nothing would end.
func (f jobFile) fates() map[work]fate {
	all := map[work]fate{}
	for _, s := range f {
		for _, item := range f.items(s) {
			all[work{s.name, item}] = f.fateOf(s, item, all)
		}
	}
	return all
}

func (f jobFile) fateOf(s *stage, item string, earlier map[work]fate) fate {
	var given, origins []string
	if s.files != nil {
		given = append(given, string(digest(s.files[item])))
	}
	blocked, waits := false, false
	for i, name := range append(slices.Clone(s.inputs), s.itemsFrom) {
		if name == "" {
			continue
		}
		needed := f.items(f.named(name))
		bySlot := s.itemsFrom != "" && f.owner(s) == f.owner(f.named(name))
		if bySlot {
			needed = []string{item}
		}
		for _, item := range needed {
			upstream := earlier[work{name, item}]
			blocked = blocked || bySlot && (upstream.state == "failed" || upstream.state == "blocked")
			waits = waits || upstream.state != "succeeded"
			origins = append(origins, upstream.origin)
			if i < len(s.inputs) {
				given = append(given, upstream.outputs)
			}
		}
	}
	outputs := digest(s.name, s.command, item, given)
	origin := string(digest(outputs, origins, s.inputs, s.itemsFrom))
	switch {
	case blocked:
		return fate{state: "blocked"}
	case waits:
		return fate{state: "open"}
	case fails(outputs):
		return fate{state: "failed", origin: origin}
	}
	return fate{"succeeded", string(outputs), origin}
}

// cluster is a registry with its reconcilers, and one node whose tasks end when the test says.
type cluster struct {
	*registry.Snapshot
	t           *rapid.T
	file        jobFile
	writer      *registry.Writer
	now         time.Time
	reconcilers map[uint64]*reconcile.Reconciler
	// outputs has what each task that was placed makes of its inputs, and ran the work that was placed.
	outputs map[uint64][]byte
	ran     map[work]int
	expired bool
}

func newCluster(t *rapid.T) *cluster {
	c := &cluster{
		t: t, writer: registry.NewWriter(), now: time.Unix(1_000_000, 0),
		reconcilers: map[uint64]*reconcile.Reconciler{}, outputs: map[uint64][]byte{}, ran: map[work]int{},
	}
	_, c.Snapshot = c.writer.EndBatch(1)
	c.commit(&plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{RegisterNode: &plumbing.Provider{
		Name: "n1", Kind: &plumbing.Provider_Node{Node: &plumbing.Node{
			Key: "k", Resources: &messages.Resources{CpuMillis: 1 << 30, MemoryBytes: 1 << 40},
			Drivers: []*messages.DriverState{{Name: messages.ProcessDriver, Files: true}},
		}},
	}}})
	return c
}

func (c *cluster) try(op *plumbing.Operation) *plumbing.Outcome {
	outcome := c.writer.Apply(op, c.now)
	var effects *plumbing.Effects
	effects, c.Snapshot = c.writer.EndBatch(c.Version() + 1)
	for _, task := range slices.Concat(effects.Put.Tasks, effects.Deleted.Tasks) {
		if r := c.reconcilers[task.Service]; r != nil && (task.Ended() || task.Node == 0) {
			r.MarkDirty(task.Slot)
		}
	}
	return outcome
}

func (c *cluster) commit(op *plumbing.Operation) {
	if outcome := c.try(op); outcome.Failure != nil || len(outcome.Refusals) > 0 {
		c.t.Fatalf("%v: %v", op, outcome)
	}
}

func (c *cluster) apply() {
	request := c.file.request()
	if err := validate.ApplyRequest(request); err != nil {
		c.t.Fatal(err)
	}
	c.commit(&plumbing.Operation{Kind: &plumbing.Operation_Apply{Apply: request}})
}

func (c *cluster) job(name string) *registry.ServiceView {
	return c.ServiceViewNamed(messages.DefaultNamespace, name)
}

// disturb edits the file, reruns something, or lets outputs expire.
func (c *cluster) disturb() {
	job := c.job(rapid.SampledFrom(c.file).Draw(c.t, "job").name)
	act := func(action *messages.Action) {
		action.Name = job.Name
		request := &messages.ActRequest{Actions: []*messages.Action{action}}
		c.t.Log(action, c.try(&plumbing.Operation{Kind: &plumbing.Operation_Act{Act: request}}))
	}
	switch rapid.IntRange(0, 7).Draw(c.t, "change") {
	case 0:
		act(&messages.Action{Verb: messages.Verb_VERB_RERUN})
	case 1:
		act(&messages.Action{Verb: messages.Verb_VERB_RERUN_FAILED})
	case 2:
		slot := rapid.Uint64Range(0, job.SlotLimit-1).Draw(c.t, "slot")
		act(&messages.Action{Verb: messages.Verb_VERB_RERUN_SLOTS, Slots: []*messages.SlotRange{{First: slot, Last: slot}}})
	case 3:
		c.now, c.expired = c.now.Add(keep), true
	case 4:
		delete(c.reconcilers, job.Id)
	default:
		c.file.edit(c.t)
		c.apply()
	}
}

// pass reports whether a job's reconciler had anything to do.
func (c *cluster) pass(job uint64) bool {
	if c.reconcilers[job] == nil {
		c.reconcilers[job] = reconcile.New(job, reconcile.History{PerSlot: 2, PerService: 2})
	}
	changes, _ := c.reconcilers[job].Pass(c.Snapshot, c.now)
	if changes != nil {
		c.commit(&plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: changes}})
	}
	return changes != nil
}

// activeTasks leaves out those that their reconciler has yet to delete.
func (c *cluster) activeTasks() (tasks []*messages.Task) {
	for _, s := range c.file {
		job := c.job(s.name)
		for task := range c.Tasks(job.Id, 0) {
			wanted := job.UpToDate(task) && job.HasSlot(task.Slot)
			if task.Live() || task.Placeable() && wanted && !job.AtConcurrency() {
				tasks = append(tasks, task)
			}
		}
	}
	return tasks
}

// step does one thing that a cluster could do next.
func (c *cluster) step() {
	tasks := c.activeTasks()
	if len(tasks) == 0 || rapid.Bool().Draw(c.t, "a pass") {
		c.pass(c.job(rapid.SampledFrom(c.file).Draw(c.t, "job").name).Id)
		return
	}
	c.advance(rapid.SampledFrom(tasks).Draw(c.t, "task"), rapid.IntRange(0, 7).Draw(c.t, "luck") == 7)
}

// advance places a task or ends it. One that was told to stop still finishes its work.
func (c *cluster) advance(task *messages.Task, lost bool) {
	if task.Node == 0 {
		c.place(task)
		return
	}
	status := &messages.TaskStatus{Task: task.Ref(), State: messages.TaskState_TASK_STATE_FAILED}
	if outputs := c.outputs[task.Id]; lost {
		status.State = messages.TaskState_TASK_STATE_LOST
	} else if !fails(outputs) {
		status.State, status.Result = messages.TaskState_TASK_STATE_SUCCEEDED, &messages.TaskResult{Files: outputs}
	}
	report := &plumbing.Report{Node: task.Node, Statuses: []*messages.TaskStatus{status}}
	c.commit(&plumbing.Operation{Kind: &plumbing.Operation_Report{Report: report}})
}

// place also gives the task its inputs, as its node would.
func (c *cluster) place(task *messages.Task) {
	c.commit(&plumbing.Operation{Kind: &plumbing.Operation_Place{Place: &plumbing.Plan{
		Service: task.Service, Placements: []*plumbing.TaskPlacement{{Slot: task.Slot, Task: task.Id, Node: 1}},
	}}})
	var given []string
	for _, input := range task.Inputs {
		if input.Job == 0 {
			given = append(given, string(input.Tree))
			continue
		}
		for _, item := range c.file.items(c.file.named(c.Service(input.Job).Name)) {
			slot, _ := c.SlotOfItem(input.Job, item)
			given = append(given, string(c.SlotResult(input.Job, slot).GetResult().GetFiles()))
		}
	}
	spec := c.Revision(task.Service, task.Revision).Spec
	if slices.Contains(given, "") {
		c.t.Fatalf("slot %d of %s starts without one of its inputs", task.Slot, spec.Name)
	}
	c.outputs[task.Id] = digest(spec.Name, spec.Template.Shell, task.Item, given)
	c.ran[work{spec.Name, task.Item}]++
}

// settle runs the cluster until nothing is left to do, and checks how it has ended.
func (c *cluster) settle() {
	const plenty = 2000
	for steps, busy := 0, true; busy; steps++ {
		busy = false
		for _, s := range c.file {
			busy = c.pass(c.job(s.name).Id) || busy
		}
		if tasks := c.activeTasks(); len(tasks) > 0 {
			c.advance(tasks[0], false)
			busy = true
		}
		if steps == plenty {
			c.t.Fatalf("the cluster does not come to rest")
		}
	}
	fates := c.file.fates()
	for _, s := range c.file {
		c.checkJob(s, fates)
	}
}

func (c *cluster) checkJob(s *stage, fates map[work]fate) {
	job, counts := c.job(s.name), map[string]int64{}
	for _, item := range c.file.items(s) {
		slot, _ := c.SlotOfItem(job.Id, item)
		result, want := c.SlotResult(job.Id, slot), fates[work{s.name, item}]
		state := "failed"
		switch {
		case result == nil:
			state = "open"
		case c.IsBlocked(job.Id, slot):
			state = "blocked"
		case result.State == messages.TaskState_TASK_STATE_SUCCEEDED:
			state = "succeeded"
		}
		if state != want.state || !result.GetExpired() && string(result.GetResult().GetFiles()) != want.outputs {
			c.t.Fatalf("item %q of %s is %s with %v, and should be %s with %x", item, s.name, state, result, want.state, want.outputs)
		}
		counts[state]++
	}
	got := []int64{job.Succeeded, job.Failed - job.Blocked, job.Blocked, job.OpenSlotCount(), job.ReadySlotCount()}
	if want := []int64{counts["succeeded"], counts["failed"], counts["blocked"], counts["open"], 0}; !slices.Equal(got, want) {
		c.t.Fatalf("%s counts %v slots that have succeeded, have failed, are blocked, are open and are ready, want %v", s.name, got, want)
	}
	// Whoever waits for the job is told that it has ended, or that it never will.
	complete := counts["succeeded"] == int64(job.Slots)
	if job.Ready() != complete || job.Stuck() == complete || (job.Outcome == 0) != (counts["open"] > 0) {
		c.t.Fatalf("%s has the slots %v and the outcome %v; ready: %t, stuck: %t", s.name, counts, job.Outcome, job.Ready(), job.Stuck())
	}
}

// checkOneEdit checks that work runs again if what it depends on has changed, and only then.
func (c *cluster) checkOneEdit() {
	before := c.file.fates()
	clear(c.ran)
	c.file.edit(c.t)
	c.apply()
	c.settle()
	for at, now := range c.file.fates() {
		want := 0
		if now.origin != "" && now.origin != before[at].origin {
			want = 1
		}
		// Outputs that have expired are made again for whoever needs them.
		if c.ran[at] < want || c.ran[at] > want && !c.expired {
			c.t.Fatalf("%v ran %d times, want %d", at, c.ran[at], want)
		}
	}
}
