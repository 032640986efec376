package pack

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// hunger is how much it counts that a node's CPU and memory cannot feed a device at one shape's
	// ratio. It is well below 1, because leaner tasks may still come.
	hunger = 0.3
	// thrift is what a device is worth more on nodes that constrained tasks will use up. It only
	// settles near ties: more would cost in fit what it gains in choice.
	thrift = 0.02
)

// vacancy is what is free on a node with devices.
type vacancy struct {
	free  registry.Amount
	racks []rack
}

// rack is a node's devices of one kind.
type rack struct {
	*stall
	// free is in thousandths, by index.
	free []int64
}

func (v *vacancy) rack(kind string) *rack {
	for i := range v.racks {
		if v.racks[i].kind == kind {
			return &v.racks[i]
		}
	}
	return nil
}

// copyFrom reuses the memory that v has.
func (v *vacancy) copyFrom(from *vacancy) {
	v.free = from.free
	v.racks = slices.Grow(v.racks[:0], len(from.racks))[:len(from.racks)]
	for i, r := range from.racks {
		v.racks[i] = rack{r.stall, append(v.racks[i].free[:0], r.free...)}
	}
}

// take takes away a need that fits, and reports each device that it chooses.
func (v *vacancy) take(need registry.Need, chosen func(kind string, index int, millis int64)) {
	v.free = v.free.Minus(need.Amount)
	for _, want := range need.Devices {
		r, each := v.rack(want.Kind), min(want.Millis, messages.WholeDevice)
		for left := want.Millis; r != nil && left > 0; left -= each {
			if index := r.waste.choose(r.free, each); index >= 0 {
				r.free[index] -= each
				chosen(want.Kind, index, each)
			}
		}
	}
}

// largest returns the largest request that the devices could take.
func (r *rack) largest() int64 {
	var idle, share int64
	for _, free := range r.free {
		share = max(share, free)
		if free == messages.WholeDevice {
			idle += free
		}
	}
	return max(idle, share)
}

func (v *vacancy) holds(devices []registry.DeviceNeed) bool {
	return !slices.ContainsFunc(devices, func(want registry.DeviceNeed) bool {
		r := v.rack(want.Kind)
		return r == nil || r.largest() < want.Millis
	})
}

// stranded returns how many devices are expected to go unused.
func (v *vacancy) stranded() (devices float64) {
	for i := range v.racks {
		devices += v.strandedIn(&v.racks[i]) / messages.WholeDevice
	}
	return devices
}

// strandedIn returns the thousandths that are wasted as remainders, and the part of the others that
// each shape could not use if it had the node to itself.
func (v *vacancy) strandedIn(r *rack) float64 {
	var free, wasted float64
	for _, left := range r.free {
		free, wasted = free+float64(left), wasted+r.waste[left]
	}
	usable, largest := free-wasted, r.largest()
	var lost float64
	for i := range r.bids {
		switch b := &r.bids[i]; {
		case b.millis > largest && b.millis > messages.WholeDevice:
			lost += b.weight * usable * r.reserve
		case !v.free.Covers(b.Amount) || len(b.Devices) > 1 && !v.holds(b.Devices):
			lost += b.weight * usable
		case b.millis <= largest:
			lost += b.weight * (usable - b.fed(v.free, usable)) * hunger
		}
	}
	return wasted + lost - thrift*r.scarcity*free
}

// fed returns how many of the thousandths the shape could run on so much CPU and memory.
func (b *bid) fed(free registry.Amount, millis float64) float64 {
	if b.CPU > 0 {
		millis = min(millis, float64(free.CPU)*b.perCPU)
	}
	if b.Memory > 0 {
		millis = min(millis, float64(free.Memory)*b.perByte)
	}
	return millis
}
