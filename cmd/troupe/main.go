// Troupe runs services and batch jobs, on one machine or many.
package main

import (
	"os"
	"slices"

	"github.com/troupe/troupe/cmd/troupe/internal/cli"
	"github.com/troupe/troupe/cmd/troupe/internal/daemon"
	"github.com/troupe/troupe/cmd/troupe/internal/foreign/compose"
)

// version is set with -ldflags "-X main.version=v1.2.3", in place of what Go records.
var version string

func main() {
	if len(os.Args) > 1 && slices.Contains([]string{"server", "agent", daemon.KeeperCommand}, os.Args[1]) {
		compose.Discard()
	}
	os.Exit(cli.Main(version, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
