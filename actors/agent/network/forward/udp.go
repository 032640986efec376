package forward

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	// flowIdle is the silence, both ways, after which a client's next datagram may go to another task.
	flowIdle = 30 * time.Second
	// maxFlows is for each socket. One more ends a flow that has been idle for longer than most.
	maxFlows = 1024
	// A socket's flows queue so many datagrams each, and so many bytes in all. More are dropped.
	queuedPerFlow = 64
	queuedBytes   = 8 << 20
)

// flows is the clients of one published UDP socket. Each stays with one task for as long as it can.
type flows struct {
	*Forwarder
	conn  *net.UDPConn
	port  socket
	limit *connLimit
	next  *roundRobin

	mutex    sync.Mutex
	byClient map[netip.AddrPort]*flow
	queued   atomic.Int64
}

type flow struct {
	// session says where replies go, and from which address.
	session *dns.SessionUDP
	queue   chan []byte
	end     context.CancelFunc
	// active is when a datagram last passed, in nanoseconds since 1970.
	active atomic.Int64
}

func (f *Forwarder) forwardUDP(conn *net.UDPConn, b binding, limit *connLimit) {
	// A socket that has every address must reply from the one that was called. One of the two applies.
	_ = ipv4.NewPacketConn(conn).SetControlMessage(ipv4.FlagDst, true)
	_ = ipv6.NewPacketConn(conn).SetControlMessage(ipv6.FlagDst, true)
	ctx, end := context.WithCancel(f.ctx)
	defer end()
	all := &flows{Forwarder: f, conn: conn, port: b.socket, limit: limit, next: newRoundRobin()}
	all.byClient = make(map[netip.AddrPort]*flow)
	buffer := make([]byte, 1<<16)
	for {
		n, session, err := dns.ReadFromSessionUDP(conn, buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil && b.from.has(session.RemoteAddr()) {
			all.receive(ctx, session, buffer[:n])
		}
	}
}

func (s *flows) receive(ctx context.Context, session *dns.SessionUDP, datagram []byte) {
	client := session.RemoteAddr().(*net.UDPAddr).AddrPort()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	one := s.byClient[client]
	if one == nil {
		if len(s.byClient) >= maxFlows {
			s.evict()
		}
		if ok := s.limit.acquire(); !ok {
			s.evict()
			return
		}
		ctx, end := context.WithCancel(ctx)
		one = &flow{session: session, queue: make(chan []byte, queuedPerFlow), end: end}
		s.byClient[client] = one
		s.workers.Go(func() {
			s.forwardRequests(ctx, one)
			s.remove(client, one)
		})
	}
	one.active.Store(time.Now().UnixNano())
	if len(one.queue) < cap(one.queue) && s.queued.Load() < queuedBytes {
		s.queued.Add(int64(len(datagram)))
		one.queue <- bytes.Clone(datagram)
	}
}

// evict ends the idlest of a few flows.
func (s *flows) evict() {
	var idlest *flow
	var at netip.AddrPort
	sample := 16
	for client, one := range s.byClient {
		if idlest == nil || one.active.Load() < idlest.active.Load() {
			idlest, at = one, client
		}
		sample--
		if sample == 0 {
			break
		}
	}
	if idlest != nil {
		idlest.end()
		delete(s.byClient, at)
	}
}

func (s *flows) remove(client netip.AddrPort, one *flow) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.byClient[client] == one {
		delete(s.byClient, client)
	}
	for len(one.queue) > 0 {
		s.queued.Add(-int64(len(<-one.queue)))
	}
	one.end()
	s.limit.release()
}

// forwardRequests sends a flow's datagrams on, and finds another task whenever its own has gone.
func (s *flows) forwardRequests(ctx context.Context, one *flow) {
	var task *taskConn
	idle := time.NewTimer(flowIdle)
	defer idle.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-idle.C:
			left := flowIdle - time.Since(time.Unix(0, one.active.Load()))
			if left <= 0 {
				return
			}
			idle.Reset(left)
		case datagram := <-one.queue:
			s.queued.Add(-int64(len(datagram)))
			if task != nil && !task.closed.Load() && s.stillRouted(task) {
				if err := task.send(datagram); err == nil {
					continue
				}
			}
			if task != nil {
				_ = task.SetReadDeadline(time.Now().Add(replyTime))
			}
			var err error
			if task, err = s.connect(s.port, s.next); err != nil {
				return
			}
			replies := task
			s.workers.Go(func() { s.forwardReplies(ctx, one, replies) })
			_ = task.send(datagram)
		}
	}
}

// forwardReplies sends a task's datagrams to the client until their connection ends, and then closes it.
func (s *flows) forwardReplies(ctx context.Context, one *flow, task *taskConn) {
	defer task.Close()
	defer context.AfterFunc(ctx, func() { reset(task.Conn) })()
	task.receive(func(datagram []byte) {
		one.active.Store(time.Now().UnixNano())
		_, _ = dns.WriteToSessionUDP(s.conn, datagram, one.session)
	})
}

// stillRouted reports whether a connection's task is still an endpoint of the port.
func (s *flows) stillRouted(task *taskConn) bool {
	to, published := s.table.Load().ports[s.port]
	if task.ready != nil {
		b := s.backends.findReady(task.id)
		return published && task.ready.Err() == nil && b != nil && b.service == to.Service
	}
	return published && to.HasEndpoint(task.id)
}

// joinDatagrams carries datagrams both ways until either connection ends, and closes both.
func joinDatagrams(a, b *taskConn) {
	var both sync.WaitGroup
	for _, ends := range [][2]*taskConn{{a, b}, {b, a}} {
		both.Go(func() {
			ends[0].receive(func(datagram []byte) {
				if err := ends[1].send(datagram); err != nil {
					ends[1].Close()
				}
			})
			ends[1].Close()
		})
	}
	both.Wait()
}

// send sends one datagram. A stream that takes none for dialTimeout is as good as broken.
func (c *taskConn) send(datagram []byte) error {
	if _, direct := c.Conn.(*net.UDPConn); !direct {
		framed := binary.BigEndian.AppendUint16(make([]byte, 0, 2+len(datagram)), uint16(len(datagram)))
		datagram = append(framed, datagram...)
		_ = c.SetWriteDeadline(time.Now().Add(dialTimeout))
	}
	_, err := c.Write(datagram)
	return err
}

// receive hands over each datagram until the connection ends. It holds no buffer while it waits.
func (c *taskConn) receive(take func([]byte)) {
	if direct, ok := c.Conn.(*net.UDPConn); ok {
		receiveDirect(direct, take)
		return
	}
	for length := make([]byte, 2); ; {
		if _, err := io.ReadFull(c, length); err != nil {
			return
		}
		buffer := buffers.Get().(*[64 << 10]byte)
		datagram := buffer[:binary.BigEndian.Uint16(length)]
		if _, err := io.ReadFull(c, datagram); err != nil {
			return
		}
		take(datagram)
		buffers.Put(buffer)
	}
}

func receiveDirect(conn *net.UDPConn, take func([]byte)) {
	raw, err := conn.SyscallConn()
	for err == nil {
		var buffer *[64 << 10]byte
		var n int
		var failed error
		err = raw.Read(func(fd uintptr) (done bool) {
			buffer = buffers.Get().(*[64 << 10]byte)
			n, failed = syscall.Read(int(fd), buffer[:])
			if errors.Is(failed, syscall.EAGAIN) {
				buffers.Put(buffer)
				return false
			}
			return true
		})
		if err != nil || failed != nil {
			return
		}
		take(buffer[:n])
		buffers.Put(buffer)
	}
}
