package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/signals"
	"github.com/troupe/troupe/cmd/troupe/internal/ui"
)

func (a *app) ui() *cobra.Command {
	command := &cobra.Command{
		Use:   "ui",
		Short: "Open the dashboard in a browser.",
		Long: `Open the dashboard in a browser. It is served on a port of 127.0.0.1 until Ctrl-C, and can do what your
token can. It also prints a link, which signs one browser in. BROWSER names the program to open it with.`,
		Example: `  troupe ui
  troupe ui --config prod.yaml
  ssh -t -L 8484:127.0.0.1:8484 server troupe ui --port 8484 --no-open`,
		Args:       noArguments,
		SuggestFor: []string{"dashboard", "web", "gui"},
	}
	var port uint16
	command.Flags().Var(flagOf(&port, "PORT", parsePort), "port", "the port to serve on (default: any that is free)")
	noOpen := command.Flags().Bool("no-open", false, "only print the link")
	return a.operating(command, func(ctx context.Context, client *api.Client, _ []string) error {
		ctx, _, release := signals.Catch(ctx)
		defer release()
		return ui.Serve(ctx, client, a.Console, port, !*noOpen)
	})
}
