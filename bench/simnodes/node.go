package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/actors/link/tlslink"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	joinTime = 2 * time.Minute
	// These timings are the same as a real agent's.
	dialTime     = 5 * time.Second
	beatsOfDoubt = 3
)

var dialBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: time.Second}

// dialling limits the handshakes that are under way. Real agents each have a processor of their own. Without the limit,
// these nodes would time out while they waited for each other.
var dialling = make(chan struct{}, 256)

type order int

const (
	silence order = iota + 1
	resume
	redial
)

// node is one simulated node. Only its own goroutine may touch its fields, except for the channels.
type node struct {
	hello   *plumbing.Hello
	member  *pki.Member
	servers []string
	totals  *counts
	orders  chan order
	wake    chan struct{}

	conn           link.Conn
	synced, silent bool
	tasks          map[uint64]task
	cpu, memory    int64
	// ending lists the tasks that end by themselves, soonest first.
	ending []ending
	outbox []*messages.TaskStatus
}

// task is an assigned task. The node keeps it until the server has stored its end.
type task struct {
	cpu, memory int64
	state       messages.TaskState
}

type ending struct {
	task *messages.TaskRef
	at   time.Time
}

func (n *node) live() {
	n.hello.Process = rand.Uint64()
	for failures := 0; ; failures++ {
		if n.session() {
			failures = 0
		}
		select {
		case given := <-n.orders:
			n.obey(given)
		case <-time.After(dialBackoff.Delay(failures/len(n.servers), rand.Uint64())):
		}
		for n.silent {
			n.obey(<-n.orders)
		}
	}
}

// obey carries out a command, and reports whether the link is to be dropped.
func (n *node) obey(given order) bool {
	if given == silence {
		for id := range n.tasks {
			n.forget(id)
		}
	}
	n.silent = given == silence || n.silent && given != resume
	return given != resume
}

// session runs one link until it ends, and reports whether the node had received its assignments by then.
func (n *node) session() bool {
	dialling <- struct{}{}
	ctx, cancel := context.WithTimeout(context.Background(), dialTime)
	conn, err := tlslink.Dialer{Member: n.member}.Dial(ctx, n.servers[0])
	cancel()
	<-dialling
	// The server that fails comes last in the next round.
	n.servers = append(n.servers[1:], n.servers[0])
	if err != nil {
		return false
	}
	n.totals.links.Add(1)
	n.conn, n.synced, n.outbox = conn, false, nil
	defer conn.Close()
	conn.Notify(func() {
		select {
		case n.wake <- struct{}{}:
		default:
		}
	})
	n.send(&plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Hello{Hello: n.hello}})
	n.converse()
	if n.synced {
		n.totals.connected.Add(-1)
	}
	return n.synced
}

func (n *node) converse() {
	beat, due, unanswered := time.NewTicker(dialTime), time.NewTimer(0), 0
	defer beat.Stop()
	for {
		select {
		case given := <-n.orders:
			if n.obey(given) {
				return
			}
		case <-beat.C:
			unanswered++
			if unanswered > beatsOfDoubt || !n.synced {
				return
			}
			n.send(&plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Heartbeat{Heartbeat: &plumbing.Heartbeat{}}})
		case now := <-due.C:
			for ; len(n.ending) > 0 && !n.ending[0].at.After(now); n.ending = n.ending[1:] {
				n.end(n.ending[0].task, messages.TaskState_TASK_STATE_SUCCEEDED)
			}
		case <-n.wake:
			frames, closed := n.conn.Receive()
			for _, data := range frames {
				frame, err := decode(data)
				if err != nil {
					return
				}
				unanswered = 0
				n.handle(frame, beat)
			}
			if closed != nil {
				return
			}
		}
		if len(n.outbox) > 0 && n.synced {
			n.send(&plumbing.AgentFrame{
				Kind: &plumbing.AgentFrame_Statuses{Statuses: &plumbing.Statuses{Statuses: n.outbox}},
			})
			n.outbox = nil
		}
		if len(n.ending) > 0 {
			due.Reset(time.Until(n.ending[0].at))
		}
	}
}

func (n *node) send(frame *plumbing.AgentFrame) {
	if data, err := proto.Marshal(frame); err == nil {
		n.conn.Send(data)
	}
}

func (n *node) handle(frame *plumbing.ServerFrame, beat *time.Ticker) {
	switch kind := frame.Kind.(type) {
	case *plumbing.ServerFrame_Welcome:
		beat.Reset(time.Duration(kind.Welcome.HeartbeatNanos))
	case *plumbing.ServerFrame_Directory:
		if at := slices.Index(kind.Directory.Servers, kind.Directory.Leader); at >= 0 && !n.synced {
			n.servers = slices.Concat(kind.Directory.Servers[at:], kind.Directory.Servers[:at])
		}
	case *plumbing.ServerFrame_Assignments:
		n.converge(kind.Assignments)
	}
}
