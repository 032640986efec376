package scheduler_test

import (
	"testing"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/explain"
)

func (s *testService) status() *messages.ServiceStatus {
	status := &messages.ServiceStatus{}
	explain.Status(status, s.view(), nil, s.c.now)
	return status
}

// neverReady returns the reason of a service that will not be ready unless someone acts, or nothing.
func (s *testService) neverReady() string {
	if status := s.status(); status.Readiness == messages.Readiness_READINESS_NEVER {
		return status.Reason
	}
	return ""
}

func (s *testService) why() *messages.WhyResponse {
	pending := explain.Pending(s.rules(), nil, nil)
	status := &messages.ServiceStatus{Waits: []*messages.Wait{pending}}
	return explain.Why(status, s.rules(), &plumbing.Explanation{})
}

func TestWhyNoRoomGivesTheNumbers(t *testing.T) {
	for name, tc := range map[string]struct {
		cpu, memory int64
		reason      string
		never       bool
	}{
		"fits": {1000, 0, "is being placed: 2 of 3 nodes fit; 1 is unreachable", false},
		"CPU in use": {3000, 0,
			"0 of 3 nodes fit: 2 lack CPU (needs 3, the most free is 2 on idle), 1 is unreachable", false},
		"one of each": {1500, 768 * mib,
			"0 of 3 nodes fit: 1 lacks CPU (needs 1.5, the most free is 1 on busy), 1 lacks memory (needs 768 MiB, " +
				"the most free is 512 MiB on idle), 1 is unreachable", false},
		"larger than all": {1000, 2048 * mib,
			"0 of 3 nodes fit: 2 lack memory (needs 2 GiB, the most free is 1 GiB on busy), 1 is unreachable; no " +
				"node is large enough even when empty (the largest has 1 GiB)", true},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			busy := c.node("busy", 4000, 1024*mib)
			c.node("idle", 2000, 512*mib)
			c.lose(c.node("away", 1000, 0))
			c.store(waiting(c.job("other", 1, needs(3000, 0))).onto(busy))
			job := waiting(c.job("render", 1, needs(tc.cpu, tc.memory)))
			wait := explain.Pending(job.rules(), nil, nil)
			equal(t, "reason", wait.Reason, tc.reason)
			equal(t, "never fits", wait.NeverFits, tc.never)
		})
	}
}

func TestWhyNoRoomWithoutNodesIsNotFinal(t *testing.T) {
	c := newCluster(t)
	job := c.job("render", 1)
	wait := explain.Pending(job.rules(), nil, nil)
	equal(t, "reason", wait.Reason, "the cluster has no node to run it on")
	equal(t, "never fits", wait.NeverFits, false)
}

func TestOnlyTasksThatFitWaitTransiently(t *testing.T) {
	c := newCluster(t)
	c.node("n1", 1000, 0)
	small, large := waiting(c.job("small", 1)), waiting(c.job("large", 1, needs(2000, 0)))
	equal(t, "one that fits", explain.IsTransient(explain.Pending(small.rules(), nil, nil)), true)
	equal(t, "one that does not", explain.IsTransient(explain.Pending(large.rules(), nil, nil)), false)
}

func TestWhyListsEveryObstacleOfEachNodeAndWhatWouldHelp(t *testing.T) {
	c := newCluster(t)
	c.node("busy", 2000, 0)
	c.service("db", 1, needs(1500, 0), port(80)).start()
	c.drain(c.node("draining", 4000, 0), time.Hour)
	c.join("joining")
	conflicts := rules(&messages.Placement{Conflicts: []string{"db"}})
	why := waiting(c.service("web", 1, needs(1000, 0), port(80), conflicts)).why()

	equal(t, "summary", why.Summary, "0 of 3 nodes fit: 1 runs db (conflicts), 1 is unreachable, 1 is draining")
	equalSlice(t, "the busy node", why.Nodes[0].Reasons,
		"runs db (conflicts)", "lacks CPU (needs 1, has 0.5 free)", "has port 80 in use")
	equalSlice(t, "the draining node", why.Nodes[1].Reasons, "is draining")
	equal(t, "the node that has joined", why.Nodes[2].Reasons[0], "has yet to connect")
	equalSlice(t, "remedies", why.Remedies, "add a node, or free busy of db", "bring joining back", "resume draining")
}

