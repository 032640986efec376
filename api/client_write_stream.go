package api

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/plumbing/plumbingconnect"
)

// maxWriteStreams is how many streams a client has to one server. Further writes at once are ordinary calls.
const maxWriteStreams = 8

// errNoStream says that nothing was sent, and that the request is to go as an ordinary call.
var errNoStream = errors.New("no stream can take the request")

// writeStreams is a client's pool of streams to one server. It opens one only when writes follow each other closely,
// since that costs a round trip.
type writeStreams struct {
	server *server
	client plumbingconnect.WriteServiceClient

	mutex sync.Mutex
	idle  []*writeStream
	// busy counts the streams that are in use or being opened.
	busy      int
	lastWrite time.Time
	// refusedAt is when the server last would not open a stream, as one of an earlier release does not.
	refusedAt time.Time
}

type writeStream struct {
	*connect.BidiStreamForClientSimple[plumbing.WriteRequest, plumbing.WriteResponse]
	cancel context.CancelFunc
	// expiry closes the stream. It runs only while the stream is idle.
	expiry *time.Timer
}

// send makes a call on a stream, or returns errNoStream.
func (p *writeStreams) send(ctx context.Context, message proto.Message) (connect.AnyResponse, error) {
	request := &plumbing.WriteRequest{}
	fits := plumbing.SetKind(request, message) && proto.Size(request) <= maxStreamWriteBytes
	if !fits || ctx.Err() != nil {
		return nil, errNoStream
	}
	stream, err := p.acquire(ctx)
	if err != nil {
		return nil, err
	}
	response, err := stream.exchange(ctx, request)
	if err != nil || endsStream(response) {
		p.discard(stream)
	} else {
		p.release(stream)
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

// acquire returns an idle stream or a new one, which the caller must release or discard.
func (p *writeStreams) acquire(ctx context.Context) (*writeStream, error) {
	stream, err := p.reserve()
	if stream != nil || err != nil {
		return stream, err
	}
	streamCtx, cancel := context.WithCancel(context.Background())
	stream = &writeStream{cancel: cancel}
	stream.BidiStreamForClientSimple, err = p.client.Write(streamCtx)
	if err == nil {
		// No write is sent before the server has accepted the stream, so falling back cannot repeat one.
		_, err = stream.exchange(ctx, nil)
	}
	if err == nil {
		return stream, nil
	}
	p.discard(stream)
	if network, ok := errors.AsType[*networkError](err); ok {
		return nil, p.server.lost(ctx, false, network.cause)
	}
	if ctx.Err() == nil {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.refusedAt = time.Now()
	}
	// The ordinary call is told the reason, if it is one that matters.
	return nil, errNoStream
}

// reserve returns an idle stream, or nil if the caller may open one, or errNoStream.
func (p *writeStreams) reserve() (*writeStream, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	now := time.Now()
	often := now.Sub(p.lastWrite) < clientStreamIdle
	p.lastWrite = now
	for last := len(p.idle) - 1; last >= 0; last-- {
		stream := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		if stream.expiry.Stop() {
			p.busy++
			return stream, nil
		}
	}
	if !often || p.busy >= maxWriteStreams || now.Sub(p.refusedAt) < idleTimeout {
		return nil, errNoStream
	}
	p.busy++
	return nil, nil
}

func (p *writeStreams) release(stream *writeStream) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.busy--
	stream.expiry = time.AfterFunc(clientStreamIdle, stream.close)
	p.idle = append(p.idle, stream)
}

// discard closes a stream that has failed. Its server may have failed too, so the idle streams are closed as well,
// and the next write is an ordinary call.
func (p *writeStreams) discard(stream *writeStream) {
	stream.close()
	p.closeIdle()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.busy--
	p.lastWrite = time.Time{}
}

func (p *writeStreams) closeIdle() {
	p.mutex.Lock()
	idle := p.idle
	p.idle = nil
	p.mutex.Unlock()
	for _, stream := range idle {
		stream.expiry.Stop()
		stream.close()
	}
}

// exchange sends a request, unless it is nil, and returns the next response. If ctx ends, the stream is unusable.
func (s *writeStream) exchange(ctx context.Context, request *plumbing.WriteRequest) (*plumbing.WriteResponse, error) {
	stop := context.AfterFunc(ctx, func() {
		// HTTP/2 does not notice the cancellation while it waits for more of the request's body.
		s.cancel()
		_ = s.CloseRequest()
	})
	var response *plumbing.WriteResponse
	var err error
	if request != nil {
		err = s.Send(request)
	}
	// Send returns io.EOF for a stream that has ended, and Receive then gives the reason.
	if err == nil || errors.Is(err, io.EOF) {
		response, err = s.Receive()
	}
	if !stop() {
		err = ctx.Err()
	}
	return response, err
}

// close returns once the stream has left its connection, which can then be closed as idle.
func (s *writeStream) close() {
	defer s.cancel()
	if s.BidiStreamForClientSimple != nil {
		_ = s.CloseRequest() // Nothing more is to be sent or received.
		_ = s.CloseResponse()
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
