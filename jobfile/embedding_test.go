package jobfile

import (
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestActorsAndHostsDrivers(t *testing.T) {
	for text, want := range map[string]*messages.TaskTemplate{
		`{actor: tenant}`: {Actor: &messages.ActorSpec{Kind: "tenant"}, Leased: true},
		`{on_disconnect: keep, actor: {kind: k, version: 1.10, config: 007}}`: {
			Actor: &messages.ActorSpec{Kind: "k", Version: "1.10", Config: []byte("007"), KeepOnDisconnect: true},
		},
		`{actor: {kind: k, on_demand: true, rebalance: manual}}`: {
			Actor: &messages.ActorSpec{Kind: "k", OnDemand: true, ManualRebalance: true}, Leased: true,
		},
		`{driver: {name: wasm, config: {z: [1.5, "2", 03, true, no, ~], a: {}, l: []}}}`: {
			Custom: &messages.CustomDriver{
				Name: "wasm", Config: []byte(`{"a":{},"l":[],"z":[1.5,"2","03",true,"no",null]}`),
			},
		},
	} {
		got := specOf(t, "services", text).WithDefaults().Template
		same(t, &messages.TaskTemplate{Actor: got.Actor, Custom: got.Custom, Leased: got.Leased}, want)
	}
	same(t, DiffSpecs(specOf(t, "services", "{actor: {kind: k, version: 1}}"),
		specOf(t, "services", "{actor: {kind: k, version: 2, config: x}}")),
		[]Difference{{"actor.config", "", "x"}, {"actor.version", "1", "2"}})
}

func TestAPlanShowsThatActorsAreToBeUpdatedOneByOne(t *testing.T) {
	same(t, DiffSpecs(specOf(t, "services", "{actor: k}"), specOf(t, "services", "{actor: k, update: {parallelism: 1}}")),
		[]Difference{{"update.parallelism", "", "1"}})
}
