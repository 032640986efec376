package courier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/named/callwire"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	dialTimeout = 3 * time.Second
	// A frame is sent once it has frameBytes.
	frameBytes = 64 << 10
	// A node that owes answers is pinged at each pingInterval, and left once it has ignored maxPings.
	pingInterval, maxPings = time.Second, 5
)

var (
	dialBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: time.Second}
	errSilent   = errors.New("it does not answer")
)

type peerKey struct {
	node    uint64
	address string
}

// peer is a node that has actors.
type peer struct {
	peerKey
	// conn is nil while there is none. dialling is then the dial that is under way, or the pause after a failure.
	conn     named.Conn
	dialling *kit.Pending
	failures int
	problem  string

	// frame is the next CallFrame, encoded. sentBytes counts the calls that await an answer.
	frame     []byte
	sentBytes int
	decoder   callwire.Decoder
	// read counts the bytes that have come on the connection, and reported those that the node has been told of.
	read, reported int64
	// blocked has the lanes that wait for the connection, or for room on it.
	blocked []*lane

	// silent counts the pings since the node last sent anything.
	silent int
	check  *kit.Pending
}

func (r *courier) peerAt(route *plumbing.ActorRoute) *peer {
	key := peerKey{route.Node, route.Address}
	p := r.peers[key]
	if p == nil {
		p = &peer{peerKey: key}
		r.peers[key] = p
	}
	if p.conn == nil && !p.dialling.Waiting() {
		r.dial(p)
	}
	return p
}

// hasRoom reports whether a lane may send a call now. If not, it is pumped when that may have changed.
func (r *courier) hasRoom(l *lane) bool {
	p := l.peer
	if p.conn != nil && p.sentBytes < named.WindowBytes {
		return true
	}
	if l.blockedOn != p {
		l.blockedOn = p
		p.blocked = append(p.blocked, l)
	}
	return false
}

// unblock pumps the lanes that wait for a peer, which may be nil, if that has room.
func (r *courier) unblock(p *peer) {
	if p != nil && p.conn != nil && p.sentBytes < named.WindowBytes {
		r.pumpBlocked(p)
	}
}

func (r *courier) pumpBlocked(p *peer) {
	blocked := p.blocked
	p.blocked = nil
	for _, l := range blocked {
		if l.blockedOn == p {
			l.blockedOn = nil
			r.pump(l)
		}
	}
}

func (r *courier) dial(p *peer) {
	dialer, key := r.dialer, p.peerKey
	work := func(ctx context.Context) (named.Conn, error) {
		conn, err := dialer.DialNode(ctx, key.node, key.address)
		if err == nil && ctx.Err() != nil {
			conn.Close()
			return nil, ctx.Err()
		}
		return conn, err
	}
	p.dialling = kit.Go(r.c, "dial node", dialTimeout, work, func(conn named.Conn, err error) {
		if err != nil {
			r.dialLater(p, err)
			return
		}
		r.connected(p, conn)
		r.flush()
	})
}

func (r *courier) dialLater(p *peer, cause error) {
	p.problem = cause.Error()
	p.dialling = r.c.After(dialBackoff.Delay(p.failures, r.c.Random()), func() {
		r.pumpBlocked(p)
		if !p.dialling.Waiting() {
			delete(r.peers, p.peerKey)
		}
		r.flush()
	})
	p.failures++
}

func (r *courier) connected(p *peer, conn named.Conn) {
	p.conn = conn
	p.silent, p.read, p.reported = 0, 0, 0
	r.lastConnection++
	p.sendFrame(&plumbing.CallFrame{Hello: &plumbing.CallHello{Courier: r.id, Connection: r.lastConnection}})
	receive := func() {
		if p.conn == conn {
			r.receive(p)
			r.flush()
		}
	}
	conn.Notify(func() { r.c.Post("answers", receive) })
	r.pumpBlocked(p)
}

func (r *courier) receive(p *peer) {
	frames, closed := p.conn.Receive()
	for _, data := range frames {
		frame, err := p.decoder.Answers(data)
		if err != nil {
			closed = fmt.Errorf("it sent a frame that cannot be read: %w", err)
			break
		}
		p.silent, p.failures = 0, 0
		p.read += int64(len(data))
		for _, answer := range frame.Answers {
			r.answered(p, answer)
		}
	}
	if closed != nil {
		r.disconnect(p, closed)
	} else if p.read-p.reported >= named.WindowBytes/4 {
		p.reported = p.read
		p.sendFrame(&plumbing.CallFrame{ReadBytes: p.read})
	}
}

func (r *courier) disconnect(p *peer, cause error) {
	p.conn.Close()
	p.conn = nil
	p.check.Cancel()
	p.frame = nil
	r.dialLater(p, cause)
	for _, open := range r.deadlines.calls {
		if open.sent && open.lane.peer == p {
			r.rewind(open.lane)
			r.pump(open.lane)
		}
	}
}

func (r *courier) addToFrame(p *peer, size int, call *plumbing.Call) {
	if len(p.frame) == 0 {
		r.unflushed = append(r.unflushed, p)
	}
	p.frame = callwire.AppendCall(p.frame, call)
	p.sentBytes += size
	if len(p.frame) >= frameBytes {
		r.flushPeer(p)
	}
}

// flush is the last step of whatever the actor handles, so one frame has all the calls that came together.
func (r *courier) flush() {
	for _, p := range r.unflushed {
		r.flushPeer(p)
	}
	r.unflushed = r.unflushed[:0]
}

func (r *courier) flushPeer(p *peer) {
	if len(p.frame) == 0 {
		return
	}
	p.conn.Send(callwire.Take(&p.frame))
	if !p.check.Waiting() {
		r.checkLater(p)
	}
}

func (p *peer) sendFrame(frame *plumbing.CallFrame) {
	data, _ := proto.Marshal(frame) // it has no calls, so no text that could be invalid
	p.conn.Send(data)
}

// checkLater counts checks and not time, so that a pause of this process is not taken for the other's silence.
func (r *courier) checkLater(p *peer) {
	p.check = r.c.After(pingInterval, func() {
		if p.silent == 0 && p.sentBytes == 0 {
			return
		}
		if p.silent == maxPings {
			r.disconnect(p, errSilent)
			r.flush()
			return
		}
		p.sendFrame(&plumbing.CallFrame{Ping: true})
		p.silent++
		r.checkLater(p)
	})
}

func (r *courier) closePeers() {
	byKey := func(a, b *peer) int { return cmp.Or(cmp.Compare(a.node, b.node), cmp.Compare(a.address, b.address)) }
	for _, p := range slices.SortedFunc(maps.Values(r.peers), byKey) {
		if p.conn != nil {
			p.conn.Close()
		}
	}
}
