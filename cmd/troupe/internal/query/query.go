// Package query reads from the API what takes more than one call: listings of several pages, and
// statuses, events and output that are followed through a server's restart or loss.
package query

import (
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

const (
	// The least time between two looks grows with what is looked at, so that watching a busy
	// cluster costs it little.
	pace           = 25 * time.Millisecond
	pacePerService = 500 * time.Microsecond
	// refresh bounds a long poll. Reasons for waiting change without a new version, and clocks tick.
	refresh = 500 * time.Millisecond
	// maxOutage is how long whatever follows the cluster waits for a server to come back.
	maxOutage  = time.Minute
	retryDelay = 200 * time.Millisecond
)

// Client is the API.
type Client = messagesconnect.TroupeServiceClient

// Services returns every page of a listing, and the version of its first.
func Services(ctx context.Context, client Client, request *messages.ListServicesRequest) ([]*messages.ServiceStatus, uint64, error) {
	first, err := client.ListServices(ctx, request)
	if err != nil {
		return nil, 0, err
	}
	services := first.Services
	for page := first; page.NextPageToken != ""; {
		next := proto.CloneOf(request)
		next.PageToken, next.Watch = page.NextPageToken, nil
		if page, err = client.ListServices(ctx, next); err != nil {
			return nil, 0, err
		}
		services = append(services, page.Services...)
	}
	return services, first.Version, nil
}

// Tasks returns every page of a listing.
func Tasks(ctx context.Context, client Client, request *messages.ListTasksRequest) ([]*messages.TaskInfo, error) {
	var tasks []*messages.TaskInfo
	for {
		page, err := client.ListTasks(ctx, request)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, page.Tasks...)
		if page.NextPageToken == "" {
			return tasks, nil
		}
		request = proto.CloneOf(request)
		request.PageToken = page.NextPageToken
	}
}

// Nodes returns every page of the listing.
func Nodes(ctx context.Context, client Client, request *messages.ListNodesRequest) (nodes []*messages.NodeInfo, _ error) {
	for request := proto.CloneOf(request); ; {
		page, err := client.ListNodes(ctx, request)
		if err != nil {
			return nil, err
		}
		nodes, request.PageToken = append(nodes, page.Nodes...), page.NextPageToken
		if request.PageToken == "" {
			return nodes, nil
		}
	}
}

// FailedSlots returns the last tasks of the first few slots of a service that have failed for good.
func FailedSlots(ctx context.Context, client Client, service *messages.ServiceStatus, limit uint32) ([]*messages.TaskInfo, error) {
	if service.Failed == 0 {
		return nil, nil
	}
	page, err := client.ListTasks(ctx, &messages.ListTasksRequest{
		Namespace: service.Namespace, Name: service.Name, FailedSlots: true, PageSize: limit,
	})
	return page.GetTasks(), err
}

// Watch shows the statuses of services to done, again and again until it returns true. Those that
// are gone are left out.
func Watch(ctx context.Context, client Client, ids []uint64, done func([]*messages.ServiceStatus) bool) error {
	if len(ids) == 0 {
		// To the API, no IDs means every service.
		done(nil)
		return nil
	}
	return watch(ctx, client, &messages.ListServicesRequest{Ids: ids}, pace, done)
}

// WatchListing is Watch for any listing, at a pace that people can read.
func WatchListing(ctx context.Context, client Client, request *messages.ListServicesRequest, done func([]*messages.ServiceStatus) bool) error {
	return watch(ctx, client, proto.CloneOf(request), refresh/2, done)
}

func watch(ctx context.Context, client Client, request *messages.ListServicesRequest, least time.Duration, done func([]*messages.ServiceStatus) bool) error {
	var down outage
	for {
		began := time.Now()
		services, version, err := Services(ctx, client, request)
		if err != nil {
			if err := down.endure(ctx, err); err != nil {
				return err
			}
			continue
		}
		if done(services) {
			return nil
		}
		down = outage{}
		request.Watch = &messages.Watch{AfterVersion: version, Timeout: durationpb.New(refresh)}
		next := began.Add(min(least+time.Duration(len(services))*pacePerService, 4*refresh))
		if err := pause(ctx, time.Until(next)); err != nil {
			return err
		}
	}
}

// Events passes events to visit, oldest first: those there are, and if following, those to come.
func Events(ctx context.Context, client Client, request *messages.ListEventsRequest, follow bool, visit func([]*messages.Event) error) error {
	var down outage
	for {
		page, err := client.ListEvents(ctx, request)
		if err != nil && request.Wait {
			if err = down.endure(ctx, err); err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		if err := visit(page.Events); err != nil || !follow && len(page.Events) == 0 {
			return err
		}
		down = outage{}
		request = proto.CloneOf(request)
		request.After, request.Wait = max(request.After, page.Last), follow
	}
}

// WatchNode shows a node to done, again and again until it returns true. One that is gone is nil.
func WatchNode(ctx context.Context, client Client, name string, done func(*messages.NodeInfo) bool) error {
	var down outage
	for {
		reply, err := client.ListNodes(ctx, &messages.ListNodesRequest{Name: name})
		if err != nil {
			if err := down.endure(ctx, err); err != nil {
				return err
			}
			continue
		}
		var node *messages.NodeInfo
		if at := slices.IndexFunc(reply.Nodes, func(n *messages.NodeInfo) bool { return n.Name == name }); at >= 0 {
			node = reply.Nodes[at]
		}
		if done(node) {
			return nil
		}
		down = outage{}
		if err := pause(ctx, 4*pace); err != nil {
			return err
		}
	}
}

// outage is a time in which no server can serve.
type outage struct{ began time.Time }

// endure returns nil, after a pause, if the call that failed is worth making again.
func (o *outage) endure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if o.began.IsZero() {
		o.began = time.Now()
	}
	if connect.CodeOf(err) != connect.CodeUnavailable || time.Since(o.began) > maxOutage {
		return err
	}
	return pause(ctx, retryDelay)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
