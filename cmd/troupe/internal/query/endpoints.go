package query

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// Endpoints shows a whole listing to visit: once, or if it is to follow, whenever it may have changed.
func Endpoints(ctx context.Context, client Client, request *messages.ListEndpointsRequest, follow bool, visit func(*messages.ListEndpointsResponse) error) error {
	var down outage
	for {
		listing, err := allEndpoints(ctx, client, request)
		if err != nil && request.Watch != nil {
			if err = down.endure(ctx, err); err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		if err := visit(listing); err != nil || !follow {
			return err
		}
		down, request = outage{}, proto.CloneOf(request)
		request.Watch = &messages.Watch{AfterVersion: listing.Version}
		select {
		case <-time.After(pace + time.Duration(len(listing.Services))*pacePerService):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func allEndpoints(ctx context.Context, client Client, request *messages.ListEndpointsRequest) (*messages.ListEndpointsResponse, error) {
	listing, err := client.ListEndpoints(ctx, request)
	for page := listing; err == nil && page.NextPageToken != ""; {
		next := proto.CloneOf(request)
		next.PageToken, next.Watch = page.NextPageToken, nil
		page, err = client.ListEndpoints(ctx, next)
		listing.Services = append(listing.Services, page.GetServices()...)
	}
	return listing, err
}
