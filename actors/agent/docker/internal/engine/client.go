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
	// libpodAPI is the version of Podman's own API, which has what its imitation of Docker's lacks.
	libpodAPI = "/v4.0.0"
	// callTime bounds a request whose answer is not a stream.
	callTime = 2 * time.Minute
	maxError = 4 << 10
)

// Error is a refusal by the engine. Any other error means that it could not be reached, and leaves
// the outcome unknown.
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

// Unreached reports whether there is an error, and the engine did not give it.
func Unreached(err error) bool { return err != nil && Status(err) == 0 }

// Missing reports whether the engine says that there is no such thing.
func Missing(err error) bool { return Status(err) == http.StatusNotFound }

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

func (c *Client) request(ctx context.Context, method, path string, query url.Values, body []byte) (*http.Request, error) {
	if c.minor.Load() == 0 {
		if _, err := c.Ping(ctx); err != nil {
			return nil, err
		}
	}
	version := fmt.Sprintf("/v1.%d", c.minor.Load())
	if strings.HasPrefix(path, "/libpod/") {
		version = libpodAPI
	}
	address := url.URL{Scheme: "http", Host: "engine", Path: version + path, RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err == nil && body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	return request, err
}

func (c *Client) send(request *http.Request) (*http.Response, error) {
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	return response, refusalIn(response)
}

// refusalIn closes the body of a response that is one.
func refusalIn(response *http.Response) error {
	if response.StatusCode < http.StatusBadRequest {
		return nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxError)) // The status says enough without it.
	var body struct{ Message string }
	if json.Unmarshal(text, &body) != nil {
		body.Message = string(text)
	}
	return &Error{response.StatusCode, cmp.Or(strings.TrimSpace(body.Message), response.Status)}
}

// open returns the body of an answer, which may take any time.
func (c *Client) open(ctx context.Context, method, path string, query url.Values, body []byte, header http.Header) (io.ReadCloser, error) {
	request, err := c.request(ctx, method, path, query, body)
	if err != nil {
		return nil, err
	}
	for name, values := range header {
		request.Header[name] = values
	}
	response, err := c.send(request)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// none stands for a body that is not sent, or not read.
type none struct{}

// call sends and receives JSON.
func call[Out, In any](ctx context.Context, c *Client, method, path string, query url.Values, in *In) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return out, err
		}
	}
	answer, err := c.open(ctx, method, path, query, body, nil)
	if err != nil {
		return out, err
	}
	defer answer.Close()
	if _, unwanted := any(out).(none); unwanted {
		return out, nil
	}
	return out, json.NewDecoder(answer).Decode(&out)
}

func get[Out any](ctx context.Context, c *Client, path string, query url.Values) (Out, error) {
	return call[Out, none](ctx, c, http.MethodGet, path, query, nil)
}

// order is a call that has no body either way.
func (c *Client) order(ctx context.Context, method, path string, query url.Values) error {
	_, err := call[none, none](ctx, c, method, path, query, nil)
	return err
}

func filtered(key, value string) url.Values {
	filter, _ := json.Marshal(map[string][]string{key: {value}}) // Text always encodes.
	return url.Values{"filters": {string(filter)}}
}

func withLabel(label, value string) url.Values {
	query := filtered("label", label+"="+value)
	query.Set("all", "1")
	return query
}
