package cli

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/settings"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/inputs"
	"github.com/troupe/troupe/jobfile"
	"github.com/troupe/troupe/messages"
)

func (a *app) applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "apply FILE...",
		Short: "Store the services, jobs and pools of job files.",
		Long: `Store the services, jobs and pools of job files, all or none. What is unchanged is left alone.
A FILE of - is standard input.`,
		Example:    "  troupe apply shop.yaml --var tag=1.4 --wait --timeout 5m",
		SuggestFor: []string{"deploy", "submit", "up"},
	}
	wait := command.Flags().Bool("wait", false, "wait until the jobs have ended and the services are healthy")
	return a.withJobFiles(command, func(ctx context.Context, client *api.Client, work submission) error {
		if err := a.sendFiles(ctx, client, work, true); err != nil {
			return err
		}
		reply, err := work.apply(ctx, client)
		view.Changes(a.Out, reply.GetChanges())
		if err != nil || !*wait {
			return err
		}
		return follow.Applied(ctx, client, a.Console, withoutStopped(work.request, reply.Changes))
	})
}

// withoutStopped leaves out what the files declare to be stopped, since there is nothing to wait for.
func withoutStopped(request *messages.ApplyRequest, changes []*messages.Change) []*messages.Change {
	stopped := map[string]bool{}
	for _, service := range request.Services {
		stopped[view.Name(service.Spec.Namespace, service.Spec.Name)] = service.Spec.Stopped
	}
	return slices.DeleteFunc(changes, func(change *messages.Change) bool {
		return stopped[view.Name(change.Namespace, change.Name)]
	})
}

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "plan FILE...",
		Short: "Show what applying job files would change, and where their tasks would go.",
		Long: `Show what applying job files would do, and store nothing: each key that would change, the tasks that
would be stopped, where new ones would go, what would wait, and what would move or be preempted.

The exit status is 0 if the files could be applied, even if tasks would wait. Otherwise it is
what apply's would be.`,
		Example:    "  troupe plan shop.yaml --var tag=1.4\n  troupe plan shop.yaml -o json",
		SuggestFor: []string{"diff", "preview", "dry-run"},
	}
	a.outputFlag(command)
	return a.withJobFiles(command, func(ctx context.Context, client *api.Client, work submission) error {
		if err := a.nameFiles(ctx, work); err != nil {
			return err
		}
		if err := query.CheckUnderstood(ctx, client, work.request); err != nil {
			return err
		}
		request := &messages.PreviewRequest{Apply: work.request}
		for _, secret := range work.secrets {
			namespace := cmp.Or(secret.Namespace, messages.DefaultNamespace)
			request.SuppliedSecrets = append(request.SuppliedSecrets, namespace+"/"+secret.Name)
		}
		reply, err := client.Preview(ctx, request)
		if err != nil {
			return err
		}
		return a.printResult(view.NewPlan(reply))
	})
}

func (a *app) waitCommand() *cobra.Command {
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
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		request := &messages.ListServicesRequest{Namespace: a.namespace, Names: distinct(args)}
		services, _, err := query.Services(ctx, client, request)
		if err != nil {
			return err
		}
		return follow.Ready(ctx, client, a.Console, services)
	})
}

// jobFileFlags are those of a command that reads job files.
func (a *app) jobFileFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.Var((*settings.Pairs)(&a.fileOptions.Vars), "var",
		"value for ${var.KEY} in the files, or for a variable of Compose or Nomad; can be repeated")
	flags.Var(flagOf(&a.fileOptions.Format, "FORMAT", jobfile.ParseFormat), "format",
		"troupe, compose, fleet or nomad (default: by name and content)")
	flags.BoolVar(&a.fileOptions.Strict, "strict", false, "make every warning about the files an error")
	a.namespaceFlag(command)
}

func (a *app) stateFlag(command *cobra.Command) {
	command.Flags().Var(flagOf(&a.fileOptions.State, "STATE", jobfile.ParseState), "state",
		"running, loaded or stopped, whatever the files say")
}

func (a *app) jobFileOptions() jobfile.Options {
	options := a.fileOptions
	options.Namespace = a.namespace
	options.Stdin = a.stdin
	return options
}

// submission is what a command sends to a cluster: a request, the secrets whose values its files supply, and the
// files that its tasks get.
type submission struct {
	request *messages.ApplyRequest
	secrets []*messages.SetSecretRequest
	// files is set by listFiles.
	files *inputs.Files
}

