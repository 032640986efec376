package tlslink

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/actors/link"
)

const (
	headerBytes   = 4
	maxFrameBytes = 64 << 20
	// bufferBytes is what one TLS record holds.
	bufferBytes = 16 << 10
	// writeTimeout is how long the other end may take over each bufferful.
	writeTimeout = 10 * time.Second
	// flushTimeout is how long a link that has ended is given to deliver what was sent.
	flushTimeout = time.Second
)

// conn is one end of a link.Pipe, whose far end is copied to and from a socket. The pipe supplies the bounded queues,
// and is why no method blocks.
type conn struct {
	link.Conn
	far    link.Conn
	socket *tls.Conn
	// maxFrame is the largest frame that it takes from the other end.
	maxFrame uint32
	// broken is why the socket ended the link, if it did.
	broken atomic.Pointer[error]
	ending sync.Once
	// answered, if set, is called when there is first something to write, or the link has ended without.
	answered func()
}

func newConn(socket *tls.Conn, maxFrame uint32) *conn {
	near, far := link.Pipe()
	return &conn{Conn: near, far: far, socket: socket, maxFrame: maxFrame}
}

func (c *conn) Receive() ([][]byte, error) {
	frames, err := c.Conn.Receive()
	if broken := c.broken.Load(); err != nil && broken != nil {
		err = *broken
	}
	return frames, err
}

func (c *conn) Close() { c.end(nil) }

// end closes the pipe, and soon the socket, whatever the other end does.
func (c *conn) end(broken error) {
	c.ending.Do(func() {
		if broken != nil {
			c.broken.Store(&broken)
		}
		time.AfterFunc(flushTimeout, c.hangUp)
	})
	c.far.Close()
}

// hangUp closes the socket beneath TLS, whose own Close may wait to write.
func (c *conn) hangUp() { _ = c.socket.NetConn().Close() }

// run pumps frames until the link has ended. It reads to the last: a socket that is closed with data
// unread is reset, and the other end may then lose what was flushed.
func (c *conn) run() {
	var writer sync.WaitGroup
	writer.Go(func() {
		c.end(c.write())
		_ = c.socket.CloseWrite() // If this fails, hanging up says the same.
	})
	// TLS keeps the rest of a record itself, so small reads cost no system calls.
	err := readFrames(c.socket, c.maxFrame, c.far.Send)
	if errors.Is(err, io.EOF) {
		err = errors.New("the other end closed the link")
	}
	c.end(err)
	c.hangUp()
	writer.Wait()
}

func readFrames(reader io.Reader, limit uint32, deliver func([]byte)) error {
	for {
		frame, err := readFrame(reader, limit)
		if err != nil {
			return err
		}
		// Empty frames would take no room in a queue that is bounded in bytes.
		if len(frame) > 0 {
			deliver(frame)
		}
	}
}

func readFrame(reader io.Reader, limit uint32) ([]byte, error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(reader, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > limit {
		return nil, fmt.Errorf("the other end sent a frame of %d bytes, and the limit is %d", size, limit)
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(reader, frame)
	return frame, err
}

// writers are shared, since a server has a link to each node and few are written to at a time.
var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, bufferBytes) }}

// write sends together all that was queued meanwhile. It returns nil once the pipe is closed and empty.
func (c *conn) write() error {
	ready := make(chan struct{}, 1)
	c.far.Notify(func() {
		select {
		case ready <- struct{}{}:
		default:
		}
	})
	for {
		<-ready
		if c.answered != nil {
			c.answered()
			c.answered = nil
		}
		frames, closed := c.far.Receive()
		if closed != nil {
			// If the pipe closed itself because it overflowed, nobody has set the timer that hangs up.
			c.end(nil)
		}
		writer := writers.Get().(*bufio.Writer)
		writer.Reset(timedWriter{c.socket})
		for _, frame := range frames {
			// The writer keeps its first error for Flush.
			_, _ = writer.Write(binary.BigEndian.AppendUint32(writer.AvailableBuffer(), uint32(len(frame))))
			_, _ = writer.Write(frame)
		}
		err := writer.Flush()
		writer.Reset(nil)
		writers.Put(writer)
		if err != nil || closed != nil {
			return err
		}
	}
}

// timedWriter fails when the other end stops reading, but not because a frame is large.
type timedWriter struct{ socket *tls.Conn }

func (t timedWriter) Write(data []byte) (written int, err error) {
	for part := range slices.Chunk(data, bufferBytes) {
		if err := t.socket.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
			return written, err
		}
		n, err := t.socket.Write(part)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
