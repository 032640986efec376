package api

import (
	"context"
	"io"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/messages"
)

// ListServers returns the servers, and can wait for a change.
func (c *Client) ListServers(ctx context.Context, request *messages.ListServersRequest) (*messages.ListServersResponse, error) {
	return call(ctx, c, stub.ListServers, request)
}

// RemoveServer takes a server out of the cluster for good, whether it is alive or not.
func (c *Client) RemoveServer(ctx context.Context, request *messages.RemoveServerRequest) (*messages.RemoveServerResponse, error) {
	return call(ctx, c, stub.RemoveServer, identified(request))
}

// ChangeNode drains, resumes, labels or removes a node.
func (c *Client) ChangeNode(ctx context.Context, request *messages.ChangeNodeRequest) (*messages.ChangeNodeResponse, error) {
	return call(ctx, c, stub.ChangeNode, identified(request))
}

// CreateToken makes a credential. A try whose answer is lost may leave another, whose secret nobody has.
func (c *Client) CreateToken(ctx context.Context, request *messages.CreateTokenRequest) (*messages.CreateTokenResponse, error) {
	return call(ctx, c, stub.CreateToken, request)
}

// ListTokens returns the credentials, without their secrets.
func (c *Client) ListTokens(ctx context.Context, request *messages.ListTokensRequest) (*messages.ListTokensResponse, error) {
	return call(ctx, c, stub.ListTokens, request)
}

// RevokeToken deletes a credential. What has joined with it stays.
func (c *Client) RevokeToken(ctx context.Context, request *messages.RevokeTokenRequest) (*messages.RevokeTokenResponse, error) {
	return call(ctx, c, stub.RevokeToken, identified(request))
}

// Backup writes a backup file, which holds the key of the cluster's authority. It tries again only
// until the first byte has arrived, so after an error what was written is to be thrown away. An error
// of the writer is returned as it is.
func (c *Client) Backup(ctx context.Context, to io.Writer) error {
	stream, err := call(ctx, c, openBackup, &messages.BackupRequest{})
	if err != nil {
		return err
	}
	defer stream.Close()
	for more := true; more; more = stream.Receive() {
		if _, err := to.Write(stream.Msg().Data); err != nil {
			return err
		}
	}
	return stream.Err()
}

func openBackup(server stub, ctx context.Context, request *messages.BackupRequest) (*connect.ServerStreamForClient[messages.BackupResponse], error) { //nolint:revive // It has the shape of a method expression.
	return accepted(server.Backup(ctx, request))
}
