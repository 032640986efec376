package sim

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

func TestATaskThatTimesOutFailsWhateverItsExitCode(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(1)
	c.apply(job("slow", "", timeout(5*time.Second), attempts(2)))
	expect(t, "the job", summary(c.wait("slow")), "failed: 0 running, 0 waiting, 0 succeeded, 1 failed")
	expect(t, "its runs", c.runLog.text("slow"), "0/1:stopped 0/2:stopped")
	expect(t, "the reason", c.tasks("slow")[1].Reason, "timed out after 5s")
}

func TestAStoppedJobResumesWithoutSpendingAnAttempt(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(1)
	c.apply(job("batch", "takes=1s", count(3)))
	c.until("the second runs", func() bool { return len(c.runLog.runs) == 2 })
	c.act(messages.Verb_VERB_STOP, "batch")
	c.world.Advance(time.Minute)
	expect(t, "the job", summary(c.wait("batch")), "stopped: 0 running, 0 waiting, 1 succeeded, 0 failed")
	c.act(messages.Verb_VERB_START, "batch")
	c.wait("batch")
	expect(t, "its runs", c.runLog.text("batch"), "0/1:ok 1/1:ok 1/1:stopped 2/1:ok")
}

func TestMoreMemoryAndARerunOfTheFailedRunOnlyThose(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(2)
	render := func(memory int64) part {
		return job("render", "takes=1s fails=2 until=2", each("a", "b", "c", "d"), memoryOf(memory))
	}
	c.apply(render(gib))
	expect(t, "the job", summary(c.wait("render")), "failed: 0 running, 0 waiting, 2 succeeded, 2 failed")
	failed := call[*messages.ListTasksResponse](c, &messages.ListTasksRequest{Name: "render", FailedSlots: true}).Tasks
	expect(t, "the failed items", fmt.Sprint(len(failed), failed[0].Item, failed[1].Item), "2ac")

	c.apply(render(3 * gib))
	c.world.Advance(time.Minute)
	expect(t, "runs before the rerun", len(c.runLog.runs), 4)
	c.act(messages.Verb_VERB_RERUN_FAILED, "render")
	expect(t, "the job", summary(c.wait("render")), "succeeded: 0 running, 0 waiting, 4 succeeded, 0 failed")
	expect(t, "its runs", c.runLog.text("render"), "0/1:failed 0/2:ok 1/1:ok 2/1:failed 2/2:ok 3/1:ok")
}

func TestWhatDoesNotFitSaysWhyAndStartsWhenANodeJoins(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(2)
	c.apply(job("big", "takes=1s", count(3000), cpus(8)))
	c.world.Advance(time.Second)
	status := c.status("big")
	expect(t, "the waits", len(status.Waits), 1)
	expect(t, "slots that wait", status.Waits[0].Count, 3000)
	expect(t, "never fits", status.Waits[0].NeverFits, true)
	expectText(t, status.Reason, "0 of 1 node fit: 1 lacks CPU (needs 8, the most free is 2 on n1)")
	expect(t, "a task's state", c.tasks("big")[0].State, messages.TaskState_TASK_STATE_PENDING)

	c.addNode(8)
	c.until("it runs", func() bool { return len(c.runLog.runs) == 2 })
}

func TestGlobalServicesFollowNodesAndGlobalJobsEnd(t *testing.T) {
	c := newCluster(t, 1)
	c.apply(service("logger", "", global), job("audit", "takes=1s", global))
	expectText(t, c.status("logger").Reason, "no node")
	c.addNode(1)
	c.addNode(1)
	expect(t, "the job", summary(c.wait("audit")), "succeeded: 0 running, 0 waiting, 2 succeeded, 0 failed")
	c.addNode(1)
	c.world.Advance(time.Minute)
	expect(t, "the service", summary(c.wait("logger")), "running: 3 running, 0 waiting, 0 succeeded, 0 failed")
	expect(t, "the job's runs", len(c.runLog.of("audit")), 2)
}

