package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

func (a *app) secretCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:     "secret",
		Short:   "Set, list and remove the secrets that tasks are given.",
		Example: "  troupe secret set db <password.txt\n  troupe secret ls",
	}, a.setSecretCommand(), a.listSecretsCommand(), a.removeSecretCommand())
}

func (a *app) setSecretCommand() *cobra.Command {
	var request messages.SetSecretRequest
	command := &cobra.Command{
		Use:   "set NAME [FILE]",
		Short: "Store a secret, from a file or standard input.",
		Long: `Store a secret, from a file or standard input. On a terminal it asks, and does not show what is typed.
A new value rolls the services that use the secret. No command shows it again.`,
		Example:    "  troupe secret set tls-key ./server.key\n  openssl rand -hex 16 | troupe secret set db -n shop",
		SuggestFor: []string{"create", "put", "add"},
		// No error quotes an argument, since that may be the value by mistake.
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 1 || len(args) > 2 || validate.Name(args[0]) != nil {
				return errors.New("set takes a name of letters, digits and -_.@, " +
					"and reads the value from a file or standard input")
			}
			return nil
		},
		PreRunE: func(command *cobra.Command, args []string) (err error) {
			request.Namespace, request.Name = a.namespace, args[0]
			request.SetBy = userAtHost()
			request.Value, err = a.readSecret(command.Context(), first(args[1:]))
			if errors.Is(err, exit.Interrupted) {
				return err
			} else if err == nil {
				err = validate.SetSecretRequest(&request)
			}
			return exit.Usage.Wrap(err)
		},
	}
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		reply, err := client.SetSecret(ctx, &request)
		rolling := ""
		if len(reply.GetRolled()) > 0 {
			rolling = "; rolling " + strings.Join(reply.Rolled, ", ")
		}
		return a.confirm(err, "secret %s %s%s", request.Name, reply.GetAction(), rolling)
	})
}

func (a *app) readSecret(ctx context.Context, path string) ([]byte, error) {
	from := a.stdin
	if path != "" && path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("the second argument is a file to read the value from, and cannot be opened: %w",
				errors.Unwrap(err))
		}
		defer file.Close()
		from = file
	}
	if terminal, ok := terminalOf(from); ok {
		return a.askSecret(ctx, terminal)
	}
	return io.ReadAll(io.LimitReader(from, validate.MaxSecretBytes+1))
}

func terminalOf(stream io.Reader) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

// askSecret reads a line without echo. It restores the terminal even after Ctrl-C.
func (a *app) askSecret(ctx context.Context, terminal int) ([]byte, error) {
	before, err := term.GetState(terminal)
	if err != nil {
		return nil, err
	}
	graceful, _, release := catchSignals(ctx)
	defer release()
	a.Err.Linef("type the value, which is not shown, and press Enter")
	var value []byte
	typed := make(chan error, 1)
	go func() {
		var err error
		value, err = term.ReadPassword(terminal)
		typed <- err
	}()
	select {
	case err := <-typed:
		return value, err
	case <-graceful.Done():
		_ = term.Restore(terminal, before) // It may have hung up.
		return nil, exit.Interrupted
	}
}

func (a *app) listSecretsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "ls",
		Short:      "List the secrets and what uses them, without their values.",
		Example:    "  troupe secret ls -A -o json",
		SuggestFor: []string{"list"},
	}
	a.listingFlags(command)
	command.Args = cobra.MatchAll(noArguments, command.Args)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		request := &messages.ListSecretsRequest{Namespace: a.namespace, AllNamespaces: a.allNamespaces}
		reply, err := client.ListSecrets(ctx, request)
		if err != nil {
			return err
		}
		return printList(a, view.SecretColumns, view.Map(reply.Secrets, view.NewSecret))
	})
}

func (a *app) removeSecretCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "rm NAME",
		Short:      "Remove a secret that nothing uses.",
		Example:    "  troupe secret rm db",
		Args:       names(1, 1),
		SuggestFor: []string{"remove", "delete"},
	}
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		_, err := client.RemoveSecret(ctx, &messages.RemoveSecretRequest{Namespace: a.namespace, Name: args[0]})
		return a.confirm(err, "secret %s removed", args[0])
	})
}
