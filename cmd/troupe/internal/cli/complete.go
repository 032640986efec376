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
	"github.com/troupe/troupe/internal/clientconfig"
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

// offerCompletions tells shells what can follow each command and each flag.
func (a *app) offerCompletions(root *cobra.Command) {
	services, nodes := a.offer(a.serviceNames(nil)), a.offer(nodeNames)
	onlyServices := a.offer(a.serviceNames(func(s *messages.ServiceStatus) bool { return !view.IsJob(s) }))
	secrets, volumes := a.offer(a.secretNames), a.offer(a.volumeNames)
	byCommand := map[string]cobra.CompletionFunc{
		"status": once(services), "tasks": once(services), "why": once(services), "logs": once(services), "events": once(services),
		"revisions": once(services), "endpoints": once(services), "rollback": once(services), "exec": once(services),
		"wait": services, "start": services, "load": services, "stop": services, "rm": services, "scale": beforeEquals(services),
		"restart": onlyServices, "rebalance": onlyServices, "rerun": a.offer(a.serviceNames(view.IsJob)),
		"node drain": once(nodes), "node resume": once(nodes), "node label": once(nodes), "node rm": once(nodes),
		"secret set": thenFile(secrets), "secret rm": once(secrets), "volume ls": once(volumes), "volume forget": once(volumes),
		"pools rm": once(a.offer(poolNames)), "server rm": once(a.offer(serverNames)), "token revoke": once(a.offer(tokenIDs)),
	}
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		if complete, ok := byCommand[strings.TrimPrefix(command.CommandPath(), "troupe ")]; ok {
			command.ValidArgsFunction = complete
		} else if command.ValidArgsFunction == nil && !strings.Contains(command.Use, "FILE") {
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
	switch kind, _ := pflag.UnquoteUsage(flag); {
	case flag.Name == "namespace":
		return func(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return a.offer(namespaces)(command, nil, typed)
		}
	case kind == "FILE", kind == "SOCKET":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case kind == "DIR":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	}
	return cobra.FixedCompletions(flagWords[flag.Name], cobra.ShellCompDirectiveNoFileComp)
}

// lister returns names. A server's own copy of the registry will do, so that it needs no quorum.
type lister func(context.Context, *api.Client) []string

// offer completes the names that are not among the arguments already. Whatever goes wrong, it says nothing.
func (a *app) offer(list lister) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		config, _, err := clientconfig.Find(a.config)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		// With the least patience, each server is tried once.
		client, err := api.NewClient(api.ClientConfig{Servers: config.Servers, Token: config.Token, Patience: time.Nanosecond})
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer client.Close()
		ctx, cancel := context.WithTimeout(command.Context(), completionTime)
		defer cancel()
		names := slices.DeleteFunc(list(ctx, client), func(name string) bool {
			// A shell expands what it is offered, and a name has nothing to expand.
			return !strings.HasPrefix(name, typed) || slices.Contains(args, name) || validate.Name(name) != nil
		})
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

// once completes only the first argument.
func once(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(command, args, typed)
	}
}

// thenFile is once, with a file for the second argument.
func thenFile(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 1 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return once(complete)(command, args, typed)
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
		return view.Map(names, func(name string) string { return name + "=" }), directive | cobra.ShellCompDirectiveNoSpace
	}
}

// serviceNames lists the services and jobs that suit a command, or all if suits is nil.
func (a *app) serviceNames(suits func(*messages.ServiceStatus) bool) lister {
	return func(ctx context.Context, client *api.Client) (names []string) {
		services, _, _ := query.Services(ctx, client, &messages.ListServicesRequest{Namespace: a.namespace, Stale: true})
		for _, service := range services {
			if suits == nil || suits(service) {
				names = append(names, service.Name)
			}
		}
		return names
	}
}

func namespaces(ctx context.Context, client *api.Client) []string {
	services, _, err := query.Services(ctx, client, &messages.ListServicesRequest{AllNamespaces: true, Stale: true})
	if err != nil {
		return nil
	}
	secrets, _ := client.ListSecrets(ctx, &messages.ListSecretsRequest{AllNamespaces: true})
	return slices.Concat([]string{messages.DefaultNamespace},
		view.Map(services, (*messages.ServiceStatus).GetNamespace), view.Map(secrets.GetSecrets(), (*messages.SecretInfo).GetNamespace))
}

func nodeNames(ctx context.Context, client *api.Client) []string {
	nodes, _ := query.Nodes(ctx, client, &messages.ListNodesRequest{Stale: true})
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
