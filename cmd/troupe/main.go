// Troupe runs services and batch jobs, on one machine or many.
package main

import (
	"os"
	"runtime/debug"
	"slices"

	"github.com/troupe/troupe/cmd/troupe/internal/cli"
)

// version is set with -ldflags "-X main.version=v1.2.3", in place of what Go records.
var version string

func main() {
	if len(os.Args) > 1 && slices.Contains([]string{"server", "agent", "dev"}, os.Args[1]) {
		// Go exits 2 after a panic or a fatal error. That is the status of bad usage, for which systemd starts
		// no daemon again, so a daemon dies of SIGABRT instead.
		debug.SetTraceback("crash")
	}
	os.Exit(cli.Main(version, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