func (a *app) readJobFiles(paths []string) (work submission, err error) {
	options := a.jobFileOptions()
	options.Secret = func(secret *messages.SetSecretRequest) { work.secrets = append(work.secrets, secret) }
	request, warnings, err := jobfile.Read(paths, options)
	if err != nil {
		return work, exit.Usage.Wrap(err)
	}
	a.Err.Warn(view.Map(warnings, error.Error)...)
	request.AppliedBy = userAtHost()
	work.request = request
	return work, nil
}

// apply calls Apply. It stores the secrets afterwards, so that files which are refused change none.
// Tasks wait for their secrets meanwhile.
func (s submission) apply(ctx context.Context, client *api.Client) (*messages.ApplyResponse, error) {
	if err := query.CheckUnderstood(ctx, client, s.request); err != nil {
		return nil, err
	}
	reply, err := client.Apply(ctx, s.request)
	if err != nil {
		return nil, err
	}
	for _, change := range reply.Changes {
		if len(s.secrets) > 0 && change.Kind == "service" {
			// A new value rolls the service, so the revision to wait for is a later one.
			change.Revision, change.Iteration = 0, 0
		}
	}
	for _, secret := range s.secrets {
		secret.SetBy = s.request.AppliedBy
		if _, err := client.SetSecret(ctx, secret); err != nil {
			return reply, fmt.Errorf("the files are applied, but storing the secret %s failed: %w", secret.Name, err)
		}
	}
	return reply, nil
}

// checkPoolsDeclared refuses a request that a new cluster would refuse, so that none is created for it.
func (s submission) checkPoolsDeclared() error {
	if unknown := jobfile.UnknownPools(s.request); len(unknown) > 0 {
		return fmt.Errorf("there is no pool %s: declare it under pools, or take it out of claims", unknown[0])
	}
	return nil
}

// withJobFiles gives a command a body that calls a cluster with the job files that its arguments name.
func (a *app) withJobFiles(
	command *cobra.Command, body func(context.Context, *api.Client, submission) error,
) *cobra.Command {
	var work submission
	command.Args = arguments("a job file", 1, many)
	// A fault in a file is reported even where there is no cluster.
	command.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		work, err = a.readJobFiles(args)
		if err != nil {
			return err
		}
		return work.listFiles()
	}
	a.timeoutFlag(command)
	a.jobFileFlags(command)
	a.stateFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		a.warnOfRelativePaths(work.request)
		return body(ctx, client, work)
	})
}

// warnOfRelativePaths is for a request that is about to go to the cluster that was dialled.
func (a *app) warnOfRelativePaths(request *messages.ApplyRequest) {
	a.Err.Warn(relativePathWarnings(request, a.dialledDev)...)
}

// scriptProgram matches the program with which a script begins, if that can be told without running a shell.
var scriptProgram = regexp.MustCompile(`^\s*(?:exec\s+)?([\w./-]+)(?:[\s;]|$)`)

// relativePathWarnings returns a warning for each service that relies on the directory it was applied from.
// Only the node of `troupe dev` or of a local run starts tasks there, and only those without inputs or outputs.
func relativePathWarnings(request *messages.ApplyRequest, local bool) (warnings []string) {
	for _, service := range request.Services {
		template := service.Spec.GetTemplate()
		program := first(template.GetArgv())
		if match := scriptProgram.FindStringSubmatch(template.GetShell()); match != nil {
			program = match[1]
		}
		what, relative := "workdir", template.GetWorkdir()
		switch {
		case path.IsAbs(relative), template.GetContainer() != nil, local && !template.HasFiles():
			continue
		case relative != "":
		case strings.Contains(program, "/") && !path.IsAbs(program) && !strings.HasPrefix(program, "${"):
			what, relative = "program", program
		default:
			continue
		}
		if inputs.MayProvide(template, relative) {
			continue
		}
		task, remedy := "on an agent a task", "list it under inputs"
		if local {
			task = "a task with inputs or outputs"
		}
		if service.Source == commandJobSource {
			remedy = "--send it"
		}
		warnings = append(warnings, fmt.Sprintf("%s: the %s %s is relative, and %s does not start in "+
			"this directory: %s, or give a path from / that the nodes have",
			view.Name(service.Spec.Namespace, service.Spec.Name), what, relative, task, remedy))
	}
	return warnings
}
