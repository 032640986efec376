package etcd

import (
	"context"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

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
