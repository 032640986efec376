package api

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// freeBytes of each request are not counted, so small ones pass whatever the large ones do.
	freeBytes = 64 << 10
	// framingBytes is room for what a streaming protocol puts around the largest request.
	framingBytes = 1 << 10
	// largestAtOnce is the budget, in requests of the largest size.
	largestAtOnce = 2
	// inflation is the most that gzip can make of one byte.
	inflation = 1032
	// uploadSilence is how long a request that holds some of the budget may send nothing.
	uploadSilence = 30 * time.Second
)

// budgeted bounds each request's body, and all that are in hand together. Administrators have a budget
// to themselves. Bytes count as they arrive, so a slow client holds only what it has sent.
func budgeted(next http.Handler, maxBytes int64) http.Handler {
	var admins, others atomic.Int64
	errorWriter := connect.NewErrorWriter()
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		length, weight, most := request.ContentLength, int64(1), maxBytes
		if kind := request.Header.Get("Content-Type"); strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "application/connect+") {
			most += framingBytes
		}
		if compressed(request.Header) {
			weight = inflation
		}
		switch {
		case length > most:
			_ = errorWriter.Write(writer, request, tooLarge(units.Bytes(length), maxBytes))
		case length > 0 && length*weight <= freeBytes:
			next.ServeHTTP(writer, request)
		default:
			body := &countedBody{ReadCloser: request.Body, writer: writer, inHand: &others, weight: weight, most: most}
			if callerOf(request.Context()).Role == messages.Role_ROLE_ADMIN {
				body.inHand = &admins
			}
			defer func() { body.inHand.Add(-body.held) }()
			counted := *request
			counted.Body = body
			next.ServeHTTP(writer, &counted)
		}
	})
}

// tooLarge is a refusal for good: no client should take it for a server that is busy.
func tooLarge(size string, limit int64) error {
	return connectError(messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID,
		"the request has %s, and the limit is %s: send less at once", size, units.Bytes(limit)))
}

func compressed(header http.Header) bool {
	for _, key := range []string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"} {
		if values := header[key]; len(values) > 0 && values[0] != "identity" {
			return true
		}
	}
	return false
}

type countedBody struct {
	io.ReadCloser
	writer http.ResponseWriter
	inHand *atomic.Int64
	// Each byte that is read may become weight bytes, and all together no more than most.
	weight, most int64
	read, held   int64
}

func (b *countedBody) Read(buffer []byte) (int, error) {
	if b.held > 0 {
		// A writer with no deadlines has no network behind it.
		deadlines := http.NewResponseController(b.writer)
		_ = deadlines.SetReadDeadline(time.Now().Add(uploadSilence))
		defer func() { _ = deadlines.SetReadDeadline(time.Time{}) }()
	}
	n, err := b.ReadCloser.Read(buffer)
	b.read += int64(n)
	if b.read > b.most {
		return 0, tooLarge("too many bytes", b.most)
	}
	more := min(b.read*b.weight, b.most) - freeBytes - b.held
	if more <= 0 {
		return n, err
	}
	b.held += more
	if b.inHand.Add(more) > largestAtOnce*b.most {
		// It is given back at once, or the others that are arriving would be refused too.
		b.inHand.Add(-b.held)
		b.held = 0
		return 0, connectError(messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED,
			"the server has %s of large requests in hand: try again", units.Bytes(largestAtOnce*b.most)))
	}
	return n, err
}
