package cli

import (
	"context"
	"os"
	"os/user"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/messages"
)

// retryTime is how long a call looks for a server that will answer it.
const retryTime = 5 * time.Second

// withClient gives a command a body that calls a cluster.
func (a *app) withClient(
	command *cobra.Command, body func(ctx context.Context, client *api.Client, args []string) error,
) *cobra.Command {
	a.configFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		client, closeClient, err := a.connect(command)
		if err != nil {
			return err
		}
		defer closeClient()
		ctx, cancel := a.withTimeout(command.Context())
		defer cancel()
		args, err = a.trimUnitSuffixes(ctx, client, command, args)
		if err != nil {
			return err
		}
		return body(ctx, client, args)
	}
	return command
}

// connect returns the client of a command, and a function that frees it.
func (a *app) connect(command *cobra.Command) (*api.Client, func(), error) {
	if a.dataDir != "" {
		return a.openDataDir(command)
	}
	client, err := a.dial(retryTime)
	return client, func() { client.Close() }, err
}

// dial returns a client of the cluster that the flags or the environment name.
func (a *app) dial(retryTime time.Duration) (*api.Client, error) {
	config, source, err := clientconfig.Find(a.configFile)
	if err != nil {
		return nil, err
	}
	client, err := newClient(config, retryTime)
	if err != nil {
		return nil, exit.Usage.Errorf("%s: %w", source, err)
	}
	a.dialledDev = config.Dev
	return client, nil
}

func newClient(config clientconfig.Config, retryTime time.Duration) (*api.Client, error) {
	return api.NewClient(api.ClientConfig{Servers: config.Servers, Token: config.Token, Patience: retryTime})
}

// withTimeout applies --timeout.
func (a *app) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if a.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, a.timeout)
}

// takesServices reports whether a command's arguments begin with the names of services or jobs.
func takesServices(command *cobra.Command) bool {
	return command.Parent() == command.Root() && strings.Contains(command.Use, "NAME")
}

// trimUnitSuffixes reads web@1.service as web@1, as fleetctl does, unless a service has the longer name.
func (a *app) trimUnitSuffixes(
	ctx context.Context, client *api.Client, command *cobra.Command, args []string,
) ([]string, error) {
	if !takesServices(command) {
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

// findService returns the status of one service or job.
func (a *app) findService(ctx context.Context, client *api.Client, name string) (*messages.ServiceStatus, error) {
	reply, err := client.ListServices(ctx, &messages.ListServicesRequest{Namespace: a.namespace, Names: []string{name}})
	if err != nil {
		return nil, err
	}
	if len(reply.Services) == 0 {
		return nil, exit.Failed.Errorf("there is no service or job %s", view.Name(a.namespace, name))
	}
	return reply.Services[0], nil
}

// userAtHost is the name under which the cluster records what this command does.
func userAtHost() string {
	name := strconv.Itoa(os.Getuid())
	if current, err := user.Current(); err == nil {
		name = strings.ToValidUTF8(current.Username, "?")
	}
	return name + "@" + machine.Name()
}
