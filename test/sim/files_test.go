package sim

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// withFiles names no tree, since simulated servers have no blobs to check it against.
func withFiles(d *messages.ServiceDeclaration) {
	d.Spec.Template.Inputs = []*messages.Input{{Path: "work.sh"}}
	if d.Spec.IsJob() {
		d.Spec.Template.Outputs = []string{"*.out"}
	}
}

// transfers has the errors that a node meets as it fetches, tidies and stores.
type transfers struct{ fetch, tidy, store error }

func (tr *transfers) attach(n *node) {
	c := n.cluster
	dirs := fakedriver.NewDirectories(c.t.Errorf)
	n.driver = fakedriver.New(c.world, dirs.Watch(c.runLog.begin))
	n.newStager = func() driver.Stager {
		stager := dirs.NewStager(
			func(context.Context, uint64) error { return tr.fetch }, func(context.Context, uint64) error { return tr.store })
		stager.TidyError = tr.tidy
		return stager
	}
}

// expectOnlyTask checks the state and the reason of the one task of the job "j" after a while, and returns it.
func (c *cluster) expectOnlyTask(state messages.TaskState, reason string) *messages.TaskInfo {
	c.t.Helper()
	c.world.Advance(time.Minute)
	tasks := c.tasks("j")
	expect(c.t, "tasks", len(tasks), 1)
	expect(c.t, "state", tasks[0].State, state)
	expect(c.t, "reason", tasks[0].Reason, reason)
	return tasks[0]
}

func TestATaskWaitsForTheStoreThroughRestartsAndSucceedsOnlyWithItsOutputs(t *testing.T) {
	c, tr := newCluster(t, 1), &transfers{fetch: errors.New("no server answers"), store: blob.ErrFull}
	n := c.addNode(2, tr.attach)
	c.apply(job("j", "takes=1s", withFiles, timeout(10*time.Second)))
	waits := func(state messages.TaskState, reason string) {
		t.Helper()
		c.expectOnlyTask(state, reason)
		n.stop()
		c.restartServer()
		n.start()
		c.expectOnlyTask(state, reason)
	}
	waits(messages.TaskState_TASK_STATE_STARTING, "waits to fetch its inputs: no server answers")
	expect(t, "runs", len(c.runLog.of("j")), 0)

	tr.fetch = nil
	waits(messages.TaskState_TASK_STATE_RUNNING, "waits to store its outputs: "+blob.ErrFull.Error())

	tr.store = nil
	task := c.expectOnlyTask(messages.TaskState_TASK_STATE_SUCCEEDED, "")
	expect(t, "files", string(task.Result.GetFiles()), string(fakedriver.OutputsOf(task.Id)))
	expect(t, "runs", len(c.runLog.of("j")), 1)
}

func TestFilesThatCannotBeHadFailTheTask(t *testing.T) {
	failure := &driver.StagingFailure{Err: errors.New("it is gone")}
	for reason, tr := range map[string]*transfers{
		"cannot fetch its inputs: it is gone": {fetch: failure}, "cannot store its outputs: it is gone": {store: failure},
		"it is gone": {tidy: failure},
	} {
		c := newCluster(t, 1)
		c.addNode(2, tr.attach)
		c.apply(job("j", "takes=1s", withFiles))
		c.expectOnlyTask(messages.TaskState_TASK_STATE_FAILED, reason)
	}
}

func TestInputsThatCannotBeRemovedDoNotFailTheTask(t *testing.T) {
	c, tr := newCluster(t, 1), &transfers{tidy: errors.New("permission denied")}
	c.addNode(2, tr.attach)
	c.apply(job("j", "takes=1s", withFiles))
	c.expectOnlyTask(messages.TaskState_TASK_STATE_SUCCEEDED, "")
}

func TestATaskThatFetchesStopsAtOnceAndOneThatStoresWithinItsGrace(t *testing.T) {
	away := errors.New("no server answers")
	for tr, limit := range map[*transfers]time.Duration{{fetch: away}: time.Second, {store: away}: 11 * time.Second} {
		c := newCluster(t, 1)
		c.addNode(2, tr.attach)
		c.apply(job("j", "takes=1s", withFiles))
		c.world.Advance(time.Minute)
		c.act(messages.Verb_VERB_STOP, "j")
		c.world.Advance(limit)
		expect(t, "state", c.tasks("j")[0].State, messages.TaskState_TASK_STATE_STOPPED)
	}
}

func TestAServiceThatIsRestartedInPlaceGetsItsInputsAgain(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(2, new(transfers).attach)
	c.apply(service("s", "", withFiles))
	c.wait("s")
	n.cut = true
	n.disconnect()
	c.world.Advance(time.Second)
	n.driver.Crash()
	c.until("it runs again", func() bool { return len(c.runLog.of("s")) == 2 })
}

func TestATaskWithFilesGoesOnlyToANodeThatCanMoveThem(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(8)
	c.apply(job("j", "takes=1s", withFiles))
	c.world.Advance(time.Minute)
	expect(t, "status", summary(c.status("j")), "waiting: 0 running, 1 waiting, 0 succeeded, 0 failed")
	able := c.addNode(1, new(transfers).attach)
	expect(t, "node", c.expectOnlyTask(messages.TaskState_TASK_STATE_SUCCEEDED, "").Node, able.name)
}
