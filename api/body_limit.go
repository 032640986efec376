package api

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// uncountedBytes of each request are not counted, so small ones pass whatever the large ones do.
	uncountedBytes = 64 << 10
	// framingBytes is room for what a streaming protocol puts around the largest request.
	framingBytes = 1 << 10
	// budgetInRequests is the budget for all bodies together, in requests of the largest size.
	budgetInRequests = 2
	// maxInflation is the most that gzip can make of one byte.
	maxInflation = 1032
	// uploadIdleTimeout is how long a request that holds some of the budget may send nothing.
	uploadIdleTimeout = 30 * time.Second
)

// limitBodies bounds each request's body, and the total of all that are being served. Administrators have a budget
// to themselves. Bytes count as they arrive, so a slow client holds only what it has sent.
func limitBodies(next http.Handler, maxBytes int64) http.Handler {
	var admins, others atomic.Int64
	errorWriter := connect.NewErrorWriter()
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		length := request.ContentLength
		limit := maxBytes
		kind := request.Header.Get("Content-Type")
		if strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "application/connect+") {
			limit += framingBytes
		}
		weight := int64(1)
		if compressed(request.Header) {
			weight = maxInflation
		}
		switch {
		case length > limit:
			_ = errorWriter.Write(writer, request, tooLarge(units.Bytes(length), maxBytes))
		case length > 0 && length*weight <= uncountedBytes:
			next.ServeHTTP(writer, request)
		default:
			body := &countedBody{ReadCloser: request.Body, writer: writer, total: &others, weight: weight, limit: limit}
			if callerOf(request.Context()).Role == messages.Role_ROLE_ADMIN {
				body.total = &admins
			}
			defer func() { body.total.Add(-body.held) }()
			counted := *request
			counted.Body = body
			next.ServeHTTP(writer, &counted)
		}
	})
}

// tooLarge is a refusal that is not retryable, so that no client mistakes it for a busy server.
func tooLarge(size string, limit int64) error {
	return connectError(messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID,
		"the request has %s, and the limit is %s: send less at once", size, units.Bytes(limit)))
}

func compressed(header http.Header) bool {
	named := func(key string) bool { return len(header[key]) > 0 && header[key][0] != "identity" }
	return slices.ContainsFunc([]string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"}, named)
}

// countedBody charges what is read of a request to a budget.
type countedBody struct {
	io.ReadCloser
	writer http.ResponseWriter
	// total is what all requests hold of the budget, and held is this one's share.
	total *atomic.Int64
	// Each byte that is read may become weight bytes, and all together no more than limit.
	weight, limit int64
	read, held    int64
}

func (b *countedBody) Read(buffer []byte) (int, error) {
	if b.held > 0 {
		// Setting a deadline fails only for a writer that has no network connection.
		deadlines := http.NewResponseController(b.writer)
		_ = deadlines.SetReadDeadline(time.Now().Add(uploadIdleTimeout))
		defer func() { _ = deadlines.SetReadDeadline(time.Time{}) }()
	}
	n, err := b.ReadCloser.Read(buffer)
	b.read += int64(n)
	if b.read > b.limit {
		return 0, tooLarge("too many bytes", b.limit)
	}
	more := min(b.read*b.weight, b.limit) - uncountedBytes - b.held
	if more <= 0 {
		return n, err
	}
	b.held += more
	total := b.total.Add(more)
	if total > budgetInRequests*b.limit {
		// The share is given back at once, or the others that are arriving would be refused too.
		b.total.Add(-b.held)
		b.held = 0
		return 0, connectError(messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED,
			"the server has %s of large requests in hand: try again", units.Bytes(budgetInRequests*b.limit)))
	}
	return n, err
}
