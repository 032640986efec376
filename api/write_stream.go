package api

import (
	"context"
	"io"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/plumbing/plumbingconnect"
	"github.com/troupe/troupe/messages"
)

// For a small write, an HTTP request costs client and server about as much as the write itself. So a client that
// writes often keeps a stream open, and sends its writes on that one at a time.
const (
	maxStreamWriteBytes = 64 << 10
	// A client closes an idle stream well before its server does, so that it does not write to one that is closing.
	clientStreamIdle = 2 * time.Second
	serverStreamIdle = 10 * time.Second
)

// newWriteStreamHandler bounds each message of a stream, and not the whole body as limitBodies does.
func (h *handler) newWriteStreamHandler() http.Handler {
	streams := connect.NewBidiStreamHandler(plumbingconnect.WriteServiceWriteProcedure, h.serveWriteStream,
		connect.WithReadMaxBytes(maxStreamWriteBytes))
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		ctx := context.WithValue(request.Context(), bodyKey{}, request.Body)
		streams.ServeHTTP(writer, request.WithContext(ctx))
	})
}

// bodyKey is the context key of a stream's request body. Closing that is the way to end a Receive.
type bodyKey struct{}

func (h *handler) serveWriteStream(
	ctx context.Context, stream *connect.BidiStream[plumbing.WriteRequest, plumbing.WriteResponse],
) error {
	// The time is for a whole message, so that a revoked token cannot keep a stream by sending a byte at a time.
	idle := time.AfterFunc(serverStreamIdle, func() { _ = ctx.Value(bodyKey{}).(io.Closer).Close() })
	defer idle.Stop()
	for response := (&plumbing.WriteResponse{}); ; {
		if err := stream.Send(response); err != nil || endsStream(response) {
			return err
		}
		idle.Reset(serverStreamIdle)
		request, err := stream.Receive()
		idle.Stop()
		if err != nil {
			return err
		}
		answer, err := h.streamedWrite(ctx, plumbing.KindOf(request))
		if err != nil {
			answer = messages.AsFailure(err)
		}
		response = &plumbing.WriteResponse{}
		plumbing.SetKind(response, answer)
	}
}

// streamedWrite checks the token again, since it may have been revoked after the stream was opened.
func (h *handler) streamedWrite(ctx context.Context, request proto.Message) (proto.Message, error) {
	caller, err := callerOf(ctx).Check(ctx, h.gateway)
	switch {
	case err != nil:
		return nil, err
	case request == nil:
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "this server knows no such write")
	}
	return h.call(guard.WithCaller(ctx, caller), request)
}

// endsStream tells both ends that a stream is over, so that a revoked token cannot keep a connection busy.
func endsStream(response *plumbing.WriteResponse) bool {
	return response.GetFailure().GetCode() == messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED
}
