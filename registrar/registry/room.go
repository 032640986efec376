package registry

import (
	"cmp"
	"iter"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Amount is CPU, in thousandths, and memory, in bytes.
type Amount struct{ CPU, Memory int64 }

// AmountOf converts resources, which may be nil.
func AmountOf(r *messages.Resources) Amount { return Amount{r.GetCpuMillis(), r.GetMemoryBytes()} }

func heldBy(task *messages.Task) Amount { return Amount{task.CpuMillis, task.MemoryBytes} }

// Plus adds two amounts.
func (a Amount) Plus(b Amount) Amount { return Amount{a.CPU + b.CPU, a.Memory + b.Memory} }

// Minus subtracts an amount.
func (a Amount) Minus(b Amount) Amount { return Amount{a.CPU - b.CPU, a.Memory - b.Memory} }

// Covers reports whether there is enough of everything that is needed. What is not needed does not
// count, even on a node that has shrunk below what its tasks hold.
func (a Amount) Covers(need Amount) bool {
	return (need.CPU <= 0 || need.CPU <= a.CPU) && (need.Memory <= 0 || need.Memory <= a.Memory)
}

// NodeResources is a node and what its live tasks hold.
type NodeResources struct {
	// Provider is nil if there is no such node.
	Provider *plumbing.Provider
	// ID repeats the node's, which a survey of all nodes would wait for memory to tell.
	ID uint64
	// Reachable is set while its agent answers, and Ready if it is not draining either.
	Reachable, Schedulable bool
	// processes repeats whether it runs them, for the same reason.
	processes       bool
	Total, Used     Amount
	Tasks           int64
	DevicesAndPorts *DevicesAndPorts
}

func (r *NodeResources) runs(driver string) bool {
	return r.processes && driver == messages.ProcessDriver || r.Provider.GetNode().Runs(driver)
}

// Free is what no live task holds.
func (r NodeResources) Free() Amount { return r.Total.Minus(r.Used) }

// DeviceNeed is whole devices of one kind, or below 1,000 a share of one.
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

// Allocate counts one more task, with the devices that were chosen for it.
func (r *NodeResources) Allocate(need Need, devices []*messages.DeviceGrant) {
	r.Used, r.Tasks = r.Used.Plus(need.Amount), r.Tasks+1
	r.DevicesAndPorts = r.DevicesAndPorts.plus(devices, need.Ports, 1)
}

// count adds what a task holds, or with a sign of -1 takes it away.
func (r *NodeResources) count(task *messages.Task, sign int64) {
	r.Used.CPU += sign * task.CpuMillis
	r.Used.Memory += sign * task.MemoryBytes
	r.Tasks += sign
	r.DevicesAndPorts = r.DevicesAndPorts.plus(task.Devices, task.Ports, sign)
}

// NodeCounts counts a service's tasks on one node.
type NodeCounts struct {
	// Staying leaves out the live tasks that were told to stop, and Records includes those that have ended.
	Staying, Live, Records int64
}

// NodeResources returns a node's room.
func (s *Snapshot) NodeResources(node uint64) NodeResources { return s.rooms.get(key{a: node}) }

// NodeCount returns how many nodes there are.
func (s *Snapshot) NodeCount() int { return s.rooms.len() }

// AllNodeResources visits the room of every node, by ID.
func (s *Snapshot) AllNodeResources() iter.Seq[NodeResources] { return s.rooms.values() }

// CountsByNode visits the nodes that have a record of the service's tasks, by ID.
func (s *Snapshot) CountsByNode(service uint64) iter.Seq2[uint64, NodeCounts] {
	return func(yield func(uint64, NodeCounts) bool) {
		for at, presence := range s.presence.from(key{a: service}) {
			if at.a != service || !yield(at.b, presence) {
				return
			}
		}
	}
}

// CountsOn counts a service's tasks on one node.
func (s *Snapshot) CountsOn(service, node uint64) NodeCounts {
	return s.presence.get(key{a: service, b: node})
}
