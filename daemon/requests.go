package daemon

import (
	"context"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/connlimit"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Call answers the requests that need the authority, etcd or the connection, and passes the others to the gateway.
func (s *server) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	response, err := s.answer(ctx, request)
	return response, s.blameFullStore(err)
}

func (s *server) answer(ctx context.Context, request proto.Message) (proto.Message, error) {
	switch request := request.(type) {
	case *plumbing.AuthenticateRequest:
		return s.authenticate(ctx, request)
	case *messages.CreateTokenRequest:
		return s.createToken(ctx, request)
	case *messages.RemoveServerRequest:
		return &messages.RemoveServerResponse{}, s.membership.RemoveServer(ctx, request)
	}
	if s.archive != nil {
		return s.answerFromArchive(ctx, request)
	}
	return s.actors.Call(ctx, request)
}

// authenticate also counts the caller's connection against the limit of its role.
func (s *server) authenticate(ctx context.Context, request *plumbing.AuthenticateRequest) (proto.Message, error) {
	response, err := guard.Call[*plumbing.AuthenticateResponse](ctx, &s.actors, request)
	if err != nil {
		return nil, err
	}
	class := connlimit.Viewer
	if response.Role == messages.Role_ROLE_ADMIN {
		class = connlimit.Admin
	}
	return response, connlimit.FromContext(ctx).Admit(class)
}

// WriteBackup writes a backup, with the authority in it.
func (s *server) WriteBackup(ctx context.Context, to io.Writer) error {
	actors := s.actors.Load()
	if actors == nil {
		return errNoStorage
	}
	return s.blameFullStore(actors.Backup(ctx, to, s.authority.KeyPairPEM()))
}

func (s *server) createToken(ctx context.Context, request *messages.CreateTokenRequest) (proto.Message, error) {
	addresses, err := s.membership.Addresses(ctx)
	if err != nil {
		return nil, err
	}
	token := s.authority.NewToken(pki.NewTokenID(), addresses)
	if _, err := s.Call(ctx, plumbing.NewPutCredential(request, token.ID, token.Secret)); err != nil {
		return nil, err
	}
	return &messages.CreateTokenResponse{Id: token.ID, Token: token.Encode()}, nil
}
