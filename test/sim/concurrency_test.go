package sim

import (
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestALoadedJobStartsWithinAConcurrencyThatWasLoweredMeanwhile(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(4)
	c.apply(job("batch", "takes=1s", count(6), concurrency(4), loaded))
	c.wait("batch")
	c.apply(job("batch", "takes=1s", count(6), concurrency(2)))
	expect(t, "the job", c.wait("batch").State, messages.ServiceState_SERVICE_STATE_SUCCEEDED)
	expect(t, "its tasks at once", c.runLog.most["batch"], 2)
}
