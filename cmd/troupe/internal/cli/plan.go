package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

func (a *app) plan() *cobra.Command {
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
	return a.sending(command, func(ctx context.Context, client *api.Client, files declared) error {
		reply, err := client.Preview(ctx, &messages.PreviewRequest{Apply: files.request})
		if err != nil {
			return err
		}
		if a.json {
			return console.JSON(a.Out, view.NewPlan(reply))
		}
		view.NewPlan(reply).Describe(a.Out)
		return nil
	})
}
