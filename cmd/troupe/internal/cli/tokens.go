package cli

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

const roles = "agent, server, admin or viewer"

// tokenID matches what may be an ID. A whole token, with its secret, is too long to match.
var tokenID = regexp.MustCompile(`^[\w.@-]{1,80}$`)

func (a *app) tokenCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:     "token",
		Short:   "Create, list and revoke the tokens of machines and people.",
		Example: "  troupe token create --role agent\n  troupe token ls",
	}, a.createTokenCommand(), a.listTokensCommand(), a.revokeTokenCommand())
}

func parseRole(text string) (messages.Role, error) {
	role := messages.Role(messages.Role_value["ROLE_"+strings.ToUpper(text)])
	if role == messages.Role_ROLE_UNSPECIFIED {
		return role, errors.New("it is " + roles)
	}
	return role, nil
}

func (a *app) createTokenCommand() *cobra.Command {
	var request messages.CreateTokenRequest
	command := &cobra.Command{
		Use:   "create --role ROLE",
		Short: "Print a new token.",
		Long: `Print a new token, which is not shown again. An agent or server token lets any number of machines
join. An admin or viewer token is all that a client needs, in TROUPE_TOKEN.`,
		Example: "  troupe token create --role agent --ttl 1h",
		Args: cobra.MatchAll(noArguments, func(*cobra.Command, []string) error {
			if request.Role == messages.Role_ROLE_UNSPECIFIED {
				return errors.New("create needs --role, which is " + roles)
			}
			return nil
		}),
	}
	command.Flags().Var(flagOf(&request.Role, "ROLE", parseRole), "role", roles)
	command.Flags().Var(flagOf(&request.Ttl, "TIME", parseProtoDuration), "ttl",
		"how long it works; 0 is for ever (default: a day to join, and 90 days for a client)")
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		reply, err := client.CreateToken(ctx, &request)
		return a.confirm(err, "%s", reply.GetToken())
	})
}

func (a *app) listTokensCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "ls",
		Short:      "List the tokens, without their secrets.",
		Example:    "  troupe token ls -o json",
		Args:       noArguments,
		SuggestFor: []string{"list"},
	}
	a.outputFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		reply, err := client.ListTokens(ctx, &messages.ListTokensRequest{})
		if err != nil {
			return err
		}
		return printList(a, view.TokenColumns, view.Map(reply.Tokens, view.NewToken))
	})
}

func (a *app) revokeTokenCommand() *cobra.Command {
	var request messages.RevokeTokenRequest
	return a.withClient(&cobra.Command{
		Use:        "revoke {ID | TOKEN}",
		Short:      "Make a token stop working.",
		Long:       "Make a token stop working. Machines that have joined with it stay, until they are removed.",
		Example:    `  troupe token revoke "$token"`,
		SuggestFor: []string{"rm", "delete"},
		// No error quotes an argument, since that may hold a secret.
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("revoke takes one token, or its ID")
			}
			request.Id = args[0]
			if tokenID.MatchString(request.Id) {
				return nil
			}
			token, err := pki.ParseToken(args[0])
			request.Id = token.ID
			return err
		},
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		_, err := client.RevokeToken(ctx, &request)
		return a.confirm(err, "token %s revoked", request.Id)
	})
}
