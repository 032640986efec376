package blobhttp

import (
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/connlimit"
)

const (
	// stallTimeout is how long a caller may send or take nothing, while it holds some of the server's memory.
	stallTimeout = 20 * time.Second
	// stepBytes is how much a caller must take in that time.
	stepBytes = 256 << 10
	// stuckTimeout is how long a server says that it is at work while nothing moves, as on a disk that hangs.
	stuckTimeout = 2 * time.Minute
)

// stream is the server's end of one call. It reads the body, and writes frames.
type stream struct {
	body       io.Reader
	controller *http.ResponseController
	// conn may be nil.
	conn *gatherer
	// moved is set by each read and write.
	moved atomic.Bool

	mu     sync.Mutex
	writer http.ResponseWriter
	// pending gathers small frames.
	pending  []byte
	alive    *time.Timer
	idle     time.Duration
	finished bool
}

func newStream(writer http.ResponseWriter, request *http.Request) *stream {
	s := &stream{body: request.Body, controller: http.NewResponseController(writer), writer: writer}
	if request.ProtoMajor == 1 {
		// HTTP/2 would wait for the caller to take what is being held back.
		s.conn = gathererOf(connlimit.FromContext(request.Context()))
	}
	writer.Header().Set("Content-Type", contentType)
	_ = s.controller.EnableFullDuplex() // It fails only for a writer that has no network connection.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alive = time.AfterFunc(aliveInterval, s.sayAlive)
	return s
}

func (s *stream) sayAlive() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle += aliveInterval
	if s.moved.Swap(false) {
		s.idle = 0
	}
	if s.finished {
		return
	}
	if s.idle < stuckTimeout && s.write(frameAlive, nil) == nil && s.flush(nil) == nil {
		_ = s.controller.Flush() // The handler meets the same error.
	}
	s.alive.Reset(aliveInterval)
}

func (s *stream) Read(buffer []byte) (int, error) {
	_ = s.controller.SetReadDeadline(time.Now().Add(stallTimeout))
	n, err := s.body.Read(buffer)
	if err == nil || err == io.EOF {
		// After any other error the deadline stays, so that nothing waits for the rest.
		_ = s.controller.SetReadDeadline(time.Time{})
	}
	s.moved.Store(true)
	return n, err
}

func (s *stream) setStatus(status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writer.WriteHeader(status)
}

// send writes a frame of data.
func (s *stream) send(data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moved.Store(true)
	return s.write(frameData, data)
}

// finish writes the last frame.
func (s *stream) finish(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	s.alive.Stop()
	// These fail only if the caller has gone.
	if err == nil {
		_ = s.write(frameEnd, nil)
	} else if failure, err := proto.Marshal(failureOf(err)); err == nil {
		_ = s.write(frameFailure, failure)
	}
	_ = s.flush(nil)
}

func (s *stream) write(kind byte, data []byte) error {
	s.pending = binary.BigEndian.AppendUint32(append(s.pending, kind), uint32(len(data)))
	if len(s.pending)+len(data) > bufferBytes {
		return s.flush(data)
	}
	s.pending = append(s.pending, data...)
	return nil
}

// flush writes what is pending, and then some more.
func (s *stream) flush(more []byte) error {
	pending := s.pending
	s.pending = s.pending[:0]
	s.conn.expect(int64(len(pending) + len(more)))
	for _, data := range [][]byte{pending, more} {
		for step := range slices.Chunk(data, stepBytes) {
			_ = s.controller.SetWriteDeadline(time.Now().Add(stallTimeout))
			if _, err := s.writer.Write(step); err != nil {
				return err
			}
		}
	}
	return nil
}
