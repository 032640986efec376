package scheduler_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/evict"
	"github.com/troupe/troupe/scheduler/place"
)

const lost = messages.TaskState_TASK_STATE_LOST

func (c *cluster) drain(node uint64, deadline time.Duration) {
	c.t.Helper()
	request := &messages.ChangeNodeRequest{
		Name: c.Provider(node).Name, Verb: messages.NodeVerb_NODE_VERB_DRAIN, Deadline: durationpb.New(deadline),
	}
	c.do(&plumbing.Operation{Kind: &plumbing.Operation_ChangeNode{ChangeNode: request}})
}

// join admits a node that has yet to connect.
func (c *cluster) join(name string) uint64 {
	c.t.Helper()
	provider := &plumbing.Provider{Name: name, Kind: &plumbing.Provider_Node{Node: &plumbing.Node{Key: name}}}
	return c.do(&plumbing.Operation{Kind: &plumbing.Operation_JoinNode{JoinNode: provider}}).Provider
}

func leased(grace time.Duration) option {
	return func(s *messages.ServiceSpec) {
		s.Template.Leased, s.Template.Stop = true, &messages.StopPolicy{Grace: durationpb.New(grace)}
	}
}

func TestGlobalJobRunsOnADrainingNodeUntilTheDeadline(t *testing.T) {
	c := newCluster(t)
	draining := c.node("draining", 1000, 0)
	job := c.globalJob("sweep").start()
	c.drain(draining, time.Minute)
	deadline := c.now.Add(time.Minute)
	c.join("joining")
	ready := c.node("ready", 1000, 0)
	job.start()

	c.now = deadline.Add(-1)
	equal(t, "the next eviction", c.evict(draining, evict.Absence{}).Sub(deadline), 0)
	equalSlice(t, "slots before the deadline", job.slots(run), draining, ready)
	c.now = deadline
	equal(t, "nothing is left to do", c.evict(draining, evict.Absence{}).IsZero(), true)
	equalSlice(t, "told to stop", job.slots(stop), draining)
	equal(t, "reason", job.last(draining).Reason, "its node's drain reached its deadline")

	job.end(stopped, draining)
	job.settle()
	equalSlice(t, "slots afterwards", job.slots(run), ready)
	equal(t, "records", len(job.records()), 2)
}

func TestGlobalTaskThatIsPlacedAfterAShortDrainIsNotStoppedForIt(t *testing.T) {
	for _, drainedAgain := range []bool{false, true} {
		c := newCluster(t)
		node := c.node("n1", 1000, 0)
		job := c.globalJob("sweep")
		job.settle()
		c.drain(node, time.Minute)
		late := job.decide()
		equal(t, "stops that were decided", len(late.Stop), 1)

		resume := &messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_RESUME}
		c.do(&plumbing.Operation{Kind: &plumbing.Operation_ChangeNode{ChangeNode: resume}})
		job.launch()
		if drainedAgain {
			c.drain(node, time.Minute)
		}
		c.do(reconcileOp(late))
		job.settle()
		equalSlice(t, "slots that run on", job.slots(run), node)
	}
}

func TestGlobalJobWaitsForItsTaskOnADrainingNode(t *testing.T) {
	c := newCluster(t)
	nodes := c.nodes(2, 1000, 0)
	job := c.globalJob("upgrade").start()
	c.drain(nodes[0], time.Minute)
	job.end(succeeded, nodes[1])
	job.settle()
	equal(t, "outcome while it runs", job.view().Outcome, undecided)
	job.end(failed, nodes[0])
	job.settle()
	equal(t, "outcome once it has failed", job.view().Outcome, jobFailed)
}

func TestNodeThatIsNotReadyIsRefusedWithAReason(t *testing.T) {
	c := newCluster(t)
	draining := c.node("draining", 1000, 0)
	c.drain(draining, time.Hour)
	joining := c.join("joining")
	job := waiting(c.job("render", 1, needs(0, 0)))
	for node, reason := range map[uint64]string{
		joining: "joining is unreachable", draining: "draining is draining", 9: "there is no node 9",
	} {
		accepted, refusals := place.Judge(c.Snapshot, &place.InFlight{}, job.onto(node))
		equal(t, "accepted", accepted, nil)
		equalSlice(t, "refusals", codes(refusals), noRoom)
		equal(t, "reason", refusals[0].Failure.Message, reason)
	}
}

