package cli

import (
	"cmp"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/release"
)

type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func describeBuild(version string) build {
	source := release.Running()
	return build{Version: cmp.Or(version, source.Version), Commit: source.Commit, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
}

func (a *app) version(version string) *cobra.Command {
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this program.",
		Example: "  troupe version -o json",
		Args:    noArguments,
		RunE: func(*cobra.Command, []string) error {
			b := describeBuild(version)
			if a.json {
				return console.JSON(a.Out, b)
			}
			a.Out.Linef("troupe %s (%s, %s)", b.Version, b.Go, b.Platform)
			return nil
		},
	}
	a.outputFlag(command)
	return command
}
