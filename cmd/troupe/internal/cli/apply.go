package cli

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile"
	"github.com/troupe/troupe/messages"
)

// fileFlags are those of a command that reads job files.
func (a *app) fileFlags(command *cobra.Command) {
	command.Flags().Var(&a.vars, "var", "value for ${var.KEY} in the files, or for a variable of Compose or Nomad; can be repeated")
	a.formatFlags(command)
	a.namespaceFlag(command)
}

// declared is a request, and the secrets whose values its files supply.
type declared struct {
	request *messages.ApplyRequest
	secrets []*messages.SetSecretRequest
}

func (a *app) readFiles(paths []string) (files declared, err error) {
	options := a.fileOptions()
	options.Secret = func(secret *messages.SetSecretRequest) { files.secrets = append(files.secrets, secret) }
	request, warnings, err := jobfile.Read(paths, options)
	if err != nil {
		return files, exit.Usage.Wrap(err)
	}
	a.warn(view.Map(warnings, jobfile.Warning.String)...)
	files.request, request.AppliedBy = request, applier()
	return files, nil
}

// apply stores the secrets last, so that files which are refused change none. Tasks wait for them.
func (d declared) apply(ctx context.Context, client *api.Client) (*messages.ApplyResponse, error) {
	reply, err := client.Apply(ctx, d.request)
	if err != nil {
		return nil, err
	}
	for _, change := range reply.Changes {
		if len(d.secrets) > 0 && change.Kind == "service" {
			// A new value rolls the service, so the revision to wait for is a later one.
			change.Revision, change.Iteration = 0, 0
		}
	}
	for _, secret := range d.secrets {
		secret.SetBy = d.request.AppliedBy
		if _, err := client.SetSecret(ctx, secret); err != nil {
			return reply, fmt.Errorf("the files are applied, but storing the secret %s failed: %w", secret.Name, err)
		}
	}
	return reply, nil
}

func (a *app) warn(warnings ...string) {
	for _, warning := range warnings {
		a.Err.Line(console.Yellow.Text("warning: "), console.Plain.Text(warning))
	}
}

func applier() string {
	name := strconv.Itoa(os.Getuid())
	if current, err := user.Current(); err == nil {
		name = strings.ToValidUTF8(current.Username, "?")
	}
	return name + "@" + machine.Name()
}

// sending makes a command one that reads job files, and calls a cluster with them.
func (a *app) sending(command *cobra.Command, work func(context.Context, *api.Client, declared) error) *cobra.Command {
	var files declared
	command.Args = arguments("a job file", 1, many)
	// A fault in a file is reported even where there is no cluster.
	command.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		files, err = a.readFiles(args)
		return err
	}
	a.timeoutFlag(command)
	a.fileFlags(command)
	a.stateFlag(command)
	return a.operating(command, func(ctx context.Context, client *api.Client, _ []string) error {
		a.warnOfPaths(files.request)
		return work(ctx, client, files)
	})
}

func (a *app) apply() *cobra.Command {
	command := &cobra.Command{
		Use:   "apply FILE...",
		Short: "Store the services, jobs and pools of job files.",
		Long: `Store the services, jobs and pools of job files, all or none. What is unchanged is left alone.
A FILE of - is standard input.`,
		Example:    "  troupe apply shop.yaml --var tag=1.4 --wait --timeout 5m",
		SuggestFor: []string{"deploy", "submit", "up"},
	}
	wait := command.Flags().Bool("wait", false, "wait until the jobs have ended and the services are healthy")
	return a.sending(command, func(ctx context.Context, client *api.Client, files declared) error {
		reply, err := files.apply(ctx, client)
		view.Changes(a.Out, reply.GetChanges())
		if err != nil || !*wait {
			return err
		}
		return follow.Applied(ctx, client, a.Console, started(files.request, reply.Changes))
	})
}

// started leaves out what the files declare to be stopped, since that is already as they want it.
func started(request *messages.ApplyRequest, changes []*messages.Change) []*messages.Change {
	stopped := map[string]bool{}
	for _, service := range request.Services {
		stopped[view.Name(service.Spec.Namespace, service.Spec.Name)] = service.Spec.Stopped
	}
	return slices.DeleteFunc(slices.Clone(changes), func(change *messages.Change) bool {
		return stopped[view.Name(change.Namespace, change.Name)]
	})
}

func (a *app) validate() *cobra.Command {
	command := &cobra.Command{
		Use:     "validate FILE...",
		Short:   "Check job files, without a cluster.",
		Example: "  troupe validate shop.yaml --var tag=1.4",
		Args:    arguments("a job file", 1, many),
		RunE: func(_ *cobra.Command, args []string) error {
			files, err := a.readFiles(args)
			if err != nil {
				return err
			}
			request := files.request
			for _, pool := range jobfile.UnknownPools(request) {
				a.warn("the pool " + pool + " is claimed but not declared here, so the cluster must have it already")
			}
			jobs := 0
			for _, service := range request.Services {
				if service.Spec.IsJob() {
					jobs++
				}
			}
			a.Out.Linef("valid: %s, %s and %s", units.Count(len(request.Services)-jobs, "service"),
				units.Count(jobs, "job"), units.Count(len(request.Pools), "pool"))
			return nil
		},
	}
	a.fileFlags(command)
	return command
}

func (a *app) wait() *cobra.Command {
	command := &cobra.Command{
		Use:   "wait NAME...",
		Short: "Wait until jobs have ended and services are healthy.",
		Long: `Wait until jobs have ended and services are healthy, or until what is loaded has been placed. The
exit status is 1 if any has failed, is stopped, or comes after one that has or is.`,
		Example: "  troupe wait migrate web --timeout 5m",
		Args:    names(1, many),
	}
	a.timeoutFlag(command)
	a.namespaceFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		services, _, err := query.Services(ctx, client, &messages.ListServicesRequest{Namespace: a.namespace, Names: distinct(args)})
		if err != nil {
			return err
		}
		return follow.Wait(ctx, client, a.Console, services)
	})
}
