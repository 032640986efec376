package sim

import (
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

// runAs applies a job as `troupe run` does, and returns the refusal if there is one.
func (c *cluster) runAs(user string, declared part) string {
	request := requestOf(c.requestID(), declared)
	request.AppliedBy, request.KeepLiveJobs = user, true
	failure, _ := c.send(request).(*messages.Failure)
	return failure.GetMessage()
}

func TestRunLeavesAJobThatIsUnderWayToItsOwner(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	expect(t, "the refusal of the first", c.runAs("ann", job("sweep", "takes=1m", each("a", "b"))), "")
	c.world.Advance(10 * time.Second)
	c.restartServer()

	const refusal = "the job sweep is under way with other work, applied by ann"
	expectText(t, c.runAs("bob", job("sweep", "takes=1s", each("a", "b"))), refusal)
	expectText(t, c.runAs("bob", job("sweep", "takes=1m", each("a"))), refusal)
	expect(t, "the refusal of more items", c.runAs("ann", job("sweep", "takes=1m", each("a", "b", "c"))), "")
	expect(t, "its end", summary(c.wait("sweep")), "succeeded: 0 running, 0 waiting, 3 succeeded, 0 failed")
	expect(t, "its runs", len(c.runLog.of("sweep")), 3)

	expect(t, "the refusal once it has ended", c.runAs("bob", job("sweep", "takes=1s", each("a"))), "")
	c.wait("sweep")
	expect(t, "the runs of both", len(c.runLog.of("sweep")), 4)
}

func TestRunDoesNotTakeAJobsScheduleAway(t *testing.T) {
	daily := func(d *messages.ServiceDeclaration) { d.Spec.Schedule = &messages.Schedule{Cron: "@daily"} }
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(job("backup", "takes=1s", daily))
	expectText(t, c.runAs("bob", job("backup", "takes=2s")), "the job backup has a schedule")
	expect(t, "the refusal of its own file", c.runAs("ann", job("backup", "takes=1s", daily)), "")

	c.act(messages.Verb_VERB_STOP, "backup")
	expect(t, "the refusal once it is stopped", c.runAs("bob", job("backup", "takes=2s")), "")
}
