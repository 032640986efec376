package supervisor

import (
	"context"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Operator answers the requests that need a cluster's certificate authority or its etcd. It is for Troupe's
// own daemons, and may gain methods. Without one, the Server answers them itself.
type Operator interface {
	Call(ctx context.Context, request proto.Message) (proto.Message, error)
	WriteBackup(ctx context.Context, to io.Writer) error
}

// WriteBackup is Backup for a server that has no certificate authority. With it, the API serves backups.
func (s *Server) WriteBackup(ctx context.Context, to io.Writer) error { return s.Backup(ctx, to, nil) }

// createToken makes a token for an API that the host serves, under a certificate of its own.
func (s *Server) createToken(ctx context.Context, request *messages.CreateTokenRequest) (proto.Message, error) {
	if request.Role == messages.Role_ROLE_AGENT || request.Role == messages.Role_ROLE_SERVER {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT,
			"nothing can join this server with a token: its host must use the package member for that")
	}
	token := pki.NewBareToken()
	if _, err := s.Call(ctx, plumbing.NewPutCredential(request, token.ID, token.Secret)); err != nil {
		return nil, err
	}
	return &messages.CreateTokenResponse{Id: token.ID, Token: token.Encode()}, nil
}
