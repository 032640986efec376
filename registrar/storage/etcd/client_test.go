package etcd

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/troupe/troupe/internal/etcdtest"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/storagetest"
)

func startOutside(tb testing.TB) ClientConfig {
	endpoint, files := etcdtest.Start(tb)
	return ClientConfig{
		Endpoints: []string{endpoint}, CAFile: files.CAFile, CertFile: files.CertFile, KeyFile: files.KeyFile,
	}
}

func dial(tb testing.TB, config ClientConfig) *Client {
	tb.Helper()
	c, err := Connect(longContext(tb), config)
	succeed(tb, err)
	tb.Cleanup(func() { succeed(tb, c.Close()) })
	return c
}

// relay is a way to etcd that can be cut. It begins cut.
type relay struct {
	mu    sync.Mutex
	open  bool
	conns []net.Conn
}

func (r *relay) set(open bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		_ = conn.Close()
	}
	r.open, r.conns = open, nil
}

func (r *relay) carry(in net.Conn, target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open {
		if out, err := net.Dial("tcp", target); err == nil {
			r.conns = append(r.conns, in, out)
			go func() { _, _ = io.Copy(in, out) }()
			go func() { _, _ = io.Copy(out, in) }()
			return
		}
	}
	_ = in.Close()
}

func relayed(tb testing.TB, config ClientConfig) (*relay, ClientConfig) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	succeed(tb, err)
	r, target := new(relay), strings.TrimPrefix(config.Endpoints[0], "https://")
	tb.Cleanup(func() {
		_ = listener.Close()
		r.set(false)
	})
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			r.carry(in, target)
		}
	}()
	config.Endpoints = []string{listener.Addr().String()}
	return r, config
}

func TestOutsideConformance(t *testing.T) {
	t.Parallel()
	config := startOutside(t)
	open := func(tb testing.TB) *Client {
		config.Prefix = "/" + tb.Name()
		return dial(tb, config)
	}
	storagetest.Run(t, func(tb testing.TB) storage.Storage { return open(tb) })
	storagetest.RunShared(t, func(tb testing.TB) (writer, follower storage.Shared) { return open(tb), open(tb) })
}

func TestOutsideHistoryIsCompactedOnlyIfAllOurs(t *testing.T) {
	t.Parallel()
	c, ctx, version := dial(t, startOutside(t)), longContext(t), uint64(0)
	checkpoint := func() (oldRead error) {
		before, err := c.client.Get(ctx, "any")
		succeed(t, err)
		version++
		write(t, c, version)
		succeed(t, c.Checkpoint(ctx, version, func(func([]byte, error) bool) {}))
		_, err = c.client.Get(ctx, "any", clientv3.WithRev(before.Header.Revision))
		return err
	}
	for _, key := range []string{"/troupe", "/troupe0"} { // The nearest on either side.
		_, err := c.client.Put(ctx, key, "someone else's")
		succeed(t, err)
		succeed(t, checkpoint())
		_, err = c.client.Delete(ctx, key)
		succeed(t, err)
	}
	expectIs(t, checkpoint(), rpctypes.ErrCompacted)
}

func TestBadConnections(t *testing.T) {
	t.Parallel()
	good, other := startOutside(t), newCluster(t).peer("stranger")
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer plain.Close()
	at := func(endpoint string) func(*ClientConfig) {
		return func(c *ClientConfig) { c.Endpoints = []string{endpoint} }
	}
	var tries sync.WaitGroup
	defer tries.Wait()
	for _, test := range []struct {
		want  string
		spoil func(*ClientConfig)
	}{
		{"no endpoint was given", func(c *ClientConfig) { c.Endpoints = nil }},
		{"is no endpoint", at("ftp://" + plain.Listener.Addr().String())},
		{"is no endpoint", at("https://127.0.0.1")},
		{"use https throughout", at(plain.URL)},
		{"does not speak TLS", at(plain.Listener.Addr().String())},
		{"give both or neither", func(c *ClientConfig) { c.KeyFile = "" }},
		{"read the certificate", func(c *ClientConfig) { c.KeyFile = other.KeyFile }},
		{"read the CA's certificate", func(c *ClientConfig) { c.CAFile += ".missing" }},
		{"is not trusted", func(c *ClientConfig) { c.CAFile = other.CAFile }},
		{"refused this client", func(c *ClientConfig) { c.CertFile, c.KeyFile = "", "" }},
		{"refused this client", func(c *ClientConfig) { c.CertFile, c.KeyFile = other.CertFile, other.KeyFile }},
		{"speaks TLS; use https", func(c *ClientConfig) {
			*c = ClientConfig{Endpoints: []string{strings.TrimPrefix(c.Endpoints[0], "https://")}}
		}},
	} {
		config, ctx := good, longContext(t)
		test.spoil(&config)
		tries.Go(func() {
			if _, err := Connect(ctx, config); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want an error with %q", err, test.want)
			}
		})
	}
}

