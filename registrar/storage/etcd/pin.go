package etcd

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// pinPrefix follows the store's own in the key of a pin.
	pinPrefix = "pin/"
	// pinLife is how long a pin outlasts a reader that has died or stalled.
	pinLife = time.Minute
	// pinTimeout bounds each request about a pin.
	pinTimeout = 5 * time.Second
)

// historyPin asks all servers not to compact the revisions from its own on. It is a key under a lease. They ignore it
// if etcd is short of room, so a reader must be ready to be overtaken anyway, and no failure of a pin is an error.
// A nil pin does nothing.
type historyPin struct {
	kv      *kv
	lease   clientv3.LeaseID
	renewed time.Time
}

// pinHistory protects the reads that begin after it, until release.
func (k *kv) pinHistory(ctx context.Context) *historyPin {
	p := &historyPin{kv: k, renewed: time.Now()}
	err := p.request(ctx, func(ctx context.Context) error {
		granted, err := k.client.Grant(ctx, int64(pinLife/time.Second))
		if err != nil {
			return err
		}
		p.lease = granted.ID
		key := fmt.Sprintf("%s%s%016x", k.prefix, pinPrefix, p.lease)
		_, err = k.client.Put(ctx, key, "", clientv3.WithLease(p.lease))
		return err
	})
	if err != nil {
		return nil
	}
	return p
}

func (p *historyPin) request(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, pinTimeout)
	defer cancel()
	return p.kv.request(ctx, "pin the history of", call)
}

// renew is to be called before each read.
func (p *historyPin) renew(ctx context.Context) {
	if p == nil || time.Since(p.renewed) < pinLife/6 {
		return
	}
	p.renewed = time.Now()
	_ = p.request(ctx, func(ctx context.Context) error {
		_, err := p.kv.client.KeepAliveOnce(ctx, p.lease)
		return err
	})
}

func (p *historyPin) release(ctx context.Context) {
	if p == nil {
		return
	}
	_ = p.request(context.WithoutCancel(ctx), func(ctx context.Context) error {
		_, err := p.kv.client.Revoke(ctx, p.lease)
		return err
	})
}

// unpinned lowers a revision that etcd has reached to that of the oldest pin. It returns 0 if it cannot read them.
func (k *kv) unpinned(ctx context.Context, revision int64) int64 {
	pins, err := k.get(ctx, k.prefix+pinPrefix, clientv3.WithPrefix())
	if err != nil {
		return 0
	}
	for _, pin := range pins.Kvs {
		revision = min(revision, pin.CreateRevision)
	}
	return revision
}
