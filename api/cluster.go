package api

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

type backupWriter interface {
	WriteBackup(ctx context.Context, to io.Writer) error
}

// livenessChecker is a gateway that can reach the other servers.
type livenessChecker interface {
	MarkAlive(ctx context.Context, servers []*messages.ServerInfo, confirmed bool)
}

func (s service) ListServers(ctx context.Context, request *messages.ListServersRequest) (*messages.ListServersResponse, error) {
	listed, err := forward[*messages.ListServersResponse](ctx, s.gateway, request)
	checker, checks := s.gateway.(livenessChecker)
	if err != nil || !checks || request.SkipLiveness {
		return listed, err
	}
	listed = proto.CloneOf(listed) // The gateway keeps its list.
	checker.MarkAlive(ctx, listed.Servers, !request.Stale)
	return listed, nil
}

func (s service) RemoveServer(ctx context.Context, request *messages.RemoveServerRequest) (*messages.RemoveServerResponse, error) {
	return forward[*messages.RemoveServerResponse](ctx, s.gateway, request)
}

func (s service) ChangeNode(ctx context.Context, request *messages.ChangeNodeRequest) (*messages.ChangeNodeResponse, error) {
	return forward[*messages.ChangeNodeResponse](ctx, s.gateway, request)
}

func (s service) CreateToken(ctx context.Context, request *messages.CreateTokenRequest) (*messages.CreateTokenResponse, error) {
	return forward[*messages.CreateTokenResponse](ctx, s.gateway, request)
}

func (s service) ListTokens(ctx context.Context, request *messages.ListTokensRequest) (*messages.ListTokensResponse, error) {
	return forward[*messages.ListTokensResponse](ctx, s.gateway, request)
}

func (s service) RevokeToken(ctx context.Context, request *messages.RevokeTokenRequest) (*messages.RevokeTokenResponse, error) {
	return forward[*messages.RevokeTokenResponse](ctx, s.gateway, request)
}

func (s service) Backup(ctx context.Context, _ *messages.BackupRequest, stream *connect.ServerStream[messages.BackupResponse]) error {
	source, ok := s.gateway.(backupWriter)
	if !ok {
		return connect.NewError(connect.CodeUnimplemented, errors.New("this server takes no backups: ask the program that embeds it"))
	}
	file := bufio.NewWriterSize(backupStream{stream}, maxResponseBytes)
	if err := source.WriteBackup(ctx, file); err != nil {
		return connectError(err)
	}
	return connectError(file.Flush())
}

// backupStream cuts a file into responses.
type backupStream struct {
	stream *connect.ServerStream[messages.BackupResponse]
}

func (b backupStream) Write(data []byte) (sent int, err error) {
	for part := range slices.Chunk(data, maxResponseBytes) {
		if err := b.stream.Send(&messages.BackupResponse{Data: part}); err != nil {
			return sent, err
		}
		sent += len(part)
	}
	return sent, nil
}
