package api

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/plumbing/plumbingconnect"
)

const (
	// maxWriteStreams is how many streams a client has to one server. Further writes at once are ordinary calls.
	maxWriteStreams = 8
	// streamOpenTimeout is for HTTP/1.1, where a server sends no refusal until the request's body has ended. It is
	// longer than it takes to find that a server is frozen.
	streamOpenTimeout = 5 * time.Second
)

// errNoStream says that nothing was sent, and that the request is to go as an ordinary call.
var errNoStream = errors.New("no stream can take the request")

// writeStreams is a client's pool of streams to one server. It opens one only when writes follow each other closely,
// since that costs a round trip.
type writeStreams struct {
	server *server
	client plumbingconnect.WriteServiceClient

	streams [maxWriteStreams]writeStream
	// lastWrite is nil after a failure. refusedAt is when the server last refused to open a stream, as a server of an
	// earlier release does.
	lastWrite, refusedAt atomic.Pointer[time.Time]
}

// writeStream is a place in the pool. Whoever holds its mutex may open, use or close its stream.
type writeStream struct {
	mutex sync.Mutex
	// bidi is nil while the stream is closed.
	bidi   *connect.BidiStreamForClientSimple[plumbing.WriteRequest, plumbing.WriteResponse]
	cancel context.CancelFunc
	// expiry closes the stream once it has been idle.
	expiry *time.Timer
}

func within(limit time.Duration, of *time.Time) bool { return of != nil && time.Since(*of) < limit }

// send makes a call on the first stream that is free, or returns errNoStream.
func (p *writeStreams) send(ctx context.Context, message proto.Message) (connect.AnyResponse, error) {
	request := &plumbing.WriteRequest{}
	fits := plumbing.SetKind(request, message) && proto.Size(request) <= maxStreamWriteBytes
	if !fits || ctx.Err() != nil || within(idleTimeout, p.refusedAt.Load()) {
		return nil, errNoStream
	}
	previous := p.lastWrite.Swap(new(time.Now()))
	for i := 0; i < len(p.streams) && within(clientStreamIdle, previous); i++ {
		stream := &p.streams[i]
		if stream.mutex.TryLock() {
			defer stream.mutex.Unlock()
			return p.sendOn(ctx, stream, request)
		}
	}
	return nil, errNoStream
}

func (p *writeStreams) sendOn(
	ctx context.Context, stream *writeStream, request *plumbing.WriteRequest,
) (connect.AnyResponse, error) {
	if stream.bidi == nil {
		if err := p.open(ctx, stream); err != nil {
			return nil, err
		}
	}
	response, err := stream.exchange(ctx, request)
	if err != nil || endsStream(response) {
		p.discard(stream)
	} else {
		stream.expiry.Reset(clientStreamIdle)
	}
	switch kind := response.GetKind().(type) {
	case *plumbing.WriteResponse_Apply:
		return connect.NewResponse(kind.Apply), nil
	case *plumbing.WriteResponse_Act:
		return connect.NewResponse(kind.Act), nil
	case *plumbing.WriteResponse_Failure:
		return nil, connectError(kind.Failure)
	}
	if network, ok := errors.AsType[*networkError](err); ok {
		err = network.cause
	}
	return nil, p.server.lost(ctx, true, cmp.Or(err, errors.New("its answer is of an unknown kind")))
}

// open waits until the server has accepted a stream. No write is sent before that, so falling back repeats none.
func (p *writeStreams) open(ctx context.Context, stream *writeStream) (err error) {
	streamCtx, cancel := context.WithCancel(context.Background())
	stream.cancel = cancel
	stream.expiry = time.AfterFunc(clientStreamIdle, stream.closeIfIdle)
	stream.bidi, err = p.client.Write(streamCtx)
	if err == nil {
		opening, stop := context.WithTimeout(ctx, streamOpenTimeout)
		_, err = stream.exchange(opening, nil)
		stop()
	}
	if err == nil {
		return nil
	}
	p.discard(stream)
	if network, ok := errors.AsType[*networkError](err); ok {
		return p.server.lost(ctx, false, network.cause)
	}
	if ctx.Err() == nil {
		p.refusedAt.Store(new(time.Now()))
	}
	// The ordinary call is told the reason, if it is one that matters.
	return errNoStream
}

// discard closes a stream that has failed. Its server may have failed too, so the idle streams are closed as well,
// and the next write is an ordinary call.
func (p *writeStreams) discard(stream *writeStream) {
	stream.close()
	p.closeIdle()
	p.lastWrite.Store(nil)
}

func (p *writeStreams) closeIdle() {
	for i := range p.streams {
		p.streams[i].closeIfIdle()
	}
}

func (s *writeStream) closeIfIdle() {
	if s.mutex.TryLock() {
		defer s.mutex.Unlock()
		s.close()
	}
}

// exchange sends a request, unless it is nil, and returns the next response. If ctx ends, the stream is unusable.
func (s *writeStream) exchange(ctx context.Context, request *plumbing.WriteRequest) (*plumbing.WriteResponse, error) {
	bidi, cancel := s.bidi, s.cancel
	stop := context.AfterFunc(ctx, func() {
		// HTTP/2 does not notice the cancellation while it waits for more of the request's body.
		cancel()
		_ = bidi.CloseRequest()
	})
	var response *plumbing.WriteResponse
	var err error
	if request != nil {
		err = bidi.Send(request)
	}
	// Send returns io.EOF for a stream that has ended, and Receive then gives the reason.
	if err == nil || errors.Is(err, io.EOF) {
		response, err = bidi.Receive()
	}
	stopped := stop()
	if !stopped {
		err = ctx.Err()
	}
	return response, err
}

// close returns once the stream has left its connection, which can then be closed as idle.
func (s *writeStream) close() {
	if s.bidi != nil {
		s.expiry.Stop()
		_ = s.bidi.CloseRequest() // Nothing more is to be sent or received.
		_ = s.bidi.CloseResponse()
		s.cancel()
		s.bidi = nil
	}
}

// wholeMessages is the body of a stream's request. Connect writes a message's prefix and its data separately, and
// HTTP/2 would send a packet for each, so one Read returns both.
type wholeMessages struct {
	io.ReadCloser
	// left is how much of the current message has yet to be read.
	left int
}

func (m *wholeMessages) Read(buffer []byte) (int, error) {
	// A prefix is a byte of flags and four bytes of length. HTTP/2's buffers are far larger.
	const prefixBytes = 5
	prefix := 0
	if m.left == 0 {
		if _, err := io.ReadFull(m.ReadCloser, buffer[:prefixBytes]); err != nil {
			return 0, err
		}
		prefix = prefixBytes
		m.left = int(binary.BigEndian.Uint32(buffer[1:]))
	}
	n, err := io.ReadFull(m.ReadCloser, buffer[prefix:min(len(buffer), prefix+m.left)])
	m.left -= n
	return prefix + n, err
}
