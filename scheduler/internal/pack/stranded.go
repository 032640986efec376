package pack

import (
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/messages"
)

const (
	// starvedWeight is how much it counts that a node's CPU and memory cannot keep a device busy at one request's
	// ratio. It is well below 1, because leaner tasks may still come.
	starvedWeight = 0.3
	// scarcityWeight is what a device is worth more on nodes that constrained tasks will use up. It only
	// decides near ties: a greater weight would lose more in fit than it gains in choice.
	scarcityWeight = 0.02
)

// freeCapacity is what is free on a node with devices.
type freeCapacity struct {
	fit.Amount
	devices []freeDevices
}

// freeDevices is a node's devices of one kind, and the demand for them.
type freeDevices struct {
	*classDemand
	// millis is the free thousandths of each device, by index.
	millis []int64
}

func (f *freeCapacity) ofKind(kind string) *freeDevices {
	for i := range f.devices {
		if f.devices[i].kind == kind {
			return &f.devices[i]
		}
	}
	return nil
}

// copyFrom reuses the memory that f has.
func (f *freeCapacity) copyFrom(from *freeCapacity) {
	f.Amount = from.Amount
	f.devices = slices.Grow(f.devices[:0], len(from.devices))[:len(from.devices)]
	for i, d := range from.devices {
		f.devices[i] = freeDevices{d.classDemand, append(f.devices[i].millis[:0], d.millis...)}
	}
}

// take takes away a need that fits, and reports each device that it chooses.
func (f *freeCapacity) take(need fit.Need, chosen func(kind string, index int, millis int64)) {
	f.Amount = f.Minus(need.Amount)
	for _, want := range need.Devices {
		d := f.ofKind(want.Kind)
		each := min(want.Millis, messages.WholeDevice)
		for left := want.Millis; d != nil && left > 0; left -= each {
			if index := d.waste.choose(d.millis, each); index >= 0 {
				d.millis[index] -= each
				chosen(want.Kind, index, each)
			}
		}
	}
}

// largest returns the largest request that the devices could take.
func (d *freeDevices) largest() int64 {
	var idle, share int64
	for _, free := range d.millis {
		share = max(share, free)
		if free == messages.WholeDevice {
			idle += free
		}
	}
	return max(idle, share)
}

func (f *freeCapacity) holds(devices []fit.DeviceNeed) bool {
	return !slices.ContainsFunc(devices, func(want fit.DeviceNeed) bool {
		d := f.ofKind(want.Kind)
		return d == nil || d.largest() < want.Millis
	})
}

// stranded returns how many devices are expected to go unused.
func (f *freeCapacity) stranded() (devices float64) {
	for i := range f.devices {
		devices += f.strandedOf(&f.devices[i]) / messages.WholeDevice
	}
	return devices
}

// strandedOf returns the thousandths that are wasted as remainders, and the part of the others that
// each request could not use if it had the node to itself.
func (f *freeCapacity) strandedOf(d *freeDevices) float64 {
	var free, wasted, lost float64
	for _, left := range d.millis {
		free += float64(left)
		wasted += d.waste[left]
	}
	usable := free - wasted
	largest := d.largest()
	for i := range d.requests {
		switch r := &d.requests[i]; {
		case r.millis > largest && r.millis > messages.WholeDevice:
			lost += r.weight * usable * d.largeBoost
		case !f.Covers(r.Amount) || len(r.Devices) > 1 && !f.holds(r.Devices):
			lost += r.weight * usable
		case r.millis <= largest:
			lost += r.weight * (usable - r.keptBusy(f.Amount, usable)) * starvedWeight
		}
	}
	return wasted + lost - scarcityWeight*d.scarcity*free
}

// keptBusy returns how many of the thousandths such tasks could use with so much CPU and memory.
func (r *request) keptBusy(free fit.Amount, millis float64) float64 {
	if r.CPU > 0 {
		millis = min(millis, float64(free.CPU)*r.perCPU)
	}
	if r.Memory > 0 {
		millis = min(millis, float64(free.Memory)*r.perByte)
	}
	return millis
}

// noShareOdds is the odds that no further share comes for a remainder, against 1 for all shares together.
// It keeps a size that is seldom asked for from making a remainder look useful.
const noShareOdds = 0.02

// waste is how much of a device is expected to stay unused in the end, by the thousandths that are
// free of it now. Nothing is wasted of an idle device.
type waste [messages.WholeDevice + 1]float64

// learnWaste follows each remainder through the shares that may come to fill it.
func learnWaste(kind string, shapes []shape) *waste {
	var tasksBySize [messages.WholeDevice]float64
	var all float64
	for i := range shapes {
		if millis := shapes[i].millis(kind); millis > 0 && millis < messages.WholeDevice {
			tasksBySize[millis] += shapes[i].tasks
			all += shapes[i].tasks
		}
	}
	w := new(waste)
	var fitting []int64
	for free := int64(1); free < messages.WholeDevice; free++ {
		if tasksBySize[free] > 0 {
			fitting = append(fitting, free)
		}
		odds := noShareOdds
		sum := noShareOdds * float64(free)
		for _, size := range fitting {
			odds += tasksBySize[size] / all
			sum += tasksBySize[size] / all * w[free-size]
		}
		w[free] = sum / odds
	}
	return w
}

// choose returns the device on which a request for so much of one adds the least waste, the fullest
// among equals, or -1.
func (w *waste) choose(free []int64, millis int64) int {
	best, least := -1, 0.0
	for index, left := range free {
		if left < millis {
			continue
		}
		if added := w[left-millis] - w[left]; best < 0 || added < least || added == least && left < free[best] {
			best, least = index, added
		}
	}
	return best
}
