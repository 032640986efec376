// Package engine speaks the part of the Docker Engine API that the driver needs, over a Unix socket.
// Podman serves it too.
package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// The minor versions of the API that the client can speak. The oldest is that of Docker 19.03.
	oldestAPI = 40
	newestAPI = 47
	// libpodAPI is the version of Podman's own API, which has what its Docker-compatible one lacks.
	libpodAPI = "/v4.0.0"
	// callTimeout bounds a request whose answer is not a stream.
	callTimeout = 2 * time.Minute
	maxError    = 4 << 10
)

// Error is a refusal by the engine. Any other error means that it could not be reached, and leaves the outcome unknown.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

// Status returns the HTTP status of a refusal, and zero for anything else.
func Status(err error) int {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Status
	}
	return 0
}

// IsRefusal reports whether the engine gave the error.
func IsRefusal(err error) bool { return Status(err) != 0 }

// IsUnreachable reports whether there is an error, and the engine did not give it.
func IsUnreachable(err error) bool { return err != nil && !IsRefusal(err) }

// IsNotFound reports whether the engine says that there is no such thing.
func IsNotFound(err error) bool { return Status(err) == http.StatusNotFound }

// Client is safe for concurrent use.
type Client struct {
	sockets []string
	// chosen is the first of the sockets at which an engine answered. The containers are there from then on.
	chosen atomic.Pointer[string]
	minor  atomic.Int32
	// podman holds the version of an engine that is Podman.
	podman    atomic.Value
	transport *http.Transport
}

// New returns a client of the engine at the first of the sockets that has one. It connects to none yet.
func New(sockets []string) *Client {
	c := &Client{sockets: sockets}
	c.transport = &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) },
		DisableCompression: true,
		// A request on a connection that the engine has since closed would have an unknown outcome.
		DisableKeepAlives: true,
	}
	return c
}

type request struct {
	// method is GET if it is empty.
	method, path string
	query        url.Values
	header       http.Header
	// body is sent as JSON, unless it is nil or a []byte.
	body any
}

func post(path string, query url.Values, body any) request {
	return request{method: http.MethodPost, path: path, query: query, body: body}
}

// build pings the engine first, if no version of the API has been agreed on yet.
func (c *Client) build(ctx context.Context, r request) (*http.Request, error) {
	if c.minor.Load() == 0 {
		if _, err := c.Ping(ctx); err != nil {
			return nil, err
		}
	}
	version := fmt.Sprintf("/v1.%d", c.minor.Load())
	if strings.HasPrefix(r.path, "/libpod/") {
		version = libpodAPI
	}
	header := http.Header{}
	body, isRaw := r.body.([]byte)
	if r.body != nil && !isRaw {
		body = mustMarshal(r.body)
		header.Set("Content-Type", "application/json")
	}
	maps.Copy(header, r.header)
	address := url.URL{Scheme: "http", Host: "engine", Path: version + r.path, RawQuery: r.query.Encode()}
	built, err := http.NewRequestWithContext(ctx, r.method, address.String(), bytes.NewReader(body))
	if err == nil {
		built.Header = header
	}
	return built, err
}

// mustMarshal is for this package's own types, which hold nothing that JSON cannot encode.
func mustMarshal(value any) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}

// stream sends a request, and passes the answer to read unless that is nil. It may take any time.
func (c *Client) stream(ctx context.Context, r request, read func(*http.Response) error) error {
	built, err := c.build(ctx, r)
	if err != nil {
		return err
	}
	response, err := c.transport.RoundTrip(built)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := refusalIn(response); err != nil || read == nil {
		return err
	}
	return read(response)
}

// do is stream with a timeout.
func (c *Client) do(ctx context.Context, r request, read func(*http.Response) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.stream(ctx, r, read)
}

// call is do for an answer in JSON.
func call[T any](ctx context.Context, c *Client, r request) (answer T, _ error) {
	err := c.do(ctx, r, func(response *http.Response) error { return json.NewDecoder(response.Body).Decode(&answer) })
	return answer, err
}

// streamJSON is stream for an answer that is a series of JSON values.
func streamJSON[T any](ctx context.Context, c *Client, r request, visit func(T) error) error {
	return c.stream(ctx, r, func(response *http.Response) (err error) {
		for decoder := json.NewDecoder(response.Body); err == nil; {
			var next T
			if err = decoder.Decode(&next); err == nil {
				err = visit(next)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
}

// delete succeeds if there is no such thing.
func (c *Client) delete(ctx context.Context, path string, query url.Values) error {
	if err := c.do(ctx, request{method: http.MethodDelete, path: path, query: query}, nil); !IsNotFound(err) {
		return err
	}
	return nil
}

// refusalIn returns the *Error in a response that is one.
func refusalIn(response *http.Response) error {
	if response.StatusCode < http.StatusBadRequest {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxError)) // The status says enough without it.
	var body struct{ Message string }
	if err := json.Unmarshal(text, &body); err != nil {
		body.Message = string(text)
	}
	return &Error{response.StatusCode, cmp.Or(strings.TrimSpace(body.Message), response.Status)}
}

// filters are the conditions on a list, each with its accepted values.
type filters map[string][]string

func (f filters) query() url.Values { return url.Values{"filters": {string(mustMarshal(f))}} }

func withLabel(label, value string) url.Values {
	query := filters{"label": {label + "=" + value}}.query()
	query.Set("all", "1")
	return query
}
