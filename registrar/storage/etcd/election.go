package etcd

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/troupe/troupe/internal/retry"
)

const (
	leaderKey = "leader"
	// leaseSeconds is the least that can be asked for. etcd raises it to one and a half of its election
	// timeouts, rounded up, which is two seconds by default.
	leaseSeconds = 1
	// renewInterval is the pause between renewals of the lease, and between tries for one.
	renewInterval = 250 * time.Millisecond
	// leaseMargin is how long before its lease can run out a leader stops claiming to lead.
	leaseMargin = 100 * time.Millisecond
)

// Observe stands for election among the clients of one prefix, and calls notify with whether this
// candidate leads: with false before it returns, and then at each change, one call at a time. It leads
// only while etcd confirms its lease, and stands again by itself. cancel and Close resign. No call
// follows the return of cancel, which waits for a call in progress, so notify must not call cancel.
//
// A leader that dies is replaced when its lease runs out: after about two seconds with etcd's defaults.
func (c *Client) Observe(notify func(leading bool)) (cancel func()) {
	notify(false)
	ctx, withdraw := context.WithCancel(c.kv.ctx)
	me := &candidate{client: c.client, key: c.kv.prefix + leaderKey, notify: notify, changed: make(chan struct{}, 1)}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() == nil {
		c.candidates.Go(func() { watch(ctx, c.client, me.key, me.wake) })
		c.candidates.Go(func() {
			for ctx.Err() == nil {
				if err := me.campaign(clientv3.WithRequireLeader(ctx)); err != nil && ctx.Err() == nil {
					c.kv.logger.Debug("standing for election again", "error", err)
					retry.Sleep(ctx, renewInterval)
				}
			}
		})
	}
	return func() {
		me.mu.Lock()
		me.notify = nil
		me.mu.Unlock()
		withdraw()
	}
}

// candidate leads while the key exists under its lease.
type candidate struct {
	client *clientv3.Client
	key    string
	// changed is a hint that the key has. Every wait for it has a limit.
	changed chan struct{}

	mu     sync.Mutex
	notify func(leading bool) // nil once cancelled
}

func (c *candidate) tell(leading bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.notify != nil {
		c.notify(leading)
	}
}

func (c *candidate) wake() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

func (c *candidate) sleep(ctx context.Context, limit time.Duration) {
	select {
	case <-c.changed:
	case <-ctx.Done():
	case <-time.After(limit):
	}
}

// campaign takes the key if it is free and leads for as long as it can, or else waits for a change.
func (c *candidate) campaign(ctx context.Context) error {
	try, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	holder, err := c.holder(try)
	if err != nil {
		return err
	}
	if holder != clientv3.NoLease {
		c.sleep(ctx, leaseSeconds*time.Second)
		return nil
	}
	asked := time.Now()
	lease, err := c.client.Grant(try, leaseSeconds)
	if err != nil {
		return err
	}
	defer c.revoke(lease.ID)
	won, err := c.client.Txn(try).
		If(clientv3.Compare(clientv3.LeaseValue(c.key), "=", clientv3.NoLease)).
		Then(clientv3.OpPut(c.key, "", clientv3.WithLease(lease.ID))).Commit()
	if err != nil || !won.Succeeded {
		return err
	}
	return c.lead(ctx, lease.ID, safeUntil(asked, lease.TTL))
}

// safeUntil counts from when a lease was asked for, since etcd cannot have begun counting earlier.
func safeUntil(asked time.Time, seconds int64) time.Time {
	return asked.Add(time.Duration(seconds)*time.Second - leaseMargin)
}

var errDeposed = errors.New("the lease was lost, or could not be confirmed in time")

func (c *candidate) lead(ctx context.Context, lease clientv3.LeaseID, until time.Time) error {
	if time.Until(until) <= 0 {
		return errDeposed
	}
	c.tell(true)
	defer c.tell(false)
	renewer := &leaseRenewer{client: c.client, lease: lease}
	defer renewer.close()
	for ctx.Err() == nil && time.Until(until) > 0 {
		// Half of the time is kept for another try, which may go to a better endpoint.
		left := time.Until(until)
		renewed, err := c.renew(ctx, renewer, max(left/2, min(left, renewInterval)))
		switch {
		case err == nil:
			until = renewed
			c.sleep(ctx, min(renewInterval, time.Until(until)))
		case errors.Is(err, errDeposed), errors.Is(err, rpctypes.ErrLeaseNotFound):
			return err
		default:
			retry.Sleep(ctx, retryInterval)
		}
	}
	return errDeposed
}

// renew extends the lease, and confirms with a quorum that it still holds the key.
func (c *candidate) renew(ctx context.Context, renewer *leaseRenewer, limit time.Duration) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	asked := time.Now()
	seconds, err := renewer.renew(ctx)
	if err != nil {
		return time.Time{}, err
	}
	holder, err := c.holder(ctx)
	if err == nil && holder != renewer.lease {
		err = errDeposed
	}
	return safeUntil(asked, seconds), err
}

func (c *candidate) holder(ctx context.Context) (clientv3.LeaseID, error) {
	got, err := c.client.Get(ctx, c.key)
	if err != nil || len(got.Kvs) == 0 {
		return clientv3.NoLease, err
	}
	return clientv3.LeaseID(got.Kvs[0].Lease), nil
}

// revoke frees the key at once. If it fails, the lease runs out.
func (c *candidate) revoke(lease clientv3.LeaseID) {
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	_, _ = c.client.Revoke(ctx, lease)
}

// leaseRenewer extends one lease, over one stream for as long as that works. The client's KeepAliveOnce opens a
// stream each time, and for each stream has etcd check the password, which is slow by design.
type leaseRenewer struct {
	client *clientv3.Client
	lease  clientv3.LeaseID
	// stream is nil until it is needed, and after a failure. cancel ends it.
	stream etcdserverpb.Lease_LeaseKeepAliveClient
	cancel context.CancelFunc
}

// renew returns the seconds that the lease now has to live. After an error, the next call may go to another endpoint.
func (r *leaseRenewer) renew(ctx context.Context) (seconds int64, err error) {
	var streamCtx context.Context
	if r.stream == nil {
		streamCtx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	defer context.AfterFunc(ctx, r.cancel)()
	defer func() {
		if err != nil {
			r.close()
		}
	}()
	if r.stream == nil {
		r.stream, err = etcdserverpb.NewLeaseClient(r.client.ActiveConnection()).LeaseKeepAlive(streamCtx)
		if err != nil {
			return 0, err
		}
	}
	if err := r.stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: int64(r.lease)}); err != nil {
		return 0, err
	}
	renewed, err := r.stream.Recv()
	if err != nil {
		return 0, err
	}
	if renewed.TTL <= 0 {
		return 0, rpctypes.ErrLeaseNotFound
	}
	return renewed.TTL, nil
}

func (r *leaseRenewer) close() {
	if r.cancel != nil {
		r.cancel()
	}
	r.stream, r.cancel = nil, nil
}
