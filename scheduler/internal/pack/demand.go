package pack

import (
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// demand is what one snapshot tells of the work to come.
type demand struct {
	balance balance
	rules   []*messages.Placement
	// markets are by kind of device.
	markets map[string]*market
}

func learnDemand(c *census, snapshot *registry.Snapshot) demand {
	shapes, rules := c.shapes()
	d := demand{balance: learnBalance(shapes), rules: rules, markets: map[string]*market{}}
	for _, s := range shapes {
		for _, want := range s.Devices {
			if d.markets[want.Kind] == nil {
				d.markets[want.Kind] = newMarket(want.Kind, shapes, rules, snapshot)
			}
		}
	}
	return d
}

// rulesMet returns the bits of the rules that admit a node.
func (d *demand) rulesMet(node *plumbing.Provider) (meets uint64) {
	for bit, rule := range d.rules {
		if plumbing.MeetsPlacement(rule, node) {
			meets |= 1 << bit
		}
	}
	return meets
}

// vacancy returns what is free in a room, whose node meets those rules.
func (d *demand) vacancy(room *registry.NodeResources, meets uint64) vacancy {
	var kinds []string
	for kind, millis := range devicesOf(room) {
		if millis > 0 {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	v := vacancy{free: room.Free(), racks: make([]rack, len(kinds))}
	for i, kind := range kinds {
		free := make([]int64, 0, room.DeviceCount(kind))
		v.racks[i] = rack{d.market(kind).stall(meets), room.FreeDevices(kind, free)}
	}
	return v
}

// market returns an empty one for a kind that no work has asked for.
func (d *demand) market(kind string) *market {
	if d.markets[kind] == nil {
		if d.markets == nil {
			d.markets = map[string]*market{}
		}
		d.markets[kind] = newMarket(kind, nil, nil, nil)
	}
	return d.markets[kind]
}

// forgetStalls drops those of nodes that have since been relabelled, along with the rest.
func (d *demand) forgetStalls() {
	for _, m := range d.markets {
		clear(m.stalls)
	}
}

func devicesOf(room *registry.NodeResources) map[string]int64 {
	return room.Provider.GetNode().GetResources().GetDeviceMillis()
}
