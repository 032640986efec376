package blobhttp

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

const (
	connectTimeout = 5 * time.Second
	// Every node may call a server, which has only so many connections. So one that is not in use is soon closed.
	idleTimeout     = 10 * time.Second
	idleConnections = 8
)

var roundBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: time.Second}

// ClientConfig says how to reach the blobs of a cluster.
type ClientConfig struct {
	// Servers returns the addresses to try, in order.
	Servers func() []string
	// TLS is called before the first call. A daemon is known by the certificate in it, and a user by the Token.
	TLS   func() *tls.Config
	Token string
	Proxy func(*http.Request) (*url.URL, error)
	// Patience is how long a call keeps trying after its first failure. Each server gets one try in any case.
	Patience time.Duration
}

// Client is a blob.Store on a cluster's servers. A call goes to the server that answered last, and then to each other.
// If a server refuses the caller, errors.As finds a *messages.Failure that is not retryable.
type Client struct {
	config ClientConfig
	// scope and bucket are set in a client from Peer.
	scope, bucket string
	transport     func() *http.Transport
	preferred     atomic.Pointer[string]
}

// NewClient returns a client, which connects when it is first used.
func NewClient(config ClientConfig) *Client {
	return &Client{config: config, transport: sync.OnceValue(func() *http.Transport {
		protocols := &http.Protocols{}
		protocols.SetHTTP1(true)
		return &http.Transport{
			Protocols: protocols, Proxy: config.Proxy, TLSClientConfig: config.TLS(),
			DialContext: dial, TLSHandshakeTimeout: connectTimeout,
			IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: idleConnections,
			ReadBufferSize: bufferBytes, WriteBufferSize: bufferBytes, DisableCompression: true,
		}
	})}
}

// Peer returns a client of one server's own copies, for another server. It shares this client's connections, and tries
// each call once. The bucket is the caller's, or empty.
func (c *Client) Peer(address, bucket string) *Client {
	config := ClientConfig{Servers: func() []string { return []string{address} }}
	return &Client{config: config, scope: ownScope, bucket: bucket, transport: c.transport}
}

// List returns every blob of a Peer.
func (c *Client) List(ctx context.Context) ([]blob.ID, error) {
	return c.callForIDs(ctx, callList, nil)
}

// Close closes the connections that are not in use.
func (c *Client) Close() error {
	c.transport().CloseIdleConnections()
	return nil
}

// Missing implements blob.Store.
func (c *Client) Missing(ctx context.Context, ids []blob.ID) ([]blob.ID, error) {
	var missing []blob.ID
	for batch := range slices.Chunk(ids, blob.BatchSize) {
		found, err := c.callForIDs(ctx, callMissing, encodeIDs(batch))
		if err != nil {
			return nil, err
		}
		missing = append(missing, found...)
	}
	return missing, nil
}

func (c *Client) callForIDs(ctx context.Context, call string, body []byte) (ids []blob.ID, _ error) {
	err := c.try(ctx, func(address string) (bool, error) {
		ids = nil
		return false, c.exchange(ctx, address, c.scope+call, [][]byte{body}, func(data []byte) (err error) {
			ids, err = appendIDs(ids, data)
			return err
		})
	})
	return ids, err
}

// Put implements blob.Store.
func (c *Client) Put(ctx context.Context, blobs []blob.Blob) error {
	for batch := range blob.Batches(blobs) {
		body := encodePut(batch)
		err := c.try(ctx, func(address string) (bool, error) {
			return false, c.exchange(ctx, address, c.scope+callPut, body, func([]byte) error { return nil })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Get implements blob.Store. After a break it goes on from the blob that it was at.
func (c *Client) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	for len(ids) > 0 {
		err := c.try(ctx, func(address string) (bool, error) {
			got, err := c.getSome(ctx, address, ids[:min(len(ids), blob.BatchSize)], use)
			ids = ids[got:]
			if _, own := errors.AsType[callerError](err); len(ids) == 0 && !own {
				return true, nil
			}
			return got > 0, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) getSome(ctx context.Context, address string, ids []blob.ID, use func(blob.Blob) error) (int, error) {
	got := 0
	err := c.exchange(ctx, address, c.scope+callGet, [][]byte{encodeIDs(ids)}, func(data []byte) error {
		if got == len(ids) {
			return errors.New("it sent more blobs than were asked for")
		}
		b := blob.Blob{ID: ids[got], Data: data}
		if err := b.Check(); err != nil {
			return err
		}
		if err := use(b); err != nil {
			return callerError{err}
		}
		got++
		return nil
	})
	if err == nil && got == 0 {
		err = fmt.Errorf("the server at %s sent no blob", address)
	}
	return got, err
}

// JobOutputs is a blob.JobOutputs, for a node.
func (c *Client) JobOutputs(ctx context.Context, job uint64) (trees []blob.SlotTree, _ error) {
	body := [][]byte{binary.BigEndian.AppendUint64(nil, job)}
	err := c.try(ctx, func(address string) (bool, error) {
		trees = nil
		return false, c.exchange(ctx, address, callOutputs, body, func(data []byte) error {
			if len(data)%slotTreeBytes != 0 {
				return fmt.Errorf("%d bytes are no list of slots", len(data))
			}
			for entry := range slices.Chunk(data, slotTreeBytes) {
				trees = append(trees, blob.SlotTree{Slot: binary.BigEndian.Uint64(entry), Tree: blob.ID(entry[8:])})
			}
			return nil
		})
	})
	return trees, err
}

// try makes an attempt on each server in turn, and pauses after each round. An attempt that made progress before it
// failed renews the patience.
func (c *Client) try(ctx context.Context, attempt func(address string) (progress bool, _ error)) error {
	var failingSince time.Time
	for round := 0; ; round++ {
		var failures []error
		for _, address := range c.addresses() {
			progress, err := attempt(address)
			if own, ok := errors.AsType[callerError](err); ok {
				return own.error
			}
			if err == nil {
				c.preferred.Store(&address)
				return nil
			}
			if failure, ok := errors.AsType[*messages.Failure](err); ok && !failure.Retryable() || ctx.Err() != nil {
				return err
			}
			if progress || failingSince.IsZero() {
				failingSince = time.Now()
			}
			failures = append(failures, err)
		}
		if !slices.ContainsFunc(failures, mayPass) || time.Since(failingSince) >= c.config.Patience {
			return combine(failures)
		}
		if !retry.Wait(ctx, roundBackoff, round) {
			return fmt.Errorf("%w; the last error was: %s", ctx.Err(), combine(failures).Error())
		}
	}
}

// addresses returns each server once, and first the one that answered last.
func (c *Client) addresses() []string {
	var addresses []string
	for _, address := range c.config.Servers() {
		switch preferred := c.preferred.Load(); {
		case slices.Contains(addresses, address):
		case preferred != nil && address == *preferred:
			addresses = slices.Insert(addresses, 0, address)
		default:
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func mayPass(err error) bool {
	return !errors.Is(err, ErrUnsupported) && !errors.Is(err, pki.ErrUntrusted)
}

// combine returns the error of a round. A server's own words say more than the silence of another.
func combine(failures []error) error {
	var texts []string
	for _, err := range failures {
		if _, refused := errors.AsType[refusal](err); refused || len(failures) == 1 {
			return err
		}
		texts = append(texts, err.Error())
	}
	if len(texts) == 0 {
		return errors.New("no server is known yet")
	}
	return errors.New(strings.Join(texts, "; "))
}
