package api

import (
	"context"

	"github.com/troupe/troupe/messages"
)

// ListEndpoints returns a page of the tasks that may be sent traffic, and can wait for a change.
func (c *Client) ListEndpoints(ctx context.Context, request *messages.ListEndpointsRequest) (*messages.ListEndpointsResponse, error) {
	return call(ctx, c, stub.ListEndpoints, request)
}

func (s service) ListEndpoints(ctx context.Context, request *messages.ListEndpointsRequest) (*messages.ListEndpointsResponse, error) {
	return forward[*messages.ListEndpointsResponse](ctx, s.gateway, request)
}
