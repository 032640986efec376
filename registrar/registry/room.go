package registry

import (
	"iter"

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

// Room is a node and what its live tasks hold.
type Room struct {
	// Node is nil if there is no such node.
	Node *messages.Provider
	// Present is set while its agent answers, and Ready if it is not draining either.
	Present, Ready bool
	Total, Used    Amount
	Tasks          int64
}

// Free is what no live task holds.
func (r Room) Free() Amount { return r.Total.Minus(r.Used) }

// Fits reports whether the node would take a task.
func (r Room) Fits(need Amount) bool { return r.Ready && r.Free().Covers(need) }

// Presence counts a service's tasks on one node.
type Presence struct {
	// Records includes the tasks that have ended.
	Live, Records int64
}

// Room returns a node's room.
func (s *Snapshot) Room(node uint64) Room { return s.rooms.get(key{a: node}) }

// Nodes returns how many nodes there are.
func (s *Snapshot) Nodes() int { return s.rooms.len() }

// Rooms visits the room of every node, by ID.
func (s *Snapshot) Rooms() iter.Seq[Room] { return s.rooms.values() }

// Presence visits the nodes that have a record of the service's tasks, by ID.
func (s *Snapshot) Presence(service uint64) iter.Seq2[uint64, Presence] {
	return func(yield func(uint64, Presence) bool) {
		for at, presence := range s.presence.from(key{a: service}) {
			if at.a != service || !yield(at.b, presence) {
				return
			}
		}
	}
}
