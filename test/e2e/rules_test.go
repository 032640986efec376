package e2e

import (
	"slices"
	"strings"
	"testing"
)

func TestConstraintsHoldAsLabelsChange(t *testing.T) {
	c := newThreeNodes(t)
	c.serve(`web: placement: {constraints: "labels.zone in (b, c)"}`)
	c.awaitOn("web", "n3")
	first := c.awaitStarts("web", 1)[0]

	c.run(0, "node", "label", "n3", "zone=d")
	c.awaitDeaths([]int{first.pid})
	why := c.awaitUnplaced("web", "labels.zone")
	if !strings.HasPrefix(why.Summary, "0 of 3 nodes fit") || len(why.Nodes) != 3 || len(why.Remedies) == 0 {
		t.Errorf("the explanation is %+v", why)
	}
	for _, node := range why.Nodes {
		if node.Fits || !strings.Contains(strings.Join(node.Reasons, ";"), "zone") {
			t.Errorf("the verdict is %+v", node)
		}
	}

	c.run(0, "node", "label", "n2", "zone=c")
	c.awaitOn("web", "n2")
	c.serve(`web: placement: {constraints: "labels.zone == a"}`)
	c.awaitOn("web", "n1")
}

func TestDependentsMoveWithTheirPartner(t *testing.T) {
	c := newThreeNodes(t)
	// Only n1 has room for both, and the partner is not told so.
	c.serve(`cache: resources: {cpu: 1}`, `app: resources: {devices: {gpu: 1}}, placement: {with: cache}`)
	c.awaitOn("app", "n1")
	c.awaitOn("cache", "n1")

	c.serve(`db:`, `backup: placement: {with: db}`)
	home := c.awaitRunning("db", 1)[0]
	c.awaitOn("backup", home)
	c.serve(`db: placement: {constraints: node.name != ` + home + `}`)
	moved := c.awaitStarts("db", 2)[1].node
	if moved == home {
		t.Fatalf("db came back to %s", home)
	}
	c.awaitOn("backup", moved)
}

func TestConflictsHoldWhicheverSideSaysSo(t *testing.T) {
	c := newThreeNodes(t)
	c.serve(`db: replicas: 2, placement: {conflicts: [db, "web*"]}`)
	taken := c.awaitRunning("db", 2)
	c.serve(`web-1: replicas: 2`)
	free := c.awaitRunning("web-1", 2)
	if taken[0] == taken[1] || free[0] != free[1] || slices.Contains(taken, free[0]) {
		t.Fatalf("db runs on %v, and web-1 on %v", taken, free)
	}

	c.run(0, "scale", "db=3")
	c.awaitUnplaced("db", "conflicts")
	c.run(0, "stop", "web-1")
	c.awaitOn("db", "n1", "n2", "n3")
}

func TestReplacesMovesOnlyTheNamedService(t *testing.T) {
	c := newThreeNodes(t)
	c.serve(`old: placement: {constraints: labels.zone == a}`)
	old := c.awaitStarts("old", 1)[0]
	c.serve(`bystander: placement: {node: ` + old.node + `}`)
	c.awaitOn("bystander", old.node)
	bystander := c.awaitStarts("bystander", 1)

	c.serve(`new: placement: {node: ` + old.node + `, replaces: old}`)
	c.awaitOn("new", old.node)
	c.awaitOn("old", map[string]string{"n1": "n2", "n2": "n1"}[old.node])
	c.awaitDeaths([]int{old.pid})
	c.expectUndisturbed("bystander", bystander)
	c.run(0, "events", "old").prints("new")
}

func TestSpreadEvensOutZonesRatherThanNodes(t *testing.T) {
	c := newThreeNodes(t)
	c.serve(`web: replicas: 8, placement: {spread: labels.zone}`)
	got := strings.Join(c.awaitRunning("web", 8), " ")
	want := "n1 n1 n2 n2 n3 n3 n3 n3"
	if got != want {
		t.Errorf("the tasks are on %s, want %s", got, want)
	}
}

func TestRebalanceMakesTheFewestMoves(t *testing.T) {
	c := newThreeNodes(t)
	c.run(0, "node", "drain", "n2")
	c.run(0, "node", "drain", "n3")
	before := c.deploy("web", 6)
	c.run(0, "node", "resume", "n2")
	c.run(0, "node", "resume", "n3")

	for range 2 {
		c.run(0, "rebalance", "web").prints("service web is balanced: 2 on each of n1, n2 and n3")
		stayed := slices.DeleteFunc(slices.Clone(before), func(l processStart) bool { return !alive(l.pid) })
		if lives := c.awaitStarts("web", 10); len(lives) != 10 || len(stayed) != 2 {
			t.Fatalf("of %v, those that stayed are %v", lives, stayed)
		}
	}
}

func TestLoadedTasksKeepTheirNodes(t *testing.T) {
	c := newThreeNodes(t)
	c.serve(`web: replicas: 2, state: loaded, resources: {cpu: 3}`)
	c.run(0, "wait", "web").prints("service web loaded: 2 of 2 placed")
	places := nodesOf(look[[]task](c.world, "tasks", "web"), "assigned")
	if len(places) != 2 || len(c.lines("web.lives")) != 0 {
		t.Fatalf("the tasks are on %v, and these have started: %q", places, c.lines("web.lives"))
	}
	c.run(0, "start", "web")
	c.awaitOn("web", places...)
	lives := c.awaitStarts("web", 2)

	c.run(0, "load", "web").prints("service web loaded: 2 of 2 placed")
	if alive(lives[0].pid) || alive(lives[1].pid) {
		t.Errorf("load returned while any of %v ran", lives)
	}
	// Their room is still theirs.
	c.serve(`other: replicas: 2, resources: {cpu: 3}`)
	c.awaitUnplaced("other", "CPU")
	c.run(0, "start", "web")
	c.awaitOn("web", places...)
}
