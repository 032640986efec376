package cli

import (
	"context"
	"fmt"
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

func (a *app) serversCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "servers",
		Short: "List the servers, which of them are alive, and which leads.",
		Long: `List the servers, which of them are alive, and which leads. One that is frozen, or cut off from the
others, is not alive. Without a quorum it warns, and lists them as the server that answers last knew them.`,
		Example: "  troupe servers -o json",
		Args:    noArguments,
	}
	a.outputFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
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
		return printList(a, view.ServerColumns, view.Map(listed.Servers, view.NewServer))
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
		a.Err.Warn(etcd.ErrFull.Error() + advice)
	} else {
		a.Err.Warn("no quorum of servers answers, so this is what one of them last knew, and may be out of date")
	}
	return false, nil
}

func (a *app) removeServerCommand() *cobra.Command {
	return a.withClient(&cobra.Command{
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
		replaced, err := a.replaceTokenOf(ctx, client, args[0])
		if err != nil {
			return err
		}
		if replaced {
			// If the removal has to be sent again, it must not carry the token that it has just revoked.
			client, err = a.dial(retryTime)
			if err != nil {
				return err
			}
			defer client.Close()
		}
		_, err = client.RemoveServer(ctx, &messages.RemoveServerRequest{Name: args[0]})
		return a.confirm(err, "server %s removed", args[0])
	})
}

// replaceTokenOf gives the config in use another token, if removing this server would revoke the one it has.
func (a *app) replaceTokenOf(ctx context.Context, client *api.Client, name string) (replaced bool, _ error) {
	config, source, err := clientconfig.Find(a.configFile)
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
	revoked := slices.ContainsFunc(list.Servers, func(s *messages.ServerInfo) bool {
		return s.Name == name && plumbing.AdminTokenID(s.Key) == token.ID
	})
	if !revoked || len(list.Servers) == 1 {
		return false, nil
	}
	refuse := func(why string) error {
		return exit.Failed.Errorf("the token in %s is that of %s, and %s: use another server's %s, "+
			"or a token from `troupe token create --role admin`", source, name, why, clientconfig.AdminFile)
	}
	if source == clientconfig.TokenVariable {
		return false, refuse("would be revoked with it")
	}
	created, err := client.CreateToken(ctx, &messages.CreateTokenRequest{Role: messages.Role_ROLE_ADMIN})
	if err != nil {
		return false, err
	}
	config.Token = created.Token
	if err := config.Replace(source); err != nil {
		// Nobody has its secret, so no harm is done if it stays.
		_, _ = client.RevokeToken(ctx, &messages.RevokeTokenRequest{Id: created.Id})
		return false, refuse(fmt.Sprintf("cannot be replaced (%v)", err))
	}
	a.Err.Warn(fmt.Sprintf("the token in %s goes with %s, so that file now has the token %s, which lasts 90 days",
		source, name, created.Id))
	return true, nil
}
