package registry

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/messages"
)

// DevicesAndPorts is which of a node's devices and ports its tasks hold. It is never changed, so two rooms
// with the same pointer hold the same. Nil is none.
type DevicesAndPorts struct {
	// devices is in order of kind and index, and has none that is idle.
	devices []deviceUse
	// ports is in order. A port is there twice while a task waits for its victim to give it up, and is
	// zero if it has yet to be chosen.
	ports []uint32
}

type deviceUse struct {
	kind   string
	index  uint32
	millis int64
}

func (d deviceUse) compare(o deviceUse) int {
	return cmp.Or(cmp.Compare(d.kind, o.kind), cmp.Compare(d.index, o.index))
}

// plus adds what a task holds, or with a sign of -1 takes it away.
func (f *DevicesAndPorts) plus(devices []*messages.DeviceGrant, ports []*messages.Port, sign int64) *DevicesAndPorts {
	if len(devices)+len(ports) == 0 {
		return f
	}
	next := &DevicesAndPorts{}
	if f != nil {
		next.devices, next.ports = slices.Clone(f.devices), slices.Clone(f.ports)
	}
	for _, grant := range devices {
		use := deviceUse{kind: grant.Kind, index: grant.Index}
		at, found := slices.BinarySearchFunc(next.devices, use, deviceUse.compare)
		if !found {
			next.devices = slices.Insert(next.devices, at, use)
		}
		next.devices[at].millis += sign * grant.Millis
		if next.devices[at].millis == 0 {
			next.devices = slices.Delete(next.devices, at, at+1)
		}
	}
	for _, port := range ports {
		if at, found := slices.BinarySearch(next.ports, port.Number); sign > 0 {
			next.ports = slices.Insert(next.ports, at, port.Number)
		} else if found {
			next.ports = slices.Delete(next.ports, at, at+1)
		}
	}
	if len(next.devices)+len(next.ports) == 0 {
		return nil
	}
	return next
}

// DeviceCount returns how many devices of a kind the node has.
func (r *NodeResources) DeviceCount(kind string) int {
	return int(r.Provider.GetNode().GetResources().GetDeviceMillis()[kind] / messages.WholeDevice)
}

// FreeDevices appends the thousandths that are free of each device of a kind, by index.
func (r *NodeResources) FreeDevices(kind string, to []int64) []int64 {
	first, devices := len(to), r.DeviceCount(kind)
	for range devices {
		to = append(to, messages.WholeDevice)
	}
	if r.DevicesAndPorts != nil {
		for _, use := range r.DevicesAndPorts.devices {
			if use.kind == kind && int(use.index) < devices {
				to[first+int(use.index)] = max(messages.WholeDevice-use.millis, 0)
			}
		}
	}
	return to
}

// hasDevices reports whether so many whole devices are idle, or one has such a share free.
func (r *NodeResources) hasDevices(want DeviceNeed) bool {
	devices := r.DeviceCount(want.Kind)
	idle := devices
	if r.DevicesAndPorts != nil {
		for _, use := range r.DevicesAndPorts.devices {
			if use.kind != want.Kind || int(use.index) >= devices {
				continue
			}
			if use.millis+want.Millis <= messages.WholeDevice {
				return true
			}
			idle--
		}
	}
	return int64(idle)*messages.WholeDevice >= want.Millis
}

// ChooseDevices chooses devices for a need that fits: idle ones in order, or for a share the device that
// it leaves with the least.
func (r *NodeResources) ChooseDevices(need Need) []*messages.DeviceGrant {
	var grants []*messages.DeviceGrant
	for _, want := range need.Devices {
		free, each := r.FreeDevices(want.Kind, nil), min(want.Millis, messages.WholeDevice)
		for range want.Millis / each {
			best := -1
			for index, left := range free {
				if left >= each && (best < 0 || left < free[best]) {
					best = index
				}
			}
			if best < 0 {
				break
			}
			free[best] = 0
			grants = append(grants, &messages.DeviceGrant{Kind: want.Kind, Index: uint32(best), Millis: each})
		}
	}
	return grants
}

// HasRoomFor reports whether the room has the CPU, memory and devices that a task needs.
func (r *NodeResources) HasRoomFor(need Need) bool {
	return r.Free().Covers(need.Amount) && !slices.ContainsFunc(need.Devices, func(want DeviceNeed) bool { return !r.hasDevices(want) })
}

// UsedDevices returns the thousandths that are held, by kind.
func (r *NodeResources) UsedDevices() map[string]int64 {
	if r.DevicesAndPorts == nil || len(r.DevicesAndPorts.devices) == 0 {
		return nil
	}
	used := make(map[string]int64)
	for _, use := range r.DevicesAndPorts.devices {
		used[use.kind] += use.millis
	}
	return used
}

// holdsPort reports whether a task has that port of the node.
func (r *NodeResources) holdsPort(number uint32) bool {
	if r.DevicesAndPorts == nil {
		return false
	}
	_, found := slices.BinarySearch(r.DevicesAndPorts.ports, number)
	return found
}

// Free ports are below those that are published on every node, and those that kernels hand out.
const (
	firstFreePort = 20000
	freePorts     = 10000
)

// portsLeft counts the ports that can be given to tasks that ask for any.
func (r *NodeResources) portsLeft() int {
	if r.DevicesAndPorts == nil {
		return freePorts
	}
	from, _ := slices.BinarySearch(r.DevicesAndPorts.ports, firstFreePort)
	to, _ := slices.BinarySearch(r.DevicesAndPorts.ports, firstFreePort+freePorts)
	unchosen, _ := slices.BinarySearch(r.DevicesAndPorts.ports, 1)
	return freePorts - (to - from) - unchosen
}

// choosePorts fills in the numbers that a template leaves open. Enough must be left. Searching from a
// number of the task's own keeps apart the tasks of agents that share a machine. Ports on which the node
// has found another program are passed over, if there are enough others.
func (r *NodeResources) choosePorts(wanted []*messages.Port, from uint64) []*messages.Port {
	const stride = 1237
	foreign := r.Provider.GetNode().GetForeignPorts()
	if len(foreign) > 0 {
		// Programs often hold a range of ports, so the next task does not try the next number.
		from *= stride
	}
	if r.portsLeft()-len(foreign) < len(wanted) {
		foreign = nil
	}
	ports := slices.Clone(wanted)
	for i, port := range wanted {
		for at := from + uint64(i)*stride; ports[i].Number == 0; at++ {
			number := uint32(firstFreePort + at%freePorts)
			taken := r.holdsPort(number) || slices.Contains(foreign, number)
			if !taken && !slices.ContainsFunc(ports, func(p *messages.Port) bool { return p.Number == number }) {
				ports[i] = &messages.Port{Name: port.Name, Number: number}
			}
		}
	}
	return ports
}
