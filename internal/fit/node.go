package fit

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Amount is CPU, in thousandths, and memory, in bytes.
type Amount struct{ CPU, Memory int64 }

// AmountOf converts resources, which may be nil.
func AmountOf(r *messages.Resources) Amount { return Amount{r.GetCpuMillis(), r.GetMemoryBytes()} }

// HeldBy returns what a task was given when it was placed.
func HeldBy(task *messages.Task) Amount { return Amount{task.CpuMillis, task.MemoryBytes} }

// Plus adds two amounts.
func (a Amount) Plus(b Amount) Amount { return Amount{a.CPU + b.CPU, a.Memory + b.Memory} }

// Minus subtracts an amount.
func (a Amount) Minus(b Amount) Amount { return Amount{a.CPU - b.CPU, a.Memory - b.Memory} }

// Covers reports whether there is enough of everything that is needed. What is not needed does not
// count, even on a node that has shrunk below what its tasks hold.
func (a Amount) Covers(need Amount) bool {
	return (need.CPU <= 0 || need.CPU <= a.CPU) && (need.Memory <= 0 || need.Memory <= a.Memory)
}

// DeviceNeed is a number of whole devices of one kind, in thousandths. Below 1,000 it is a share of one device.
type DeviceNeed struct {
	Kind   string
	Millis int64
}

// Need is what each task of a service asks of its node.
type Need struct {
	Amount
	// Devices is in order of kind.
	Devices []DeviceNeed
	Ports   []*messages.Port
}

// NeedOf returns what a template asks for.
func NeedOf(template *messages.TaskTemplate) Need {
	need := Need{Amount: AmountOf(template.GetResources()), Ports: template.GetPorts()}
	for kind, millis := range template.GetResources().GetDeviceMillis() {
		need.Devices = append(need.Devices, DeviceNeed{kind, millis})
	}
	slices.SortFunc(need.Devices, func(a, b DeviceNeed) int { return cmp.Compare(a.Kind, b.Kind) })
	return need
}

// NodeResources is a node and what its live tasks hold.
type NodeResources struct {
	// Provider is nil if there is no such node. The fields down to Total repeat parts of it, so that a scan of all
	// nodes does not take a cache miss for each.
	Provider *plumbing.Provider
	ID       uint64
	// Reachable is set while its agent answers, and Schedulable if it is not draining either.
	Reachable, Schedulable bool
	runsProcesses          bool
	Total, Used            Amount
	// Tasks leaves out those that are Queued, which hold nothing.
	Tasks, Queued   int64
	DevicesAndPorts *DevicesAndPorts
}

// SetProvider replaces the node's record, which may be nil, and the fields that repeat it.
func (n *NodeResources) SetProvider(provider *plumbing.Provider) {
	node := provider.GetNode()
	n.Provider = provider
	n.ID = provider.GetId()
	n.Reachable = node.GetState() == messages.NodeState_NODE_STATE_READY
	n.Schedulable = n.Reachable && node.DrainDeadline == 0
	n.runsProcesses = node != nil && node.HasWorkingDriver(messages.ProcessDriver)
	n.Total = AmountOf(node.GetResources())
}

func (n *NodeResources) runs(driver string) bool {
	return n.runsProcesses && driver == messages.ProcessDriver || n.Provider.GetNode().HasWorkingDriver(driver)
}

// Driver returns what the node says of one of its drivers, or nil.
func (n *NodeResources) Driver(name string) *messages.DriverState {
	return n.Provider.GetNode().Driver(name)
}

// Free is what no live task holds.
func (n NodeResources) Free() Amount { return n.Total.Minus(n.Used) }

// CountTask adds what a placed task holds, or with a sign of -1 takes it away.
func (n *NodeResources) CountTask(task *messages.Task, sign int64) {
	if task.Queued {
		n.Queued += sign
		return
	}
	n.Used.CPU += sign * task.CpuMillis
	n.Used.Memory += sign * task.MemoryBytes
	n.Tasks += sign
	n.DevicesAndPorts = n.DevicesAndPorts.plus(task.Devices, task.Ports, sign)
}

// HasRoomFor reports whether the CPU, memory and devices that a task needs are free.
func (n *NodeResources) HasRoomFor(need Need) bool {
	return n.Free().Covers(need.Amount) &&
		!slices.ContainsFunc(need.Devices, func(want DeviceNeed) bool { return !n.hasDevices(want) })
}

// CanHoldAgain reports whether an ended task's CPU and memory, and the very devices and ports that it had, are free.
func (n *NodeResources) CanHoldAgain(task *messages.Task) bool {
	for _, grant := range task.Devices {
		free := n.FreeDevices(grant.Kind, nil)
		if int(grant.Index) >= len(free) || free[grant.Index] < grant.Millis {
			return false
		}
	}
	portTaken := slices.ContainsFunc(task.Ports, func(port *messages.Port) bool { return n.holdsPort(port.Number) })
	return !portTaken && n.Free().Covers(HeldBy(task))
}

// NodeCounts counts a service's tasks on one node.
type NodeCounts struct {
	// Staying leaves out the live tasks that were told to stop, and Records includes those that have ended.
	Staying, Live, Records int64
}

// ProjectedNode is a node as it would be if some tasks came and others went. A copy can be changed without
// changing the original.
type ProjectedNode struct {
	NodeResources
	// added has the services of the tasks that come, and removed the tasks that go.
	added   serviceSet
	removed []*messages.Task
}

// AddTasks adds a number of tasks of a service, which hold the devices between them.
func (n *ProjectedNode) AddTasks(service uint64, need Need, tasks int, devices []*messages.DeviceGrant) {
	n.Used.CPU += int64(tasks) * need.CPU
	n.Used.Memory += int64(tasks) * need.Memory
	n.Tasks += int64(tasks)
	n.DevicesAndPorts = n.DevicesAndPorts.plus(devices, slices.Repeat(need.Ports, tasks), 1)
	n.added.add(service)
}

// RemoveTasks takes away live tasks of the node.
func (n *ProjectedNode) RemoveTasks(tasks ...*messages.Task) {
	for _, task := range tasks {
		n.CountTask(task, -1)
	}
	n.removed = append(slices.Clip(n.removed), tasks...)
}

// RestoreTask undoes the removal of a task.
func (n *ProjectedNode) RestoreTask(task *messages.Task) {
	n.CountTask(task, 1)
	at := slices.Index(n.removed, task)
	n.removed = slices.Concat(n.removed[:at], n.removed[at+1:])
}

// HasTaskOn reports whether a service would have a task on a node that has not been told to stop.
func HasTaskOn(cluster Cluster, node *ProjectedNode, service uint64) bool {
	staying := cluster.CountsOn(service, node.ID).Staying
	for _, task := range node.removed {
		if task.Service == service && task.LiveAndWanted() {
			staying--
		}
	}
	return staying > 0 || node.added.has(service)
}

// serviceSet holds its first few IDs without allocating. A planner projects every node for every plan, and with four
// other plans in flight a plain slice makes that take half as long again.
type serviceSet struct {
	// few has zero in the places that are not taken.
	few  [4]uint64
	more []uint64
}

func (s *serviceSet) has(service uint64) bool {
	return service != 0 && slices.Contains(s.few[:], service) || slices.Contains(s.more, service)
}

func (s *serviceSet) add(service uint64) {
	switch free := slices.Index(s.few[:], 0); {
	case s.has(service):
	case free >= 0:
		s.few[free] = service
	default:
		s.more = append(slices.Clip(s.more), service)
	}
}