func TestResidentOfAFullDrainingNodeIsUpdatedInPlace(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 1000, 1024*mib)
	web := c.service("web", 1, needs(1000, 1024*mib)).start()
	before := web.last(0)
	c.drain(node, time.Hour)
	web.change(needs(500, 1024*mib))
	web.settle()
	task := c.Task(web.id, 0, before.Id)
	equal(t, "its revision", task.Revision, before.Revision+1)
	equal(t, "desired", task.Desired, run)
	equal(t, "CPU held", c.NodeResources(node).Used.CPU, 500)
}

func TestStopOnAnUnreachableNodeIsAccepted(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 1000, 0)
	web := c.service("web", 1, needs(1000, 0)).start()
	c.silence(node)
	web.act(messages.Verb_VERB_STOP)
	web.settle()
	equalSlice(t, "told to stop", web.slots(stop), 0)
	equal(t, "held until it is seen to end", c.NodeResources(node).Used.CPU, 1000)
}

func TestDrainStopsWhatCannotMoveAtOnceAndOnlyOnce(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 4000, 0)
	web, logs, job := c.service("web", 1).start(), c.globalService("logs").start(), c.job("render", 2).start()
	pinned := c.service("pinned", 1, func(s *messages.ServiceSpec) {
		s.Placement = &messages.Placement{Node: "n1"}
	}).start()
	job.end(succeeded, 0)
	evictions := func() *plumbing.Evict {
		eviction, _ := evict.FromNode(c.Snapshot, node, evict.Absence{GivenUp: true}, c.now)
		return eviction
	}
	equal(t, "evictions from a ready node", evictions(), nil)

	c.drain(node, time.Hour)
	c.evict(node, evict.Absence{})
	equalSlice(t, "the service's stops", web.slots(stop))
	equalSlice(t, "the pinned service's stops", pinned.slots(stop), 0)
	equalSlice(t, "the global service's stops", logs.slots(stop), node)
	equalSlice(t, "the job's tasks that run on", job.slots(run), 1)
	equal(t, "further evictions", evictions(), nil)
}

func TestSilentNodeKeepsItsTasksUntilItIsGivenUpAndItsLeasesEnd(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 4000, 0)
	plain := c.service("plain", 1).start()
	slow, quick := c.service("slow", 1, leased(time.Minute)).start(), c.service("quick", 1, leased(time.Second)).start()
	expect := func(when string, want ...messages.TaskState) {
		t.Helper()
		equalSlice(t, when, []messages.TaskState{plain.last(0).State, quick.last(0).State, slow.last(0).State}, want...)
	}
	c.silence(node)
	absence := evict.Absence{LeaseEnd: c.now.Add(10 * time.Second)}
	c.evict(node, absence)
	expect("before it is given up", running, running, running)

	absence.GivenUp = true
	next := c.evict(node, absence)
	equal(t, "the wait after the lease", next.Sub(absence.LeaseEnd), 3*time.Second)
	c.now = next.Add(-1)
	c.evict(node, absence)
	expect("just before the shorter grace ends", lost, running, running)

	c.now = next
	c.now = c.evict(node, absence)
	expect("after it", lost, lost, running)
	equal(t, "the longer wait", c.now.Sub(absence.LeaseEnd), 62*time.Second)
	equal(t, "nothing is left to do", c.evict(node, absence).IsZero(), true)
	expect("at last", lost, lost, lost)
}

func TestRateLimitAllowsATenthOfTheNodesAndAtLeastTwoInEachPeriod(t *testing.T) {
	for nodes, want := range map[int]int{3: 2, 29: 2, 100: 10} {
		limit, start := evict.RateLimit{Period: time.Minute}, time.Unix(1e9, 0)
		take := func(at time.Duration) bool {
			allowed, _ := limit.Take(nodes, start.Add(at))
			return allowed
		}
		for i := range want {
			equal(t, "a node within the share", take(time.Duration(i)*time.Second), true)
		}
		allowed, retry := limit.Take(nodes, start.Add(time.Minute-1))
		equal(t, "a node beyond it", allowed, false)
		equal(t, "when to ask again", retry.Sub(start), time.Minute)
		equalSlice(t, "nodes once the first has aged", []bool{take(time.Minute), take(time.Minute)}, true, false)
	}
}