func TestWhyNamesAPartnerThatHasNoTask(t *testing.T) {
	c := largeCluster(t)
	c.service("db", 1)
	why := waiting(c.service("web", 1, rules(&messages.Placement{With: []string{"db"}}))).why()
	equalSlice(t, "the node", why.Nodes[0].Reasons, "has no task of db (with)")
	equalSlice(t, "remedies", why.Remedies, "db has no task on any node: see why db")
}

func TestServiceThatWillNeverBeReadySaysWhy(t *testing.T) {
	c := largeCluster(t)
	web := c.service("web", 2, attempts(1)).start()
	equal(t, "while it runs", web.neverReady(), "")
	web.end(failed, 1)
	equal(t, "after a slot's last attempt", web.neverReady(), "web has given up on 1 of 2 slots; slot 1: ")

	idle := c.service("idle", 1)
	idle.act(messages.Verb_VERB_STOP)
	equal(t, "when stopped", idle.neverReady(), "idle is stopped")

	job := c.job("render", 2).start()
	job.end(succeeded, 0)
	job.end(failed, 1)
	job.settle()
	equal(t, "a job", job.neverReady(), "render has failed: 1 of 2 slots failed; slot 1: ")

	proxy := c.service("proxy", 1, rules(&messages.Placement{With: []string{"app"}}))
	equal(t, "without its partner", proxy.neverReady(), "proxy runs only beside app (with), which does not exist")
}

func TestAfterNamesTheServiceThatIsAwaitedWithNumbers(t *testing.T) {
	expect := func(s *testService, reason string, permanent bool) {
		t.Helper()
		equal(t, "reason", explain.After(s.view().BlockedBy()), reason)
		equal(t, "it is why the service is never ready", reason != "" && s.neverReady() == reason, permanent)
	}
	c := largeCluster(t)
	migrate := c.job("migrate", 2).start()
	db := waiting(c.service("db", 1, after("migrate")))
	web := waiting(c.service("web", 1, after("db")))
	migrate.end(succeeded, 0)
	expect(db, "waits for migrate to succeed (1 of 2 done)", false)
	expect(web, "waits for db to be healthy (0 of 1 running)", false)

	migrate.end(failed, 1)
	migrate.settle()
	expect(web, "waits for db, which waits for migrate, which has failed", true)

	migrate.act(messages.Verb_VERB_RERUN_FAILED)
	migrate.start().end(succeeded, 1)
	migrate.settle()
	expect(db, "", false)
	migrate.act(messages.Verb_VERB_REMOVE)
	expect(db, "waits for migrate, which does not exist", true)
}

func TestAfterSaysWhenTheAwaitedServiceHasTooManyTasks(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 1000, 0)
	c.globalService("mesh").start()
	web := c.service("web", 1, after("mesh"))
	c.silence(node)
	equal(t, "reason", explain.After(web.view().BlockedBy()),
		"waits for mesh, which still has 1 task that it no longer needs or cannot reach")
}

func TestTaskOnANodeSaysWhatItWaitsFor(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 1000, 0)
	reason := func(s *testService) string {
		_, reason := explain.Task(c.Snapshot, s.last(0), nil, c.now)
		return reason
	}
	victim := c.job("victim", 1).start()
	equal(t, "while it runs", reason(victim), "")
	urgent := c.job("urgent", 1, priority(60), preempting).start()
	equal(t, "while its victim stops", reason(urgent), "starts once task 1 of victim has stopped")
	c.silence(node)
	equal(t, "on a silent node", reason(urgent),
		"its node does not answer, and it is replaced once it is declared lost")
}
