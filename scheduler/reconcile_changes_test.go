package scheduler_test

import (
	"testing"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/place"
	"github.com/troupe/troupe/scheduler/reconcile"
)

func TestRolloutWaitsForWhatItComesAfter(t *testing.T) {
	c := largeCluster(t)
	migrate := c.job("migrate", 1)
	migrate.start().end(succeeded, 0)
	migrate.settle()
	web := c.service("web", 2, after("migrate")).start()

	migrate.change(command("migrate further"))
	web.change(command("serve more"))
	equal(t, "pass while the migration runs", web.pass(), nil)

	migrate.start().end(succeeded, 0)
	migrate.settle()
	web.settle()
	equalSlice(t, "tasks, with the first successor", web.slots(run), 0, 0, 1)
}

func TestNewResourcesAreTakenInPlaceWhereTheyFit(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 3000, 0)
	web := c.service("web", 2, needs(1000, 0)).start()
	first := web.last(0).Id
	web.change(needs(2000, 0))
	web.settle()
	equal(t, "the task that fits", web.last(0).Id, first)
	equal(t, "its CPU", web.last(0).CpuMillis, 2000)
	equal(t, "CPU in use", c.NodeResources(node).Used.CPU, 3000)
	equal(t, "a plan for the other's successor", web.plan(place.NewPlanner(0)), nil)
	equalSlice(t, "told to stop", web.slots(stop))

	spare := c.node("n2", 2000, 0)
	web.launch()
	equal(t, "the successor's node", web.last(1).Node, spare)
	c.now = c.now.Add(web.spec.Update.MinHealthyTime())
	web.settle()
	equalSlice(t, "told to stop", web.slots(stop), 1)
}

func TestJobTaskCarriesOnIfItsNewResourcesDoNotFit(t *testing.T) {
	c := newCluster(t)
	c.node("n1", 1000, 0)
	job := c.job("render", 2, needs(1000, 0)).start()
	job.change(needs(2000, 0))
	job.settle()
	equalSlice(t, "slots", job.slots(run), 0, 1)
	equal(t, "CPU of the running task", job.last(0).CpuMillis, 1000)
	equal(t, "revision of the waiting task", job.last(1).Revision, job.view().TemplateRevision)
}

func TestRemovingAnItemDisturbsNoOtherSlot(t *testing.T) {
	itemised := func(s *messages.ServiceSpec) { s.Itemised = true }
	web := largeCluster(t).declare(specOf("web", messages.Mode_MODE_REPLICATED, nil, []option{itemised}), "a", "b",
		"c").start()
	web.items = []string{"c", "d", "a"}
	web.change()
	web.settle()
	equalSlice(t, "told to stop", web.slots(stop), 1)
	equalSlice(t, "slots", web.slots(run), 0, 2, 3)
	equal(t, "new item", web.last(3).Item, "d")
}

func TestGlobalServiceFollowsItsNodes(t *testing.T) {
	c := newCluster(t)
	nodes := c.nodes(2, 1000, 0)
	logs := c.globalService("logs")
	logs.settle()
	c.lose(nodes[0])
	logs.settle()
	equalSlice(t, "slots without the first node", logs.slots(run), nodes[1])

	c.node("n1", 1000, 0)
	logs.settle()
	equalSlice(t, "slots once it is back", logs.slots(run), nodes...)
}

func TestRemovedServiceGoesOnceItsTasksHaveEnded(t *testing.T) {
	c := newCluster(t)
	c.node("n1", 1000, 0)
	web := c.service("web", 3, needs(1000, 0)).start()
	web.act(messages.Verb_VERB_REMOVE)
	web.settle()
	equalSlice(t, "told to stop", web.slots(stop), 0)
	equal(t, "records", len(web.records()), 1)

	web.end(stopped, 0)
	web.settle()
	equal(t, "service", c.Service(web.id), nil)
	equal(t, "records at the end", len(web.records()), 0)
}

