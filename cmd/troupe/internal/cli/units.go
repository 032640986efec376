package cli

import (
	"context"
	"path"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/messages"
)

// serviceCommands are those whose arguments begin with the names of services.
const serviceCommands = "status tasks why logs events revisions endpoints rollback exec wait start load stop rm restart rebalance rerun"

// withoutUnitSuffixes takes web@1.service for web@1, as fleetctl does, unless a service has the longer name.
func (a *app) withoutUnitSuffixes(ctx context.Context, client query.Client, command *cobra.Command, args []string) ([]string, error) {
	if command.Parent() != command.Root() || !slices.Contains(strings.Fields(serviceCommands), command.Name()) {
		return args, nil
	}
	args = slices.Clone(args)
	for i, name := range args {
		suffix := path.Ext(name)
		if suffix != ".service" && suffix != ".timer" || i > 0 && command.Name() == "exec" {
			continue
		}
		_, err := client.ListServices(ctx, &messages.ListServicesRequest{Namespace: a.namespace, Names: []string{name}})
		if connect.CodeOf(err) == connect.CodeNotFound {
			args[i] = strings.TrimSuffix(name, suffix)
		} else if err != nil {
			return nil, err
		}
	}
	return args, nil
}
