package query

import (
	"context"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

const (
	// The least time between two polls grows with the number of services, so that watching a busy
	// cluster costs it little.
	pollInterval   = 25 * time.Millisecond
	pollPerService = 500 * time.Microsecond
	// longPoll bounds the wait for a new version, since reasons for waiting and elapsed times change without one.
	longPoll = 500 * time.Millisecond
	// maxOutage is how long a command that follows the cluster waits for a server to come back.
	maxOutage  = time.Minute
	retryDelay = 200 * time.Millisecond
)

// Until is given the statuses of services after each poll, and returns true to end the watch.
type Until func([]*messages.ServiceStatus) bool

// Watch polls the services with these IDs. Those that are gone are left out.
func Watch(ctx context.Context, client Client, ids []uint64, done Until) error {
	if len(ids) == 0 {
		// To the API, no IDs means every service.
		done(nil)
		return nil
	}
	return watch(ctx, client, &messages.ListServicesRequest{Ids: ids}, pollInterval, done)
}

// WatchListing is Watch for any listing, at a pace that people can read.
func WatchListing(ctx context.Context, client Client, request *messages.ListServicesRequest, done Until) error {
	return watch(ctx, client, proto.CloneOf(request), longPoll/2, done)
}

func watch(
	ctx context.Context, client Client, request *messages.ListServicesRequest, interval time.Duration, done Until,
) error {
	for {
		began := time.Now()
		var version uint64
		services, err := retryIf(ctx, true, func() (services []*messages.ServiceStatus, err error) {
			services, version, err = Services(ctx, client, request)
			return services, err
		})
		if err != nil || done(services) {
			return err
		}
		request.Watch = &messages.Watch{AfterVersion: version, Timeout: durationpb.New(longPoll)}
		next := began.Add(min(interval+time.Duration(len(services))*pollPerService, 4*longPoll))
		if !retry.Sleep(ctx, time.Until(next)) {
			return context.Cause(ctx)
		}
	}
}

// WatchNode polls a node until done returns true. A node that is gone is passed as nil.
func WatchNode(ctx context.Context, client Client, name string, done func(*messages.NodeInfo) bool) error {
	for {
		node, err := retryIf(ctx, true, func() (*messages.NodeInfo, error) {
			reply, err := client.ListNodes(ctx, &messages.ListNodesRequest{Name: name})
			for _, node := range reply.GetNodes() {
				if node.Name == name {
					return node, nil
				}
			}
			return nil, err
		})
		if err != nil || done(node) {
			return err
		}
		if !retry.Sleep(ctx, 4*pollInterval) {
			return context.Cause(ctx)
		}
	}
}

// Events passes events to visit, oldest first: those there are, and if following, those to come.
func Events(
	ctx context.Context, client Client, request *messages.ListEventsRequest, follow bool,
	visit func([]*messages.Event) error,
) error {
	request = proto.CloneOf(request)
	for {
		page, err := retryIf(ctx, request.Wait, func() (*messages.ListEventsResponse, error) {
			return client.ListEvents(ctx, request)
		})
		if err != nil {
			return err
		}
		if err := visit(page.Events); err != nil || !follow && len(page.Events) == 0 {
			return err
		}
		request.After = max(request.After, page.Last)
		request.Wait = follow
	}
}

// Endpoints passes a whole listing to visit: once, or if following, whenever it may have changed.
func Endpoints(
	ctx context.Context, client Client, request *messages.ListEndpointsRequest, follow bool,
	visit func(*messages.ListEndpointsResponse) error,
) error {
	request = proto.CloneOf(request)
	for {
		listing, err := retryIf(ctx, request.Watch != nil, func() (*messages.ListEndpointsResponse, error) {
			return endpoints(ctx, client, request)
		})
		if err != nil {
			return err
		}
		if err := visit(listing); err != nil || !follow {
			return err
		}
		request.Watch = &messages.Watch{AfterVersion: listing.Version}
		if !retry.Sleep(ctx, pollInterval+time.Duration(len(listing.Services))*pollPerService) {
			return context.Cause(ctx)
		}
	}
}

// retryIf makes a call, and if enabled is set, repeats it through an outage.
func retryIf[T any](ctx context.Context, enabled bool, call func() (T, error)) (T, error) {
	var down outage
	for {
		result, err := call()
		if err == nil || !enabled {
			return result, err
		}
		if err := down.wait(ctx, err); err != nil {
			return result, err
		}
	}
}

// outage is a period in which no server is available. The zero value has not begun.
type outage struct{ began time.Time }

// wait returns nil, after a delay, if the call that failed is worth making again.
func (o *outage) wait(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if o.began.IsZero() {
		o.began = time.Now()
	}
	if connect.CodeOf(err) != connect.CodeUnavailable || time.Since(o.began) > maxOutage {
		return err
	}
	retry.Sleep(ctx, retryDelay)
	return context.Cause(ctx)
}