func TestRemovingAServiceLeavesNothingAndFreesItsName(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(2)
	c.apply(pool("ports", countOf(2)), service("web", "", count(3), claims("ports")))
	c.until("two run", func() bool { return c.runLog.running["web"] == 2 })
	id := c.status("web").Id
	c.act(messages.Verb_VERB_REMOVE, "web")
	c.apply(job("web", "takes=1s", claims("ports")))
	c.wait("web")
	c.world.Advance(time.Second)
	expect(t, "what is left of it",
		len(call[*messages.ListServicesResponse](c, &messages.ListServicesRequest{Ids: []uint64{id}}).Services), 0)
	expect(t, "tasks with output", n.driver.Outputs(), 1)
}

func TestAnIdleClusterWritesNothingAndItsReconcilersSleep(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(1)
	c.apply(service("web", "", count(3)), job("big", "", cpus(2)), job("done", "takes=1s"))
	c.world.Advance(time.Minute)
	awake := map[string]bool{}
	c.world.OnDelivery = func(path, _ string, _ proto.Message) { awake[roleOf(path)] = true }
	c.world.Advance(time.Hour)
	expect(t, "the actors that woke", fmt.Sprint(awake),
		"map[agent/link:true server/leader/nodes:true server/link:true]")
}

func TestTasksAreListedInPages(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(1)
	c.apply(service("a", "", count(5)), service("b", "", count(4)))
	c.world.Advance(time.Second)
	var listed []string
	for request := (&messages.ListTasksRequest{PageSize: 2}); ; {
		page := call[*messages.ListTasksResponse](c, request)
		text := ""
		for _, task := range page.Tasks {
			text += fmt.Sprint(task.Service, task.Slot)
		}
		listed = append(listed, text)
		if page.NextPageToken == "" {
			break
		}
		request = &messages.ListTasksRequest{PageSize: 2, PageToken: page.NextPageToken}
	}
	expect(t, "the pages", fmt.Sprint(listed), "[a0a1 a2a3 a4b0 b1b2 b3]")
}

func TestATaskThatOverranWhileItsAgentWasDownHasTimedOut(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(1)
	c.apply(job("slow", "takes=4s", timeout(2*time.Second)))
	c.until("it runs", func() bool { return c.runLog.running["slow"] == 1 })
	n.stop()
	c.world.Advance(8 * time.Second)
	n.start()
	expectText(t, c.wait("slow").Reason, "slow has failed: 1 of 1 slot failed; slot 0: timed out after 2s, and ran for")
}

func TestReasonsNameTheCause(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(1)
	values := func(value string) *messages.Pool {
		return &messages.Pool{Kind: &messages.Pool_Values{Values: &messages.ValueList{Values: []string{value}}}}
	}
	c.apply(
		job("capped", "takes=1s fails=1", count(6), func(d *messages.ServiceDeclaration) { d.Spec.MaxFailures = 2 }),
		service("broken", "takes=1s fails=1"), pool("seats", values("a")),
		service("seated", "", count(2), claims("seats")),
	)
	expectText(t, c.wait("capped").Reason,
		"2 of 6 slots failed, so it gave up (max_failures) with 4 not run; slot 0: exit code 1")

	c.world.Advance(time.Minute)
	c.until("broken is up", func() bool { return c.runLog.running["broken"] == 1 })
	c.until("broken is down", func() bool { return c.runLog.running["broken"] == 0 })
	// Until the server has heard of that end, broken may still satisfy `after`.
	c.world.Settle()
	c.apply(job("late", "takes=1s", after("broken")), pool("seats", values("b")))
	c.world.Advance(time.Second)
	expectText(t, c.status("late").Reason, "(the last attempt: exit code 1)")
	expectText(t, c.status("seated").Reason, "it no longer has 1 value that tasks hold")

	c.act(messages.Verb_VERB_STOP, "seated")
	c.world.Settle()
	expectText(t, c.status("seated").Reason,
		"seated is stopped; 1 task told to stop and not yet ended, with a grace of 10s")
}
