package api

import (
	"context"

	"github.com/troupe/troupe/messages"
)

func (s service) GetOverview(ctx context.Context, request *messages.GetOverviewRequest) (*messages.GetOverviewResponse, error) {
	overview, err := forward[*messages.GetOverviewResponse](ctx, s.gateway, request)
	if err == nil {
		overview.Role = callerOf(ctx).Role
	}
	return overview, err
}

func (s service) GetNodeMap(ctx context.Context, request *messages.GetNodeMapRequest) (*messages.GetNodeMapResponse, error) {
	return forward[*messages.GetNodeMapResponse](ctx, s.gateway, request)
}

// GetOverview sums up the cluster, and gives the caller's role.
func (c *Client) GetOverview(ctx context.Context, request *messages.GetOverviewRequest) (*messages.GetOverviewResponse, error) {
	return call(ctx, c, stub.GetOverview, request)
}

// GetNodeMap says how full each node is.
func (c *Client) GetNodeMap(ctx context.Context, request *messages.GetNodeMapRequest) (*messages.GetNodeMapResponse, error) {
	return call(ctx, c, stub.GetNodeMap, request)
}