func TestOutsideOutages(t *testing.T) {
	t.Parallel()
	var log logBuffer
	direct := startOutside(t)
	way, config := relayed(t, direct)
	config.Logger = log.logger(hclog.Info)
	ctx := longContext(t)
	go func() {
		for ctx.Err() == nil && !strings.Contains(log.String(), "waiting for it") {
			retry.Sleep(ctx, retryInterval)
		}
		way.set(true)
	}()
	c := dial(t, config)
	var calls atomic.Int64
	defer c.Watch(func() { calls.Add(1) })()
	eventually(t, "the watch begins", func() bool { return calls.Load() > 0 })

	way.set(false)
	expectIs(t, c.Append(shortContext(t), 0, storage.Head{Version: 1}, nil), context.DeadlineExceeded)
	before, writer := calls.Load(), dial(t, direct)
	write(t, writer, 1)
	succeed(t, writer.Checkpoint(ctx, 1, func(func([]byte, error) bool) {}))
	way.set(true)
	eventually(t, "the watcher is told", func() bool { return calls.Load() > before })
	write(t, c, 2)

	succeed(t, c.Close())
	_, err := c.Head(ctx)
	expectIs(t, err, errClosed)
}

func TestElection(t *testing.T) {
	t.Parallel()
	direct := startOutside(t)
	way, config := relayed(t, direct)
	way.set(true)
	first, second := dial(t, config), dial(t, direct)
	campaign := func(c *Client) (*atomic.Bool, func()) {
		leading := new(atomic.Bool)
		leading.Store(true)
		return leading, c.Observe(func(now bool) {
			if leading.Swap(now) == now {
				t.Errorf("a candidate was told %t twice", now)
			}
		})
	}
	firstLeads, _ := campaign(first)
	eventually(t, "the only candidate leads", firstLeads.Load)
	secondLeads, withdraw := campaign(second)

	way.set(false)
	eventually(t, "a leader that is cut off is replaced", func() bool {
		return !firstLeads.Load() && secondLeads.Load()
	})
	way.set(true)
	withdraw()
	eventually(t, "the first stands again", firstLeads.Load)

	succeed(t, first.Close())
	if firstLeads.Load() {
		t.Fatal("a closed client leads")
	}
	if leading, _ := campaign(first); leading.Load() {
		t.Fatal("a new observer was told that a closed client leads")
	}
	eventually(t, "the key is free", func() bool {
		got, err := second.client.Get(longContext(t), keyPrefix+leaderKey)
		return err == nil && got.Count == 0
	})
}

// BenchmarkElection times the replacement of a leader that resigns, and of one that vanishes.
func BenchmarkElection(b *testing.B) {
	direct := startOutside(b)
	for _, name := range []string{"resigns", "vanishes"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				way, config := relayed(b, direct)
				way.set(true)
				first, second := dial(b, config), dial(b, direct)
				var firstLeads, secondLeads atomic.Bool
				resign := first.Observe(firstLeads.Store)
				eventually(b, "the first leads", firstLeads.Load)
				second.Observe(secondLeads.Store)
				b.StartTimer()
				if name == "vanishes" {
					way.set(false)
				}
				resign()
				eventually(b, "the second leads", secondLeads.Load)
				succeed(b, second.Close())
			}
		})
	}
}
