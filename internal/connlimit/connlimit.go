// Package connlimit bounds a server's connections, so that no class of caller can keep another out.
//
// A connection is anonymous until it has shown a credential, and then counts against the limit of its class. A new
// connection is never turned away. If there are too many anonymous ones, the host that has most loses its oldest.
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

// Class is a kind of caller.
type Class int32

const (
	// Anonymous is a caller that has shown no credential yet.
	Anonymous Class = iota
	// Admin is a client with an administrator's token.
	Admin
	// Viewer is a client with any other token.
	Viewer
	// Link is an agent or a follower.
	Link
	// Transfer is an agent or another server that sends or fetches files.
	Transfer
	// closed is the class of a connection that counts no more, and also the number of the other classes.
	closed
)

var classNames = [closed]string{
	Admin: "administrators", Viewer: "viewers", Link: "agents and servers", Transfer: "daemons that carry files",
}

// Limits says how many connections there may be of each class.
type Limits [closed]int

// DefaultLimits shares out the process's open files, and leaves a sixteenth of them for its storage.
func DefaultLimits() Limits {
	const most = 8192
	files := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // It fails only for a bad argument.
	n := int(min(files.Cur, 16*most))
	return Limits{Anonymous: min(n/4, most), Admin: n / 16, Viewer: n / 16, Link: n / 2, Transfer: n / 16}
}

// Listener is a listener whose connections are counted.
type Listener struct {
	net.Listener
	limits Limits

	mu     sync.Mutex
	counts [closed]int
	// hosts has the anonymous connections of each host, oldest first.
	hosts map[string]*list.List
}

// NewListener takes over a listener.
func NewListener(listener net.Listener, limits Limits) *Listener {
	return &Listener{Listener: listener, limits: limits, hosts: map[string]*list.List{}}
}

// Accept returns a *Conn.
func (l *Listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: socket, listener: l}
	c.host, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	if evicted := l.add(c); evicted != nil {
		_ = evicted.Conn.Close()
	}
	return c, nil
}

func (l *Listener) add(c *Conn) (evicted *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts[Anonymous] >= l.limits[Anonymous] {
		longest := l.hosts[c.host]
		for _, queue := range l.hosts {
			if longest == nil || queue.Len() > longest.Len() {
				longest = queue
			}
		}
		evicted = longest.Front().Value.(*Conn)
		l.setClass(evicted, closed)
	}
	if l.hosts[c.host] == nil {
		l.hosts[c.host] = list.New()
	}
	c.element = l.hosts[c.host].PushBack(c)
	l.counts[Anonymous]++
	return evicted
}

// setClass is called with the lock held.
func (l *Listener) setClass(c *Conn, to Class) {
	from := Class(c.class.Swap(int32(to)))
	if from == Anonymous {
		queue := l.hosts[c.host]
		queue.Remove(c.element)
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

// Conn is a connection that a Listener has accepted. A nil one is not counted, and is always admitted.
type Conn struct {
	net.Conn
	listener *Listener
	host     string
	element  *list.Element
	class    atomic.Int32
	observer atomic.Pointer[ReadObserver]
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

// NewContext is an HTTP server's ConnContext, with which FromContext finds a request's connection.
func NewContext(ctx context.Context, socket net.Conn) context.Context {
	return context.WithValue(ctx, contextKey{}, Of(socket))
}

// FromContext returns the Conn of a request's context, or nil.
func FromContext(ctx context.Context) *Conn {
	c, _ := ctx.Value(contextKey{}).(*Conn)
	return c
}

// Admit gives a connection that has shown a credential its class, unless it has one. Its error is retryable.
func (c *Conn) Admit(class Class) error {
	if c == nil || Class(c.class.Load()) != Anonymous {
		return nil
	}
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case Class(c.class.Load()) != Anonymous:
	case l.counts[class] >= l.limits[class]:
		return messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED,
			"the server has %d connections from %s, which is its limit: try again, or use another server",
			l.limits[class], classNames[class])
	default:
		l.setClass(c, class)
	}
	return nil
}

// ReadObserver is told when a connection waits for its caller.
type ReadObserver interface {
	// BeforeRead reports whether the observer wants to hear of this read and later ones.
	BeforeRead() bool
	// AfterRead follows a read that has brought something. It may block.
	AfterRead()
}

// ObserveReads sets the observer of the reads to come.
func (c *Conn) ObserveReads(observer ReadObserver) {
	if c != nil {
		c.observer.Store(&observer)
	}
}

func (c *Conn) Read(buffer []byte) (int, error) {
	observer := c.observer.Load()
	if observer == nil {
		return c.Conn.Read(buffer)
	}
	wanted := (*observer).BeforeRead()
	if !wanted {
		c.observer.Store(nil)
	}
	n, err := c.Conn.Read(buffer)
	if wanted && n > 0 {
		(*observer).AfterRead()
	}
	return n, err
}

// Close closes the connection, which then counts no more.
func (c *Conn) Close() error {
	c.listener.mu.Lock()
	c.listener.setClass(c, closed)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}
