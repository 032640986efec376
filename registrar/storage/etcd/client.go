package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/registrar/storage"
)

const (
	// connectTimeout is how long Connect waits for etcd before it looks for a reason.
	connectTimeout = 2 * time.Second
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
	// User and Password are for an etcd that has authentication on. The user must be allowed to read and write
	// the keys under the prefix.
	User, Password string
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
	// fullUntil is how long etcd counts as full if it gives no other answer. It is nil once etcd has room.
	fullUntil atomic.Pointer[time.Time]
}

var _ storage.Shared = (*Client)(nil)

// Connect returns once etcd answers; ctx bounds only that wait. It fails without waiting on bad
// options, on TLS that either side refuses, and with [storage.ErrUnreadable] on data of a newer format.
func Connect(ctx context.Context, config ClientConfig) (*Client, error) {
	// This comes first, since every other error quotes the endpoints.
	endpoints := strings.Join(config.Endpoints, ",")
	if strings.Contains(endpoints, "@") {
		return nil, errors.New("connect to etcd: an endpoint cannot hold a user or a password; " +
			"give those apart from it")
	}
	c, err := connect(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("connect to etcd at %q: %w", endpoints, explainRefusal(err, config))
	}
	return c, nil
}

// explainRefusal says what to do about credentials that etcd does not take.
func explainRefusal(err error, config ClientConfig) error {
	switch {
	case errors.Is(err, rpctypes.ErrUserEmpty):
		return errors.New("it has authentication on; give a user and a password")
	case errors.Is(err, rpctypes.ErrAuthFailed):
		return fmt.Errorf("it has no user %q with that password; check both", config.User)
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		return fmt.Errorf("it denies access to the keys under %s; give a user whose role may read and write them",
			config.prefix())
	}
	return err
}

func (c ClientConfig) prefix() string {
	return strings.TrimSuffix(cmp.Or(c.Prefix, keyPrefix), "/") + "/"
}

func connect(ctx context.Context, config ClientConfig) (*Client, error) {
	target, err := parseEndpoints(config)
	if err != nil {
		return nil, err
	}
	if (config.User == "") != (config.Password == "") {
		return nil, errors.New("a user and a password go together; give both or neither")
	}
	config.Logger = cmp.Or(config.Logger, hclog.NewNullLogger())
	// It tries for as long as the only thing wrong is that etcd does not answer.
	for tries := 0; ; tries++ {
		c, err := tryToConnect(ctx, config, target)
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return c, err
		}
		if err := target.diagnose(ctx); err != nil {
			return nil, err
		}
		if tries == 0 {
			config.Logger.Warn("etcd does not answer; waiting for it", "endpoints", target.urls())
		}
	}
}

func tryToConnect(ctx context.Context, config ClientConfig, target endpoints) (*Client, error) {
	// By default gRPC would take up to two minutes to notice that etcd is back.
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = 50*time.Millisecond, time.Second
	reconnect := grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: pingInterval})
	// A new client waits for its token. One without a user waits for nothing.
	var loginTimeout time.Duration
	if config.User != "" {
		loginTimeout = answerTimeout
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            target.urls(),
		TLS:                  target.tls,
		Username:             config.User,
		Password:             config.Password,
		DialTimeout:          loginTimeout,
		DialKeepAliveTime:    pingInterval,
		DialKeepAliveTimeout: answerTimeout,
		DialOptions:          []grpc.DialOption{reconnect},
		Logger:               zap.New(newZapBridge(config.Logger)),
	})
	if err != nil && isTransient(err) {
		retry.Sleep(ctx, renewInterval)
		return nil, transientError{err}
	} else if err != nil {
		return nil, err
	}
	prefix := config.prefix()
	host := &outsideHost{client: client, prefix: prefix, logger: config.Logger}
	c := &Client{shared: newShared(newKV(client, host, prefix, config.Logger), client)}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if _, err := c.Head(ctx); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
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

// outsideHost is the host of a Client: a prefix in a cluster that may have other tenants.
type outsideHost struct {
	client *clientv3.Client
	prefix string
	logger hclog.Logger
	notice sync.Once
}

// callWithLeader has an endpoint with no leader refuse the call, so that the next try can go to another.
func (*outsideHost) callWithLeader(ctx context.Context, call func(context.Context) error) error {
	return call(clientv3.WithRequireLeader(ctx))
}

func (t *outsideHost) ownsHistory(ctx context.Context) bool {
	found, err := t.client.Txn(ctx).Then(
		clientv3.OpGet("\x00", clientv3.WithRange(t.prefix), clientv3.WithCountOnly()),
		clientv3.OpGet(clientv3.GetPrefixRangeEnd(t.prefix), clientv3.WithFromKey(), clientv3.WithCountOnly()),
	).Commit()
	if err != nil && isTransient(err) {
		return false
	}
	hasKeys := func(r *etcdserverpb.ResponseOp) bool { return r.GetResponseRange().Count > 0 }
	if err == nil && !slices.ContainsFunc(found.Responses, hasKeys) {
		return true
	}
	t.notice.Do(func() {
		t.logger.Warn("etcd may hold keys outside the prefix, so its history is left alone; "+
			"make sure that it runs with --auto-compaction-retention", "prefix", t.prefix)
	})
	return false
}
