package sim

import (
	"slices"
	"time"
)

// Conn is one end of a stream of frames. It has the methods of link.Conn.
type Conn interface {
	Send(frame []byte)
	Notify(ready func())
	Receive() ([][]byte, error)
	Close()
}

// Network carries streams between machines as TCP does. Frames arrive in order, and during a partition they are
// delayed and not lost.
type Network[Machine comparable] struct {
	World *World
	// Pipe returns the two ends of a stream without delay, as link.Pipe does.
	Pipe    func() (Conn, Conn)
	Latency func(from, to Machine) time.Duration
	// OnSend, if set, sees each frame.
	OnSend func(to Machine, frame []byte)

	// blocked counts the partitions from one machine to another.
	blocked map[[2]Machine]int
	// waiting holds the frames and dials that a partition has blocked.
	waiting []func()
}

// Block adds to the number of partitions that block the way from one machine to another, or takes from it.
func (n *Network[Machine]) Block(from, to Machine, by int) {
	if n.blocked == nil {
		n.blocked = map[[2]Machine]int{}
	}
	way := [2]Machine{from, to}
	// A Heal may have ended it already.
	n.blocked[way] = max(n.blocked[way]+by, 0)
	n.RetryBlocked()
}

// Heal ends every partition.
func (n *Network[Machine]) Heal() {
	clear(n.blocked)
	n.RetryBlocked()
}

// RetryBlocked retries every blocked frame and dial.
func (n *Network[Machine]) RetryBlocked() {
	waiting := n.waiting
	n.waiting = nil
	for _, retry := range waiting {
		retry()
	}
}

func (n *Network[Machine]) open(from, to Machine) bool { return n.blocked[[2]Machine{from, to}] == 0 }

// Connected reports whether both ways between two machines are open.
func (n *Network[Machine]) Connected(a, b Machine) bool { return n.open(a, b) && n.open(b, a) }

// Handshake suspends a coroutine until both ways are open and the other machine is awake. It returns false if the
// dialer has given up by then. After a machine wakes, call RetryBlocked.
func (n *Network[Machine]) Handshake(from, to Machine, awake, gaveUp func() bool) bool {
	for n.World.Sleep(n.Latency(from, to)) && !gaveUp() {
		if n.Connected(from, to) && awake() {
			return true
		}
		n.World.Await(func(wake func()) { n.waiting = append(n.waiting, wake) })
	}
	return false
}

// Sockets are the streams of one process.
type Sockets[Machine comparable] struct {
	Machine Machine
	// Ends may include some that are closed.
	Ends []*End[Machine]
}

// Sever breaks every stream and loses the frames in flight. Unless tell is set, the other ends notice only the silence.
func (s *Sockets[Machine]) Sever(tell bool) {
	for _, e := range s.Ends {
		if e.closed {
			continue
		}
		e.outbound = nil
		if tell {
			e.put(nil)
		}
		e.closed = true
		e.arrivals.Close()
	}
}

// Connect makes a stream between two processes.
func (n *Network[Machine]) Connect(from, to *Sockets[Machine]) (near, far *End[Machine]) {
	near, far = n.newEnd(from), n.newEnd(to)
	near.other, far.other = far, near
	return near, far
}

// End is one end of a stream. Arriving frames go through a pipe, which supplies the reading half of the Conn.
type End[Machine comparable] struct {
	Conn
	arrivals Conn
	network  *Network[Machine]
	machine  Machine
	other    *End[Machine]
	// outbound has the frames on their way. A nil one closes the stream.
	outbound [][]byte
	closed   bool
}

func (n *Network[Machine]) newEnd(owner *Sockets[Machine]) *End[Machine] {
	e := &End[Machine]{network: n, machine: owner.Machine}
	e.Conn, e.arrivals = n.Pipe()
	owner.Ends = append(slices.DeleteFunc(owner.Ends, (*End[Machine]).Closed), e)
	return e
}

// Send implements [Conn].
func (e *End[Machine]) Send(frame []byte) {
	if frame == nil {
		frame = []byte{}
	}
	if e.network.OnSend != nil {
		e.network.OnSend(e.other.machine, frame)
	}
	e.put(frame)
}

// Close implements [Conn].
func (e *End[Machine]) Close() {
	e.put(nil)
	e.closed = true
	e.arrivals.Close()
}

// Closed reports whether this end was closed or severed.
func (e *End[Machine]) Closed() bool { return e.closed }

func (e *End[Machine]) put(frame []byte) {
	if e.closed {
		return
	}
	e.outbound = append(e.outbound, frame)
	if len(e.outbound) == 1 {
		e.launch()
	}
}

func (e *End[Machine]) launch() {
	n, from, to := e.network, e.machine, e.other.machine
	n.World.AfterFunc(n.Latency(from, to), func() {
		if !n.open(from, to) {
			n.waiting = append(n.waiting, e.launch)
			return
		}
		frames := e.outbound
		e.outbound = nil
		for _, frame := range frames {
			if frame == nil {
				e.other.arrivals.Close()
			} else {
				e.other.arrivals.Send(frame)
			}
		}
	})
}
