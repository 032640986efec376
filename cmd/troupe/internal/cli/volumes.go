package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

func (a *app) volumeCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:     "volume",
		Short:   "List the volumes, and give up those that are lost.",
		Example: "  troupe volume ls\n  troupe volume forget data",
	}, a.listVolumesCommand(), a.forgetVolumeCommand())
}

func (a *app) listVolumesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "ls [NAME]",
		Short:      "List the volumes, with the node that has the data of each.",
		Example:    "  troupe volume ls -A",
		SuggestFor: []string{"list"},
	}
	a.listingFlags(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		request := &messages.ListVolumesRequest{Namespace: a.namespace, AllNamespaces: a.allNamespaces}
		reply, err := client.ListVolumes(ctx, request)
		if err != nil {
			return err
		}
		volumes := slices.DeleteFunc(reply.Volumes, func(info *messages.VolumeInfo) bool {
			return len(args) > 0 && info.Volume.GetName() != args[0]
		})
		return printList(a, view.VolumeColumns, view.Map(volumes, view.NewVolume))
	})
}

func (a *app) forgetVolumeCommand() *cobra.Command {
	var request messages.ForgetVolumeRequest
	command := &cobra.Command{
		Use:   "forget NAME",
		Short: "Let a slot start on any node, with an empty volume.",
		Long: `Let a slot start on any node, with an empty volume. This is for when the node that has its data
will not be back. No data is deleted: it stays on that node, under the name that is printed.`,
		Example:    "  troupe volume forget data --slot 1",
		SuggestFor: []string{"rm", "delete"},
		Args: cobra.MatchAll(arguments("the name of a volume", 1, 1), names(1, 1),
			func(*cobra.Command, []string) error {
				if request.All && request.Owner != "" {
					return errors.New("give either --slot or --all")
				}
				return nil
			}),
	}
	a.namespaceFlag(command)
	command.Flags().Var(textFlag(&request.Owner, "SLOT"), "slot",
		"whose volume, as volume ls shows it; needed if several slots have one")
	command.Flags().BoolVar(&request.All, "all", false, "forget that of every slot")
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		request.Namespace, request.Name = a.namespace, args[0]
		reply, err := client.ForgetVolume(ctx, &request)
		for _, change := range reply.GetChanges() {
			a.Out.Linef("volume %s forgotten; its data stays on its node as %s",
				view.Name(a.namespace, request.Name), change.Name)
		}
		return err
	})
}
