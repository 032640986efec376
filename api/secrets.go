package api

import (
	"context"

	"github.com/troupe/troupe/messages"
)

func (s service) SetSecret(ctx context.Context, request *messages.SetSecretRequest) (*messages.SetSecretResponse, error) {
	return forward[*messages.SetSecretResponse](ctx, s.gateway, request)
}

func (s service) ListSecrets(ctx context.Context, request *messages.ListSecretsRequest) (*messages.ListSecretsResponse, error) {
	return forward[*messages.ListSecretsResponse](ctx, s.gateway, request)
}

func (s service) RemoveSecret(ctx context.Context, request *messages.RemoveSecretRequest) (*messages.RemoveSecretResponse, error) {
	return forward[*messages.RemoveSecretResponse](ctx, s.gateway, request)
}

// SetSecret stores a secret. A new value rolls the services that use it.
func (c *Client) SetSecret(ctx context.Context, request *messages.SetSecretRequest) (*messages.SetSecretResponse, error) {
	return call(ctx, c, stub.SetSecret, identified(request))
}

// ListSecrets returns the secrets, without their values.
func (c *Client) ListSecrets(ctx context.Context, request *messages.ListSecretsRequest) (*messages.ListSecretsResponse, error) {
	return call(ctx, c, stub.ListSecrets, request)
}

// RemoveSecret removes a secret that nothing uses.
func (c *Client) RemoveSecret(ctx context.Context, request *messages.RemoveSecretRequest) (*messages.RemoveSecretResponse, error) {
	return call(ctx, c, stub.RemoveSecret, identified(request))
}
