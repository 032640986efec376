package fit

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// DevicesAndPorts is which of a node's devices and ports its tasks hold. It is never changed, so two nodes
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

func (n *NodeResources) heldDevices() []deviceUse {
	if n.DevicesAndPorts == nil {
		return nil
	}
	return n.DevicesAndPorts.devices
}

func (n *NodeResources) heldPorts() []uint32 {
	if n.DevicesAndPorts == nil {
		return nil
	}
	return n.DevicesAndPorts.ports
}

// plus adds what a task holds, or with a sign of -1 takes it away.
func (d *DevicesAndPorts) plus(devices []*messages.DeviceGrant, ports []*messages.Port, sign int64) *DevicesAndPorts {
	if len(devices)+len(ports) == 0 {
		return d
	}
	next := &DevicesAndPorts{}
	if d != nil {
		next.devices, next.ports = slices.Clone(d.devices), slices.Clone(d.ports)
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
		at, found := slices.BinarySearch(next.ports, port.Number)
		if sign > 0 {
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
func (n *NodeResources) DeviceCount(kind string) int {
	return int(n.Provider.GetNode().GetResources().GetDeviceMillis()[kind] / messages.WholeDevice)
}

// FreeDevices appends the thousandths that are free of each device of a kind, by index.
func (n *NodeResources) FreeDevices(kind string, to []int64) []int64 {
	first := len(to)
	devices := n.DeviceCount(kind)
	for range devices {
		to = append(to, messages.WholeDevice)
	}
	for _, use := range n.heldDevices() {
		if use.kind == kind && int(use.index) < devices {
			to[first+int(use.index)] = max(messages.WholeDevice-use.millis, 0)
		}
	}
	return to
}

// UsedDevices returns the thousandths that are held, by kind.
func (n *NodeResources) UsedDevices() map[string]int64 {
	if len(n.heldDevices()) == 0 {
		return nil
	}
	used := make(map[string]int64)
	for _, use := range n.heldDevices() {
		used[use.kind] += use.millis
	}
	return used
}

// UsableMillis returns how much of a kind of device could go to such a need: the idle devices, or for a
// share the most that is free of any one.
func (n *NodeResources) UsableMillis(want DeviceNeed) (millis int64) {
	free := n.FreeDevices(want.Kind, nil)
	if want.Millis < messages.WholeDevice {
		return slices.Max(append(free, 0))
	}
	for _, left := range free {
		millis += left / messages.WholeDevice * messages.WholeDevice
	}
	return millis
}

// hasDevices reports whether enough whole devices are idle, or for a share whether one device has that much free.
func (n *NodeResources) hasDevices(want DeviceNeed) bool {
	devices := n.DeviceCount(want.Kind)
	idle := devices
	for _, use := range n.heldDevices() {
		if use.kind != want.Kind || int(use.index) >= devices {
			continue
		}
		if use.millis+want.Millis <= messages.WholeDevice {
			return true
		}
		idle--
	}
	return int64(idle)*messages.WholeDevice >= want.Millis
}

// ChooseDevices chooses devices for a need that fits: idle ones in order, or for a share the device that
// it leaves with the least free.
func (n *NodeResources) ChooseDevices(need Need) (grants []*messages.DeviceGrant) {
	for _, want := range need.Devices {
		free := n.FreeDevices(want.Kind, nil)
		each := min(want.Millis, messages.WholeDevice)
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

// CheckDevices says why a task cannot be granted these devices, or returns nil. They must be in the need's order.
func (n *NodeResources) CheckDevices(need Need, grants []*messages.DeviceGrant) *messages.Failure {
	const invalid, noRoom = messages.FailureCode_FAILURE_CODE_INVALID, messages.FailureCode_FAILURE_CODE_NO_ROOM
	for _, want := range need.Devices {
		free := n.FreeDevices(want.Kind, nil)
		each := min(want.Millis, messages.WholeDevice)
		for range want.Millis / each {
			if len(grants) == 0 || grants[0].Kind != want.Kind || grants[0].Millis != each {
				return messages.Failf(invalid, "the devices are not the %s %s that the task needs",
					units.CPU(want.Millis), want.Kind)
			}
			index := int(grants[0].Index)
			if index >= len(free) || free[index] < each {
				return messages.Failf(noRoom, "%s %d of %s would be oversubscribed", want.Kind, index, n.Provider.Name)
			}
			free[index] = 0
			grants = grants[1:]
		}
	}
	if len(grants) > 0 {
		return messages.Failf(invalid, "the task does not need %s %d", grants[0].Kind, grants[0].Index)
	}
	return nil
}

// holdsPort reports whether a task has that port of the node.
func (n *NodeResources) holdsPort(number uint32) bool {
	_, found := slices.BinarySearch(n.heldPorts(), number)
	return found
}

// The range for tasks that ask for any port. It lies below the published ports, and below those that kernels choose.
const (
	firstDynamicPort = 20000
	dynamicPorts     = 10000
)

// portsLeft counts the ports that can be given to tasks that ask for any.
func (n *NodeResources) portsLeft() int {
	from, _ := slices.BinarySearch(n.heldPorts(), firstDynamicPort)
	to, _ := slices.BinarySearch(n.heldPorts(), firstDynamicPort+dynamicPorts)
	unchosen, _ := slices.BinarySearch(n.heldPorts(), 1)
	return dynamicPorts - (to - from) - unchosen
}

// ChoosePorts fills in the numbers that a template leaves open. Enough must be left. The search starts from a seed
// that is the task's own, so that agents which share a machine choose different ports. Ports on which the node
// has found another program are skipped, if there are enough others.
func (n *NodeResources) ChoosePorts(wanted []*messages.Port, seed uint64) []*messages.Port {
	const stride = 1237
	foreign := n.Provider.GetNode().GetForeignPorts()
	if len(foreign) > 0 {
		// Programs often hold a range of ports, so the next task does not try the next number.
		seed *= stride
	}
	if n.portsLeft()-len(foreign) < len(wanted) {
		foreign = nil
	}
	ports := slices.Clone(wanted)
	for i, port := range wanted {
		for at := seed + uint64(i)*stride; ports[i].Number == 0; at++ {
			number := uint32(firstDynamicPort + at%dynamicPorts)
			taken := n.holdsPort(number) || slices.Contains(foreign, number)
			if !taken && !slices.ContainsFunc(ports, func(p *messages.Port) bool { return p.Number == number }) {
				ports[i] = &messages.Port{Name: port.Name, Number: number}
			}
		}
	}
	return ports
}
