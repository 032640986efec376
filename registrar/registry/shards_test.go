package registry

import (
	"testing"
	"time"
)

func (f *fixture) applyActors(name, spec, actor string) {
	f.t.Helper()
	f.do(`apply {services {spec {name: %q %s template {actor {kind: "k" %s}}}}}`, name, spec, actor)
}

func TestTheShardsOfAServiceAreFixed(t *testing.T) {
	f := newFixture(t)
	f.applyActors("s", ``, `on_demand: true`)
	f.applyActors("plain", `count: 64`, ``)
	equal(t, "the default", f.service("s").Slots, 64)

	const apply = `apply {services {spec {name: %q count: %d template {actor {kind: "k" on_demand: %t}}}}}`
	f.refuses(conflict, "its 64 shards cannot change", apply, "s", 32, true)
	f.refuses(conflict, "its 64 shards cannot change", `act {actions {name: "s" verb: VERB_SCALE count: 0}}`)
	f.refuses(conflict, "cannot have actor.on_demand switched", apply, "s", 64, false)
	f.refuses(conflict, "cannot have actor.on_demand switched", apply, "plain", 64, true)
	equal(t, "a stop", f.act("s", "STOP"), "stopped")
	equal(t, "a start", f.act("s", "START"), "started")
}

func TestFencesRiseFromOneRegistryToTheNext(t *testing.T) {
	var last uint64
	for restart := range 3 {
		f := newFixture(t)
		f.now = firstEpoch.Add(time.Hour + time.Duration(restart)*10*time.Millisecond)
		f.apply("process", ``, ``)
		f.create("process", 0)
		equal(t, "the first ID where there are no actors", f.task("process", 0).Id, 1)

		f.applyActors("s", `count: 3`, ``)
		f.create("s", 0, 1, 2)
		if first := f.task("s", 0).Id; first <= last {
			t.Fatalf("the fence %d follows %d", first, last)
		}
		last = f.task("s", 2).Id
	}
}

func TestAShardIsNotReinstatedWhereAnotherActorIs(t *testing.T) {
	const node = `name: "n1" id: 1 node {key: "n1" drivers {name: "actor" actors {kinds {name: "k" on_demand: true}}}}`
	f := newFixture(t)
	f.do(`register_node {%s}`, node)
	f.applyActors("shards", `count: 1`, `on_demand: true`)
	f.applyActors("plain", ``, ``)
	f.start("shards", 0)
	f.start("plain", 0)
	shard, plain := f.task("shards", 0), f.task("plain", 0)

	f.do(`mark_unreachable: 1`)
	f.do(`evict {node: 1 mark_lost %s mark_lost %s}`, ref(shard), ref(plain))
	f.do(`connect_node {node {%s} tasks: [%d, %d]}`, node, shard.Id, plain.Id)
	equal(t, "the shard", f.task("shards", 0).State, taskLost)
	equal(t, "the other actor", f.task("plain", 0).State, taskRunning)
}
