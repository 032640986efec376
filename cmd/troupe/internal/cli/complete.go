package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// completionTime is the longest that a shell waits for names. After it, there are none.
const completionTime = time.Second

// flagWords are the values of the flags that have only a few.
var flagWords = map[string][]string{
	"output":     {"json", "table"},
	"log-format": {"json", "text"},
	"state":      {"loaded", "running", "stopped"},
	"role":       {"admin", "agent", "server", "viewer"},
	"log-level":  {"trace", "debug", "info", "warn", "error", "off"},
	"format":     {"compose", "fleet", "nomad", "troupe"},
}

// registerCompletions tells shells what can follow each command and each flag.
func (a *app) registerCompletions(root *cobra.Command) {
	anyService := a.completeFrom(a.serviceNames(nil))
	services := a.completeFrom(a.serviceNames(func(s *messages.ServiceStatus) bool { return !view.IsJob(s) }))
	oneNode := firstOnly(a.completeFrom(nodeNames))
	oneSecret := firstOnly(a.completeFrom(a.secretNames))
	oneVolume := firstOnly(a.completeFrom(a.volumeNames))
	oneWithState := firstOnly(a.completeFrom(a.actorStateNames))
	byCommand := map[string]cobra.CompletionFunc{
		"restart": services, "rebalance": services,
		"node drain": oneNode, "node resume": oneNode, "node label": oneNode, "node rm": oneNode,
		"secret set": thenFile(oneSecret), "secret rm": oneSecret, "volume ls": oneVolume, "volume forget": oneVolume,
		"actor call": firstOnly(anyService), "actor ls": oneWithState, "actor rm": oneWithState,
		"scale":        beforeEquals(anyService),
		"rerun":        a.completeFrom(a.serviceNames(view.IsJob)),
		"results":      thenFile(firstOnly(a.completeFrom(a.serviceNames(view.IsJob)))),
		"pools rm":     firstOnly(a.completeFrom(poolNames)),
		"server rm":    firstOnly(a.completeFrom(serverNames)),
		"token revoke": firstOnly(a.completeFrom(tokenIDs)),
	}
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		complete, listed := byCommand[strings.TrimPrefix(command.CommandPath(), "troupe ")]
		switch {
		case listed:
			command.ValidArgsFunction = complete
		case takesServices(command) && strings.Contains(command.Use, "NAME..."):
			command.ValidArgsFunction = anyService
		case takesServices(command):
			command.ValidArgsFunction = firstOnly(anyService)
		case command.ValidArgsFunction == nil && !strings.Contains(command.Use, "FILE"):
			command.ValidArgsFunction = cobra.NoFileCompletions
		}
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			// It fails only for a flag that has been given a completion of its own.
			_ = command.RegisterFlagCompletionFunc(flag.Name, a.flagCompletion(flag))
		})
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit(root)
}

func (a *app) flagCompletion(flag *pflag.Flag) cobra.CompletionFunc {
	kind, _ := pflag.UnquoteUsage(flag)
	switch {
	case flag.Name == "namespace":
		return func(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return a.completeFrom(namespaceNames)(command, nil, typed)
		}
	case kind == "FILE", kind == "PATH", kind == "SOCKET":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case kind == "DIR":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	}
	return cobra.FixedCompletions(flagWords[flag.Name], cobra.ShellCompDirectiveNoFileComp)
}

// nameLister asks a cluster for names. It accepts a server's own copy of the registry, so it needs no quorum.
type nameLister func(context.Context, *api.Client) []string

// completeFrom offers the listed names that are not among the arguments already. It prints no error.
func (a *app) completeFrom(list nameLister) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		// With the shortest retry time, each server is tried once.
		client, err := a.dial(time.Nanosecond)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer client.Close()
		ctx, cancel := context.WithTimeout(command.Context(), completionTime)
		defer cancel()
		names := slices.DeleteFunc(list(ctx, client), func(name string) bool {
			// A shell expands what it is offered, so it is offered only valid names, which have nothing to expand.
			return !strings.HasPrefix(name, typed) || slices.Contains(args, name) || validate.Name(name) != nil
		})
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

// firstOnly completes only the first argument.
func firstOnly(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(command, args, typed)
	}
}

// thenFile completes the second argument as a file.
func thenFile(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 1 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return complete(command, args, typed)
	}
}

// beforeEquals completes the name in NAME=VALUE.
func beforeEquals(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		given := view.Map(args, func(arg string) string {
			name, _, _ := strings.Cut(arg, "=")
			return name
		})
		names, directive := complete(command, given, typed)
		names = view.Map(names, func(name string) string { return name + "=" })
		return names, directive | cobra.ShellCompDirectiveNoSpace
	}
}

// serviceNames lists the services and jobs that suit a command, or all if suits is nil.
func (a *app) serviceNames(suits func(*messages.ServiceStatus) bool) nameLister {
	return func(ctx context.Context, client *api.Client) (names []string) {
		request := &messages.ListServicesRequest{Namespace: a.namespace, Stale: true}
		services, _, _ := query.Services(ctx, client, request)
		for _, service := range services {
			if suits == nil || suits(service) {
				names = append(names, service.Name)
			}
		}
		return names
	}
}

func namespaceNames(ctx context.Context, client *api.Client) []string {
	services, _, err := query.Services(ctx, client, &messages.ListServicesRequest{AllNamespaces: true, Stale: true})
	if err != nil {
		return nil
	}
	secrets, _ := client.ListSecrets(ctx, &messages.ListSecretsRequest{AllNamespaces: true})
	return slices.Concat([]string{messages.DefaultNamespace},
		view.Map(services, (*messages.ServiceStatus).GetNamespace),
		view.Map(secrets.GetSecrets(), (*messages.SecretInfo).GetNamespace))
}

func nodeNames(ctx context.Context, client *api.Client) []string {
	nodes, _ := query.Nodes(ctx, client, true)
	return view.Map(nodes, (*messages.NodeInfo).GetName)
}

func (a *app) secretNames(ctx context.Context, client *api.Client) []string {
	reply, _ := client.ListSecrets(ctx, &messages.ListSecretsRequest{Namespace: a.namespace})
	return view.Map(reply.GetSecrets(), (*messages.SecretInfo).GetName)
}

func (a *app) volumeNames(ctx context.Context, client *api.Client) []string {
	reply, _ := client.ListVolumes(ctx, &messages.ListVolumesRequest{Namespace: a.namespace, Stale: true})
	return view.Map(reply.GetVolumes(), func(info *messages.VolumeInfo) string { return info.GetVolume().GetName() })
}

func poolNames(ctx context.Context, client *api.Client) []string {
	reply, _ := client.ListPools(ctx, &messages.ListPoolsRequest{Stale: true})
	return view.Map(reply.GetPools(), (*messages.PoolInfo).GetName)
}

func serverNames(ctx context.Context, client *api.Client) []string {
	reply, _ := client.ListServers(ctx, &messages.ListServersRequest{Stale: true, SkipLiveness: true})
	return view.Map(reply.GetServers(), (*messages.ServerInfo).GetName)
}

func tokenIDs(ctx context.Context, client *api.Client) []string {
	reply, _ := client.ListTokens(ctx, &messages.ListTokensRequest{})
	return view.Map(reply.GetTokens(), (*messages.TokenInfo).GetId)
}