func TestSuccessorsDeadlineOutlastsTheRecordOfItsPredecessor(t *testing.T) {
	c := largeCluster(t)
	web := c.service("web", 1, leased(time.Minute)).start()
	web.keep(reconcile.History{PerSlot: 1})
	old := web.last(0)
	web.change(command("next"))
	web.start()
	web.restartReconciler()
	web.settle()
	deadline := web.wake

	c.report(stopped, nil, old)
	web.settle()
	equal(t, "records", len(web.records()), 1)
	web.restartReconciler()
	web.settle()
	equal(t, "the deadline of a new reconciler", web.wake, deadline)
}

func TestServicesAreAffectedOnlyByWhatTheyComeAfter(t *testing.T) {
	c := largeCluster(t)
	db, cache := c.service("db", 1).start(), c.service("cache", 1).start()
	var index reconcile.AfterIndex
	index.Set(12, &messages.ServiceSpec{Namespace: "default", After: []string{"db"}})
	index.Set(11, &messages.ServiceSpec{Namespace: "default", After: []string{"cache", "db"}})
	index.Set(13, &messages.ServiceSpec{Namespace: "other", After: []string{"db"}})
	affected := func(put *plumbing.Objects) []uint64 {
		return index.Affected(c.Snapshot, &plumbing.Effects{Put: put, Deleted: &plumbing.Objects{}})
	}
	equalSlice(t, "by a task", affected(&plumbing.Objects{Tasks: db.records()}), 11, 12)
	equalSlice(t, "by a service", affected(&plumbing.Objects{Services: []*plumbing.Service{c.Service(cache.id)}}), 11)

	index.Set(11, nil)
	equalSlice(t, "once one is forgotten", affected(&plumbing.Objects{Tasks: db.records()}), 12)
}

func TestServicesAfterAGlobalServiceAreAffectedByNodes(t *testing.T) {
	c := newCluster(t)
	nodes := c.nodes(2, 1000, 0)
	c.globalService("mesh").start()
	c.service("db", 1).start()
	web, api := c.service("web", 1, after("mesh")), c.service("api", 1, after("db"))
	var index reconcile.AfterIndex
	index.Set(web.id, web.rules().Spec)
	index.Set(api.id, api.rules().Spec)

	// A node that returns before its tasks are given up on changes no task and no service.
	c.silence(nodes[1])
	changed, none := &plumbing.Objects{Providers: []*plumbing.Provider{c.Provider(nodes[1])}}, &plumbing.Objects{}
	equalSlice(t, "by a node", index.Affected(c.Snapshot, &plumbing.Effects{Put: changed, Deleted: none}), web.id)
	equalSlice(t, "by one that has gone",
		index.Affected(c.Snapshot, &plumbing.Effects{Put: none, Deleted: changed}), web.id)
}

func TestATaskThatGetsRoomWhileItWaitsForItsTurnIsUpdatedInPlace(t *testing.T) {
	c := newCluster(t)
	c.nodes(2, 2000, 1<<30)
	filler, web := c.service("filler", 2, needs(1000, 0)).start(), c.service("web", 2, needs(1000, 0)).start()
	c.node("spare", 2000, 1<<30)
	first, second := web.last(0), web.last(1)
	web.change(needs(2000, 0))
	web.start()
	equal(t, "the second slot waits", web.last(1), second)

	filler.act(messages.Verb_VERB_STOP)
	filler.settle()
	filler.end(stopped, 0, 1)
	c.now = c.now.Add(time.Minute)
	web.settle()
	c.report(stopped, nil, first)
	web.settle()
	equal(t, "its task", web.last(1).Id, second.Id)
	equal(t, "its CPU", web.last(1).CpuMillis, 2000)
}

func TestAClockThatIsSetBackDoesNotProlongProbation(t *testing.T) {
	c := largeCluster(t)
	web := c.service("web", 1).start()
	web.settle()
	equal(t, "on probation", web.view().OnProbation, true)
	c.now = c.now.Add(-time.Hour)
	web.settle()
	equal(t, "the wait", web.wake.Sub(c.now), time.Second)
	c.now = web.wake
	web.settle()
	equal(t, "on probation", web.view().OnProbation, false)
}
