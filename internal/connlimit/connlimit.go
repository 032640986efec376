// Package connlimit bounds a server's connections, so that no kind of caller can keep another out.
//
// A connection waits in the lobby until it has shown a credential, and then takes a seat of its kind.
// The lobby turns no newcomer away: when it is full, the host with the most there loses its oldest.
package connlimit

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/troupe/troupe/messages"
)

// Seat is a kind of caller.
type Seat int32

const (
	waiting Seat = iota
	// Admin is a client with an administrator's token.
	Admin
	// Viewer is a client with any other.
	Viewer
	// Link is an agent or a follower.
	Link
	closed
)

var occupants = [closed]string{Admin: "administrators", Viewer: "viewers", Link: "agents and servers"}

// Limits says how many connections there may be of each kind.
type Limits struct{ Waiting, Admins, Viewers, Links int }

// DefaultLimits shares out the process's open files, and leaves an eighth of them for its storage.
func DefaultLimits() Limits {
	const most = 8192
	files := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // It fails only for a bad argument.
	n := int(min(files.Cur, 16*most))
	return Limits{Waiting: min(n/4, most), Admins: n / 16, Viewers: n / 16, Links: n / 2}
}

// Lobby is a listener whose connections are counted.
type Lobby struct {
	net.Listener
	limits [closed]int

	mu     sync.Mutex
	counts [closed]int
	// hosts has the connections that wait, oldest first.
	hosts map[string]*list.List
}

// New takes over a listener.
func New(listener net.Listener, limits Limits) *Lobby {
	return &Lobby{
		Listener: listener, hosts: map[string]*list.List{},
		limits: [closed]int{waiting: limits.Waiting, Admin: limits.Admins, Viewer: limits.Viewers, Link: limits.Links},
	}
}

// Accept returns a *Conn.
func (l *Lobby) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: socket, lobby: l}
	c.host, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	if evicted := l.enter(c); evicted != nil {
		_ = evicted.Conn.Close()
	}
	return c, nil
}

func (l *Lobby) enter(c *Conn) (evicted *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts[waiting] >= l.limits[waiting] {
		most := l.hosts[c.host]
		for _, queue := range l.hosts {
			if most == nil || queue.Len() > most.Len() {
				most = queue
			}
		}
		evicted = most.Front().Value.(*Conn)
		l.move(evicted, closed)
	}
	if l.hosts[c.host] == nil {
		l.hosts[c.host] = list.New()
	}
	c.place = l.hosts[c.host].PushBack(c)
	l.counts[waiting]++
	return evicted
}

// move is called with the lock held.
func (l *Lobby) move(c *Conn, to Seat) {
	from := Seat(c.seat.Swap(int32(to)))
	if from == waiting {
		queue := l.hosts[c.host]
		queue.Remove(c.place)
		if queue.Len() == 0 {
			delete(l.hosts, c.host)
		}
	}
	if from != closed {
		l.counts[from]--
	}
	if to != closed {
		l.counts[to]++
	}
}

// Conn is a connection that a lobby has accepted. A nil one is not counted, and always has a seat.
type Conn struct {
	net.Conn
	lobby   *Lobby
	host    string
	place   *list.Element
	seat    atomic.Int32
	watcher atomic.Pointer[Watcher]
}

// Of returns the Conn beneath a socket, or nil.
func Of(socket net.Conn) *Conn {
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	c, _ := socket.(*Conn)
	return c
}

type contextKey struct{}

// Context is an HTTP server's ConnContext, after which From finds a request's connection.
func Context(ctx context.Context, socket net.Conn) context.Context {
	return context.WithValue(ctx, contextKey{}, Of(socket))
}

// From returns the Conn of a request's context, or nil.
func From(ctx context.Context) *Conn {
	c, _ := ctx.Value(contextKey{}).(*Conn)
	return c
}

// Take gives a connection that has shown a credential its seat, unless it has one. Its error is retryable.
func (c *Conn) Take(seat Seat) error {
	if c == nil || Seat(c.seat.Load()) != waiting {
		return nil
	}
	l := c.lobby
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case Seat(c.seat.Load()) != waiting:
	case l.counts[seat] >= l.limits[seat]:
		return messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED,
			"the server has %d connections from %s, which is its limit: try again, or use another server", l.limits[seat], occupants[seat])
	default:
		l.move(c, seat)
	}
	return nil
}

// Watcher is told when a connection waits for its caller.
type Watcher interface {
	// Waiting comes before a read, and reports whether the watcher is still wanted.
	Waiting() bool
	// Heard comes after one that has brought something. It may block.
	Heard()
}

// Watch sets the watcher of the reads to come.
func (c *Conn) Watch(watcher Watcher) {
	if c != nil {
		c.watcher.Store(&watcher)
	}
}

func (c *Conn) Read(buffer []byte) (int, error) {
	watcher := c.watcher.Load()
	if watcher != nil && !(*watcher).Waiting() {
		c.watcher.Store(nil)
		watcher = nil
	}
	n, err := c.Conn.Read(buffer)
	if watcher != nil && n > 0 {
		(*watcher).Heard()
	}
	return n, err
}

// Close frees the connection's place.
func (c *Conn) Close() error {
	c.lobby.mu.Lock()
	c.lobby.move(c, closed)
	c.lobby.mu.Unlock()
	return c.Conn.Close()
}
