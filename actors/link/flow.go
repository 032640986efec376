package link

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	// flowProtocol is the first version of the link protocol that has FramePart and BytesRead.
	flowProtocol = 2
	// partBytes is the size of the parts of a large frame. A reader also confirms each time that it has read so much.
	partBytes = 256 << 10
	// windowBytes is how much may be sent and not yet confirmed. A heartbeat waits behind no more than that.
	windowBytes = 4 << 20
	// A bulk link has no heartbeats to keep waiting. Its window is wider, and its answers go whole, to save copies.
	bulkWindowBytes, bulkPartBytes = 16 << 20, 2 << 20
	// stallTime is how long frames may wait while the other end confirms nothing.
	stallTime = 30 * time.Second
)

// flow carries frames of any size between an agent and the leader, over a Conn whose queue is bounded.
//
// Each end counts the bytes that it reads, and tells the other. A sender that is a window ahead of that keeps its
// frames in a backlog, and sends a large one in parts. Until both ends have agreed on a protocol that has this,
// every frame goes to the Conn whole and at once.
type flow struct {
	conn Conn
	// node is the agent's, at the leader's end.
	node uint64
	// leader is set at the leader's end, which has many links and so bounds what each can make it hold.
	leader bool
	// onRead, if set, is called for everything that arrives, even a part.
	onRead func()
	// paced is set once both ends have agreed on flowProtocol or a later one.
	paced bool
	// bulk is set for a bulk link.
	bulk bool

	sent, confirmed int64
	// backlog has the frames that wait, and offset is how much of the first has gone.
	backlog [][]byte
	offset  int
	// queued is their size, and largest that of the largest since the backlog was last empty.
	queued, largest int
	stall           *kit.Pending
	closed          bool

	// read counts the bytes that have arrived, and reported those that the other end has been told of.
	read, reported int64
	// partial is the frame whose parts are arriving.
	partial []byte
}

// agree records the protocol that both ends speak from here on.
func (f *flow) agree(protocol uint32) { f.paced = protocol >= flowProtocol }

func (f *flow) close() {
	f.stall.Cancel()
	f.backlog, f.closed = nil, true
	f.conn.Close()
}

// abandon ends a link that cannot carry what it was given. The agent dials again, and all is sent afresh.
func (f *flow) abandon(c *kit.Context, reason string) {
	log := c.Log()
	if f.leader {
		log = log.With("node", f.node)
	}
	log.Warn("dropped a link, because a frame could not be sent", "reason", reason)
	f.close()
}

func (f *flow) encode(c *kit.Context, frame proto.Message) (data []byte, ok bool) {
	if f.closed {
		return nil, false
	}
	data, err := proto.Marshal(frame)
	if err != nil {
		c.Log().Error("cannot encode a frame", "error", err)
		f.close()
	}
	return data, err == nil
}

func (f *flow) write(data []byte) {
	f.sent += int64(len(data))
	f.conn.Send(data)
}

// sendFirst sends a small frame ahead of the backlog.
func (f *flow) sendFirst(c *kit.Context, frame proto.Message) {
	if data, ok := f.encode(c, frame); ok {
		f.write(data)
	}
}

// send sends a frame after those that were given to it before.
func (f *flow) send(c *kit.Context, frame proto.Message) {
	data, ok := f.encode(c, frame)
	switch {
	case !ok:
	case !f.paced && len(data) > maxQueuedBytes:
		const tooLarge = "it has %d bytes, and the other end takes at most %d: upgrade it"
		f.abandon(c, fmt.Sprintf(tooLarge, len(data), maxQueuedBytes))
	case !f.paced, len(f.backlog) == 0 && len(data) <= f.partSize() && f.hasRoom():
		f.write(data)
	default:
		f.backlog = append(f.backlog, data)
		f.queued += len(data)
		f.largest = max(f.largest, len(data))
		// Two frames may have any size, so the routes and assignments that open a link always get through.
		if f.leader && f.queued-2*f.largest > maxQueuedBytes {
			f.abandon(c, "the agent reads more slowly than its frames come")
			return
		}
		f.drain(c)
	}
}

func (f *flow) hasRoom() bool {
	if f.bulk {
		return f.sent-f.confirmed < bulkWindowBytes
	}
	return f.sent-f.confirmed < windowBytes
}

func (f *flow) partSize() int {
	if f.bulk {
		return bulkPartBytes
	}
	return partBytes
}

// drain sends as much of the backlog as the window has room for.
func (f *flow) drain(c *kit.Context) {
	for len(f.backlog) > 0 && f.hasRoom() {
		frame := f.backlog[0]
		end := min(f.offset+f.partSize(), len(frame))
		if len(frame) <= f.partSize() {
			f.write(frame)
		} else {
			f.sendFirst(c, f.wrapped(&plumbing.FramePart{Data: frame[f.offset:end], Last: end == len(frame)}))
		}
		f.offset = end
		if end == len(frame) {
			f.backlog[0] = nil
			f.backlog = f.backlog[1:]
			f.queued -= len(frame)
			f.offset = 0
		}
	}
	if len(f.backlog) == 0 {
		f.largest = 0
	} else if !f.stall.Waiting() {
		f.stall = c.After(stallTime, func() { f.abandon(c, "the other end has stopped reading") })
	}
}

// wrapped returns a message as a frame of this end's kind.
func (f *flow) wrapped(message proto.Message) proto.Message {
	var frame proto.Message = &plumbing.AgentFrame{}
	if f.leader {
		frame = &plumbing.ServerFrame{}
	}
	plumbing.SetKind(frame, message)
	return frame
}

// flowFrame is a frame of either end.
type flowFrame[F any] interface {
	*F
	proto.Message
	GetPart() *plumbing.FramePart
	GetRead() *plumbing.BytesRead
}

// receive is listen for a flow. Handle is given only whole frames, and none that the flow itself uses.
func receive[F any, P flowFrame[F]](c *kit.Context, f *flow, wanted func() bool, handle func(P), closed func(error)) {
	listen(c, f.conn, wanted, func(frame P, size int) error {
		f.noteRead(c, size)
		if read := frame.GetRead(); read != nil {
			f.noteConfirmed(c, read.Total)
			return nil
		}
		if part := frame.GetPart(); part != nil {
			whole, err := f.assemble(part)
			if err != nil || !part.Last {
				return err
			}
			if err := proto.Unmarshal(whole, frame); err != nil {
				return err
			}
		}
		handle(frame)
		return nil
	}, closed)
}

func (f *flow) noteRead(c *kit.Context, size int) {
	if f.onRead != nil {
		f.onRead()
	}
	f.read += int64(size)
	if f.paced && f.read-f.reported >= partBytes {
		f.reported = f.read
		f.sendFirst(c, f.wrapped(&plumbing.BytesRead{Total: f.read}))
	}
}

func (f *flow) noteConfirmed(c *kit.Context, total int64) {
	total = min(total, f.sent)
	if total > f.confirmed {
		f.confirmed = total
		f.stall.Cancel()
		f.drain(c)
	}
}

// assemble adds a part, and returns the frame if it was the last.
func (f *flow) assemble(part *plumbing.FramePart) ([]byte, error) {
	switch {
	case !f.paced:
		return nil, errors.New("it is a part, and the link has agreed on no protocol that has those")
	case f.leader && len(f.partial)+len(part.Data) > maxQueuedBytes:
		// An agent cuts whatever grows with its work into frames of a bounded size.
		return nil, errOverflow
	}
	f.partial = append(f.partial, part.Data...)
	if !part.Last {
		return nil, nil
	}
	whole := f.partial
	f.partial = nil
	return whole, nil
}
