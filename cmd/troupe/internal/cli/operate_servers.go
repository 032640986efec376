package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

// quorumTime is how long `servers` waits for a leader. It outlasts an election.
const quorumTime = 4 * time.Second

func (a *app) servers() *cobra.Command {
	command := &cobra.Command{
		Use:   "servers",
		Short: "List the servers, which of them are alive, and which leads.",
		Long: `List the servers, which of them are alive, and which leads. One that is frozen, or cut off from the
others, is not alive. Without a quorum it warns, and lists them as the server that answers last knew them.`,
		Example: "  troupe servers -o json",
		Args:    noArguments,
	}
	a.outputFlag(command)
	return a.operating(command, func(ctx context.Context, client *api.Client, _ []string) error {
		quorum, err := a.checkQuorum(ctx, client)
		if err != nil {
			return err
		}
		listed, err := client.ListServers(ctx, &messages.ListServersRequest{Stale: !quorum})
		if err != nil {
			return err
		}
		for _, server := range listed.Servers {
			server.Leader = server.Leader && quorum
		}
		return list(a, view.ServerColumns, view.Map(listed.Servers, view.NewServer))
	})
}

// checkQuorum reports whether the servers can confirm a read, and warns if not.
func (a *app) checkQuorum(ctx context.Context, client *api.Client) (bool, error) {
	// A stale read comes first, so that finding a live server takes none of the quorum's time.
	if _, err := client.ListServers(ctx, &messages.ListServersRequest{Stale: true, SkipLiveness: true}); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, quorumTime)
	defer cancel()
	_, err := client.ListServers(ctx, &messages.ListServersRequest{SkipLiveness: true})
	if code := connect.CodeOf(err); code != connect.CodeUnavailable && code != connect.CodeDeadlineExceeded {
		return err == nil, err
	}
	if _, advice, full := strings.Cut(exit.Message(err), etcd.ErrFull.Error()); full {
		a.warn(etcd.ErrFull.Error() + advice)
	} else {
		a.warn("no quorum of servers answers, so this is what one of them last knew, and may be out of date")
	}
	return false, nil
}

func (a *app) removeServer() *cobra.Command {
	return a.operating(&cobra.Command{
		Use:   "rm NAME",
		Short: "Take a server out of the cluster for good.",
		Long: `Take a server out of the cluster for good, whether it is alive or not. This needs a quorum. Remove
a dead server before its replacement joins.

The token of that server's admin.yaml is revoked. If this command is using it, its config file is first
given a new token, which lasts 90 days.`,
		Example:    "  troupe server rm s3",
		Args:       names(1, 1),
		SuggestFor: []string{"remove", "delete"},
	}, func(ctx context.Context, client *api.Client, args []string) error {
		renewed, err := a.leaveTokenOf(ctx, client, args[0])
		if err != nil {
			return err
		}
		if renewed {
			// A removal that is sent again must not come with the token that it has revoked.
			if client, err = a.dial(); err != nil {
				return err
			}
			defer client.Close()
		}
		if _, err := client.RemoveServer(ctx, &messages.RemoveServerRequest{Name: args[0]}); err != nil {
			return err
		}
		a.Out.Linef("server %s removed", args[0])
		return nil
	})
}

// leaveTokenOf gives the config in use another token, if it has the one that goes with a server's removal.
func (a *app) leaveTokenOf(ctx context.Context, client *api.Client, name string) (renewed bool, _ error) {
	config, source, err := clientconfig.Find(a.config)
	if err != nil {
		return false, err
	}
	token, err := pki.ParseToken(config.Token)
	if err != nil {
		return false, err
	}
	list, err := client.ListServers(ctx, &messages.ListServersRequest{SkipLiveness: true})
	if err != nil {
		return false, err
	}
	at := slices.IndexFunc(list.Servers, func(s *messages.ServerInfo) bool { return s.Name == name && plumbing.AdminTokenID(s.Key) == token.ID })
	if at < 0 || len(list.Servers) == 1 {
		return false, nil
	}
	const advice = "use another server's " + clientconfig.AdminFile + ", or a token from `troupe token create --role admin`"
	if source == clientconfig.TokenVariable {
		return false, exit.Failed.Errorf("the token in %s is that of %s, and would be revoked with it: %s", source, name, advice)
	}
	created, err := client.CreateToken(ctx, &messages.CreateTokenRequest{Role: messages.Role_ROLE_ADMIN})
	if err != nil {
		return false, err
	}
	config.Token = created.Token
	if err := config.Replace(source); err != nil {
		// Nobody has its secret, so no harm is done if it stays.
		_, _ = client.RevokeToken(ctx, &messages.RevokeTokenRequest{Id: created.Id})
		return false, exit.Failed.Errorf("the token in %s is that of %s, and cannot be replaced (%v): %s", source, name, err, advice)
	}
	a.warn("the token in " + source + " goes with " + name + ", so that file now has the token " + created.Id + ", which lasts 90 days")
	return true, nil
}
