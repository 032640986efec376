package api

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

// For a small write, HTTP costs the two ends as much as all the rest together. A line does without it.
const (
	linePath     = "/troupe.v1.Line"
	lineProtocol = "troupe-line/1"
	lineAccepted = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + lineProtocol + "\r\n\r\n"
	maxLineBytes = 64 << 10
	// A client lets go of an idle line well before its server does, so as not to write to one that is closing.
	lineKeep, lineIdle = 2 * time.Second, 10 * time.Second
)

// frameOf puts a message and its length together, so that they take one write and one TLS record.
func frameOf(message proto.Message) ([]byte, error) {
	size := proto.Size(message)
	frame := binary.AppendUvarint(make([]byte, 0, size+binary.MaxVarintLen32), uint64(size))
	return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(frame, message)
}

// serveLines turns an admin's request into a line.
func serveLines(gateway Gateway) http.HandlerFunc {
	return func(writer http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Upgrade") != lineProtocol {
			http.Error(writer, "this is only for an upgrade to "+lineProtocol, http.StatusUpgradeRequired)
			return
		}
		conn, buffered, err := http.NewResponseController(writer).Hijack()
		if err != nil {
			http.Error(writer, "a line needs HTTP/1.1", http.StatusHTTPVersionNotSupported)
			return
		}
		defer conn.Close()
		if _, err := io.WriteString(conn, lineAccepted); err != nil {
			return
		}
		line := &servedLine{gateway: gateway, caller: callerOf(request.Context()), conn: conn}
		line.serve(request.Context(), buffered.Reader)
	}
}

type servedLine struct {
	gateway Gateway
	// caller is who opened the line.
	caller guard.Caller
	conn   net.Conn

	// mutex orders the pulses and the answer.
	mutex   sync.Mutex
	working bool
	pulse   *time.Timer
}

func (l *servedLine) serve(ctx context.Context, from *bufio.Reader) {
	for {
		request := &plumbing.LineRequest{}
		if l.conn.SetReadDeadline(time.Now().Add(lineIdle)) != nil ||
			(protodelim.UnmarshalOptions{MaxSize: maxLineBytes}).UnmarshalFrom(from, request) != nil {
			return
		}
		l.begin()
		response, err := l.call(ctx, request)
		if err != nil {
			response.Kind = &plumbing.LineResponse_Failure{Failure: messages.AsFailure(err)}
		}
		if l.end(response) != nil || endsLine(response) {
			return
		}
	}
}

// endsLine tells both ends that a line is over. One whose token is revoked must not keep an admin's seat.
func endsLine(response *plumbing.LineResponse) bool {
	return response.GetFailure().GetCode() == messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED
}

func (l *servedLine) call(ctx context.Context, request *plumbing.LineRequest) (*plumbing.LineResponse, error) {
	switch kind := request.Kind.(type) {
	case *plumbing.LineRequest_Apply:
		response, err := onLine[*messages.ApplyResponse](ctx, l, messagesconnect.TroupeServiceApplyProcedure, kind.Apply)
		return &plumbing.LineResponse{Kind: &plumbing.LineResponse_Apply{Apply: response}}, err
	case *plumbing.LineRequest_Act:
		response, err := onLine[*messages.ActResponse](ctx, l, messagesconnect.TroupeServiceActProcedure, kind.Act)
		return &plumbing.LineResponse{Kind: &plumbing.LineResponse_Act{Act: response}}, err
	}
	if _, err := l.caller.Check(ctx, l.gateway); err != nil {
		return &plumbing.LineResponse{}, err
	}
	return &plumbing.LineResponse{}, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "this server knows no such call on a line")
}

// onLine checks the token again, which may have been revoked since the line was opened.
func onLine[Response proto.Message](ctx context.Context, l *servedLine, procedure string, request proto.Message) (none Response, _ error) {
	caller, err := l.caller.Check(ctx, l.gateway)
	if err == nil {
		err = authorize(caller, procedure)
	}
	if err != nil {
		return none, err
	}
	return guard.Call[Response](ctx, l.gateway, request)
}

// begin starts the pulses, by which a client tells a slow write from a server that is frozen or cut off.
func (l *servedLine) begin() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.working = true
	if l.pulse == nil {
		l.pulse = time.AfterFunc(pingAfter, l.beat)
	} else {
		l.pulse.Reset(pingAfter)
	}
}

func (l *servedLine) beat() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.working && l.send(&plumbing.LineResponse{}) == nil {
		l.pulse.Reset(pingAfter)
	}
}

func (l *servedLine) end(response *plumbing.LineResponse) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.working = false
	l.pulse.Stop()
	return l.send(response)
}

func (l *servedLine) send(response *plumbing.LineResponse) error {
	frame, err := frameOf(response)
	if err == nil {
		err = l.conn.SetWriteDeadline(time.Now().Add(lineIdle))
	}
	if err == nil {
		_, err = l.conn.Write(frame)
	}
	return err
}
