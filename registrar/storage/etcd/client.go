package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/troupe/troupe/registrar/storage"
)

const (
	// connectTry is how long Connect waits for etcd before it looks for a reason.
	connectTry = 2 * time.Second
	// pingInterval is the shortest that gRPC allows. It finds an endpoint that has frozen.
	pingInterval = 10 * time.Second
)

// ClientConfig says how to reach an etcd cluster that someone else runs.
type ClientConfig struct {
	// Endpoints are the cluster's client URLs, all http or all https. A bare host:port is https if
	// any of the files is given.
	Endpoints []string
	// Prefix begins every key, and gets a final "/" if it has none. The default is "/troupe/".
	Prefix string
	// CAFile verifies etcd, in place of the system's CAs. CertFile and KeyFile are shown to etcd if it
	// asks, and are read again at each handshake.
	CAFile, CertFile, KeyFile string
	// Logger takes the client's logs. Nil discards them.
	Logger hclog.Logger
}

// Client is a [storage.Shared] on an outside etcd cluster.
//
// etcd can compact only its whole history, so a checkpoint does that only if the cluster holds no key
// outside the prefix. On a cluster that holds others, or that hides them from this client, the
// operator must have etcd compact itself, for example with --auto-compaction-retention=5m, or its
// database grows until it refuses writes. etcd's limits on a request must be no lower than their
// defaults of 1.5 MiB and 128 operations.
type Client struct {
	shared

	// mu orders the start of each candidate before or after the store's end.
	mu         sync.Mutex
	candidates sync.WaitGroup
	closeOnce  sync.Once
}

var _ storage.Shared = (*Client)(nil)

// Connect returns once etcd answers; ctx bounds only that wait. It fails without waiting on bad
// options, on TLS that either side refuses, and with [storage.ErrUnreadable] on data of a newer format.
func Connect(ctx context.Context, config ClientConfig) (*Client, error) {
	c, err := connect(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("connect to etcd at %q: %w", strings.Join(config.Endpoints, ","), err)
	}
	return c, nil
}

func connect(ctx context.Context, config ClientConfig) (*Client, error) {
	target, err := parseEndpoints(config)
	if err != nil {
		return nil, err
	}
	if config.Logger == nil {
		config.Logger = hclog.NewNullLogger()
	}
	// By default gRPC would take up to two minutes to notice that etcd is back.
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = 50*time.Millisecond, time.Second
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            target.urls(),
		TLS:                  target.tls,
		DialKeepAliveTime:    pingInterval,
		DialKeepAliveTimeout: answerTimeout,
		DialOptions:          []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: pingInterval})},
		Logger:               zap.New(newBridge(config.Logger)),
	})
	if err != nil {
		return nil, err
	}
	prefix := strings.TrimSuffix(cmp.Or(config.Prefix, keyPrefix), "/") + "/"
	host := &tenancy{client: client, prefix: prefix, logger: config.Logger}
	c := &Client{shared: shared{kv: newKV(client, host, prefix, config.Logger), client: client}}
	if err := c.await(ctx, target); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// await opens the log, for as long as the only thing wrong is that etcd does not answer.
func (c *Client) await(ctx context.Context, target endpoints) error {
	for tries := 0; ; tries++ {
		try, cancel := context.WithTimeout(ctx, connectTry)
		_, err := c.open(try)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
		if err := target.diagnose(ctx); err != nil {
			return err
		}
		if tries == 0 {
			c.kv.logger.Warn("etcd does not answer; waiting for it", "endpoints", target.urls())
		}
	}
}

// Close fails the calls in flight, resigns from the election and disconnects. Later calls fail.
func (c *Client) Close() error {
	c.closeOnce.Do(func() {
		c.mu.Lock()
		c.kv.close(errClosed)
		c.mu.Unlock()
		c.candidates.Wait()
		_ = c.client.Close() // Nothing is left to be lost.
	})
	return nil
}

// tenancy is the host of a Client: a prefix in a cluster that may have other tenants.
type tenancy struct {
	client clientv3.KV
	prefix string
	logger hclog.Logger
	notice sync.Once
}

// attend has an endpoint with no leader refuse the call, so that the next try can go to another.
func (*tenancy) attend(ctx context.Context, call func(context.Context) error) error {
	return call(clientv3.WithRequireLeader(ctx))
}

func (t *tenancy) ownsHistory(ctx context.Context) bool {
	found, err := t.client.Txn(ctx).Then(
		clientv3.OpGet("\x00", clientv3.WithRange(t.prefix), clientv3.WithCountOnly()),
		clientv3.OpGet(clientv3.GetPrefixRangeEnd(t.prefix), clientv3.WithFromKey(), clientv3.WithCountOnly()),
	).Commit()
	if err != nil && mayPass(err) {
		return false
	}
	if err == nil && !slices.ContainsFunc(found.Responses, func(r *etcdserverpb.ResponseOp) bool { return r.GetResponseRange().Count > 0 }) {
		return true
	}
	t.notice.Do(func() {
		t.logger.Warn("etcd may hold keys outside the prefix, so its history is left alone; make sure that it runs with --auto-compaction-retention", "prefix", t.prefix)
	})
	return false
}
