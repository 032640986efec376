package sim

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// whileLost keeps a node's agent down until its tasks have been declared lost, does something, and starts it again.
func (c *cluster) whileLost(n *node, meanwhile func()) {
	n.stop()
	c.world.Advance(40 * time.Second)
	meanwhile()
	c.world.Advance(time.Second)
	n.start()
	c.world.Advance(time.Second)
}

func graceOf(grace time.Duration) option {
	return func(d *messages.ServiceDeclaration) {
		d.Spec.Template.Stop = &messages.StopPolicy{Grace: durationpb.New(grace)}
	}
}

func TestANodeThatReturnsKeepsWhatNothingHasReplaced(t *testing.T) {
	const (
		succeeded = messages.ServiceState_SERVICE_STATE_SUCCEEDED
		failed    = messages.ServiceState_SERVICE_STATE_FAILED
		running   = messages.ServiceState_SERVICE_STATE_RUNNING
	)
	for name, test := range map[string]struct {
		declared part
		runs     string
		state    messages.ServiceState
	}{
		"a job that ended":   {job("x", "takes=5s"), "0/1:ok", succeeded},
		"a job that failed":  {job("x", "takes=5s fails=1"), "0/1:failed", failed},
		"a job that runs on": {job("x", "takes=1m"), "0/1:ok", succeeded},
		"a job in its timeout": {
			job("x", "takes=5s", timeout(10*time.Second)), "0/1:ok", succeeded,
		},
		"a job past its timeout": {
			job("x", "takes=15s", timeout(10*time.Second)), "0/1:ok", failed,
		},
		"a job with a lease": {job("x", "takes=5s", leased), "0/1:ok", succeeded},
		"a job with a concurrency": {
			job("x", "takes=50s", count(3), concurrency(2)), "0/1:ok 1/1:ok 2/1:ok", succeeded,
		},
		"a gang":       {job("x", "takes=5s", count(2), gang), "0/1:ok 1/1:ok", succeeded},
		"a global job": {job("x", "takes=5s", global), "2/1:ok", succeeded},
		"a service with all that it can hold": {
			service("x", "", checked(), claims("licences"), port("http", 0), mounting(named("data"))),
			"0/1:running", running,
		},
		"a service whose lease ran out": {
			service("x", "", leased), "0/1:running 0/1:stopped", running,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			c.apply(pool("licences", countOf(1)))
			n := c.addNode(4)
			c.apply(test.declared)
			c.world.Advance(2 * time.Second)
			c.whileLost(n, func() { expect(t, "its task", c.tasks("x")[0].State, messages.TaskState_TASK_STATE_LOST) })
			c.world.Advance(3 * time.Minute)
			expect(t, "its runs", c.runLog.text("x"), test.runs)
			expect(t, "its state", c.status("x").State, test.state)
		})
	}
}

func TestALostTaskIsNotReinstatedOnceItsPlaceOrItsGrantHasGone(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*cluster)
		runs      string
	}{
		"it was replaced":      {func(c *cluster) { c.addNode(4, labelled("room", "yes")) }, "0/1:running 0/1:stopped"},
		"it was stopped":       {func(c *cluster) { c.act(messages.Verb_VERB_STOP, "x") }, "0/1:stopped"},
		"its pool shrank":      {func(c *cluster) { c.apply(pool("licences", countOf(0))) }, "0/1:stopped"},
		"its job was run anew": {func(c *cluster) { c.act(messages.Verb_VERB_RERUN, "x") }, "0/1:running 0/1:stopped"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			n := c.addNode(4)
			c.apply(pool("licences", countOf(2)), job("x", "", claims("licences")))
			c.world.Advance(time.Second)
			// A value that is granted again while its lost holder runs on is no fault.
			clear(c.runLog.holders)
			c.whileLost(n, func() { test.meanwhile(c) })
			c.settle()
			expect(t, "its runs", c.runLog.text("x"), test.runs)
		})
	}
}

func TestAReinstatedTaskIsUpdatedLikeAnyOther(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(4)
	c.apply(service("web", "", count(2), release("one")))
	c.wait("web")
	c.whileLost(n, func() { c.apply(service("web", "", count(2), release("two"))) })
	expect(t, "the fewest that serve", c.fewestServing(time.Minute), 2)
	c.expectReleases("web", "two", "two")
}

