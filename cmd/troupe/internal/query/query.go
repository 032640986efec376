// Package query reads from the API what takes more than one call. This file joins the pages of listings.
// The others follow statuses, events and output through a server's restart or loss.
package query

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

// Client is the part of the API that is about services and their tasks.
type Client = messagesconnect.TroupeServiceClient

// allPages joins the pages that fetch returns, along with the token of the next.
func allPages[T any](fetch func(token string) (page []T, next string, err error)) (all []T, _ error) {
	token := ""
	for {
		page, next, err := fetch(token)
		if err != nil {
			return nil, err
		}
		all = append(all, page...)
		if next == "" {
			return all, nil
		}
		token = next
	}
}

// Services returns every page of a listing, and the version of the first.
func Services(
	ctx context.Context, client Client, request *messages.ListServicesRequest,
) (services []*messages.ServiceStatus, version uint64, err error) {
	request = proto.CloneOf(request)
	services, err = allPages(func(token string) ([]*messages.ServiceStatus, string, error) {
		request.PageToken = token
		page, err := client.ListServices(ctx, request)
		request.Watch = nil // Only the first page waits for a change.
		version = cmp.Or(version, page.GetVersion())
		return page.GetServices(), page.GetNextPageToken(), err
	})
	return services, version, err
}

// ActorJobs says which of the jobs run actors. Their output is lines, and is not kept exactly.
func ActorJobs(ctx context.Context, client Client, jobs ...uint64) (map[uint64]bool, error) {
	actors := map[uint64]bool{}
	specs, _, err := Services(ctx, client, &messages.ListServicesRequest{Ids: jobs, WithSpecs: true})
	for _, status := range specs {
		actors[status.Id] = status.Spec.GetTemplate().GetActor() != nil
	}
	return actors, err
}

// Tasks returns every page of a listing.
func Tasks(ctx context.Context, client Client, request *messages.ListTasksRequest) ([]*messages.TaskInfo, error) {
	request = proto.CloneOf(request)
	return allPages(func(token string) ([]*messages.TaskInfo, string, error) {
		request.PageToken = token
		page, err := client.ListTasks(ctx, request)
		return page.GetTasks(), page.GetNextPageToken(), err
	})
}

// Nodes returns every node. If stale is set, a server's own copy of the registry will do.
func Nodes(ctx context.Context, client Client, stale bool) ([]*messages.NodeInfo, error) {
	return allPages(func(token string) ([]*messages.NodeInfo, string, error) {
		page, err := client.ListNodes(ctx, &messages.ListNodesRequest{Stale: stale, PageToken: token})
		return page.GetNodes(), page.GetNextPageToken(), err
	})
}

// LacksAttachments reports whether some nodes have a driver, and none of them can give its tasks a client's input.
func LacksAttachments(ctx context.Context, client Client, driver string) (lacking bool, _ error) {
	nodes, err := Nodes(ctx, client, true)
	for _, node := range nodes {
		for _, state := range node.Drivers {
			if state.Name == driver && state.Attachments {
				return false, nil
			}
			lacking = lacking || state.Name == driver
		}
	}
	return lacking, err
}

// endpoints returns the first page of a listing, with the services of all the pages.
func endpoints(
	ctx context.Context, client Client, request *messages.ListEndpointsRequest,
) (first *messages.ListEndpointsResponse, _ error) {
	request = proto.CloneOf(request)
	services, err := allPages(func(token string) ([]*messages.ServiceEndpoints, string, error) {
		request.PageToken = token
		page, err := client.ListEndpoints(ctx, request)
		request.Watch = nil // Only the first page waits for a change.
		first = cmp.Or(first, page)
		return page.GetServices(), page.GetNextPageToken(), err
	})
	if err == nil {
		first.Services = services
	}
	return first, err
}

// FailedSlots returns the last tasks of the first few slots of a service that have failed for good.
func FailedSlots(
	ctx context.Context, client Client, service *messages.ServiceStatus, limit uint32,
) ([]*messages.TaskInfo, error) {
	if service.Failed == 0 {
		return nil, nil
	}
	page, err := client.ListTasks(ctx, &messages.ListTasksRequest{
		Namespace: service.Namespace, Name: service.Name, FailedSlots: true, PageSize: limit,
	})
	return page.GetTasks(), err
}
