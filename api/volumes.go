package api

import (
	"context"

	"github.com/troupe/troupe/messages"
)

func (s service) ListVolumes(ctx context.Context, request *messages.ListVolumesRequest) (*messages.ListVolumesResponse, error) {
	return forward[*messages.ListVolumesResponse](ctx, s.gateway, request)
}

func (s service) ForgetVolume(ctx context.Context, request *messages.ForgetVolumeRequest) (*messages.ForgetVolumeResponse, error) {
	return forward[*messages.ForgetVolumeResponse](ctx, s.gateway, request)
}

// ListVolumes returns the named volumes, and where their data is.
func (c *Client) ListVolumes(ctx context.Context, request *messages.ListVolumesRequest) (*messages.ListVolumesResponse, error) {
	return call(ctx, c, stub.ListVolumes, request)
}

// ForgetVolume lets the slots that mount a volume start anywhere, on an empty one. It deletes no data.
func (c *Client) ForgetVolume(ctx context.Context, request *messages.ForgetVolumeRequest) (*messages.ForgetVolumeResponse, error) {
	return call(ctx, c, stub.ForgetVolume, identified(request))
}