func TestANodeThatReturnsStartsWhatDoesNotCollideWithTheTasksThatItStops(t *testing.T) {
	for name, test := range map[string]struct {
		old, next option
		reason    string
	}{
		"nothing in common": {cpus(1), cpus(3), ""},
		"CPU":               {cpus(2), cpus(3), "holds CPU that it needs"},
		"memory":            {memoryOf(3 * gib), memoryOf(2 * gib), "holds memory that it needs"},
		"a port":            {port("http", 80), port("web", 80), "has the same port"},
		"a device":          {gpus(600), gpus(600), "holds gpu 0"},
		"shares that fit":   {gpus(500), gpus(500), ""},
		"a grant":           {claims("licences"), claims("licences"), "has the same grant"},
		"a volume":          {mounting(named("data")), mounting(named("data")), "writes to volume "},
		"a path":            {mountingPath("/srv/db"), mountingPath("/srv"), "writes to /srv/db"},
		"another path":      {mountingPath("/srv/db"), mountingPath("/srv/db2"), ""},
		"a conflict":        {cpus(1), conflicts("old"), "it conflicts with"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			n := c.addNode(4, withGPUs(1))
			c.apply(pool("licences", countOf(1)), service("old", "lingers=5m", graceOf(10*time.Minute), test.old))
			c.wait("old")
			c.whileLost(n, func() {
				c.act(messages.Verb_VERB_REMOVE, "old")
				c.apply(service("next", "", test.next))
			})
			c.settle()
			expect(t, "the old task", c.runLog.text("old"), "0/1:running")
			expect(t, "the next has started", c.runLog.running["next"] == 1, test.reason == "")
			if test.reason != "" {
				want := "waits for task 1 of old, which " + test.reason
				expectText(t, c.tasks("next")[0].Reason, want)
				expectText(t, c.why("next").Status.Reason, want)
			}
			c.wait("next")
			expect(t, "its runs and its reason", c.runLog.text("next")+c.tasks("next")[0].Reason, "0/1:running")
		})
	}
}

func mountingPath(path string) option {
	return mounting(&messages.Mount{Source: &messages.Mount_Path{Path: path}, Target: "db"})
}

func TestASlotWaitsForItsOwnLostTaskOnTheSameNode(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(4)
	declared := service("web", "lingers=5m", graceOf(10*time.Minute))
	c.apply(declared)
	c.wait("web")
	c.whileLost(n, func() {
		c.act(messages.Verb_VERB_REMOVE, "web")
		c.apply(declared)
	})
	expectText(t, c.status("web").Reason, "which has the same slot")
	c.wait("web")
	expect(t, "its tasks at once", c.runLog.most["web"], 1)
}

func TestANodeThatReturnsWithoutItsJournalKeepsWhatItsDriverHolds(t *testing.T) {
	c := newThreeServers(t, 1)
	n := c.addNode(4)
	c.apply(service("web", ""), job("batch", "takes=5s"))
	c.wait("web")
	c.whileLost(n, func() { n.journal = memory.New() })
	c.wait("batch")
	expect(t, "the runs", c.runLog.text("web")+" "+c.runLog.text("batch"), "0/1:running 0/1:ok")
}

// settableClock is a machine whose wall clock can be set.
type settableClock struct {
	*sim.World
	offset time.Duration
}

func (s *settableClock) Now() time.Time { return s.SkewedNow(s.offset) }

func TestSettingANodesClockDoesNotTimeATaskOut(t *testing.T) {
	c := newCluster(t, 1)
	clock := &settableClock{World: c.world}
	c.addNode(1, func(n *node) { n.runtime, n.driver = clock, fakedriver.New(clock, c.runLog.begin) })
	c.apply(job("batch", "takes=10s", timeout(time.Minute)))
	c.world.Advance(time.Second)
	clock.offset = time.Hour
	c.apply(job("batch", "takes=10s", timeout(2*time.Minute)))
	expect(t, "the job", c.wait("batch").State, messages.ServiceState_SERVICE_STATE_SUCCEEDED)
}
