// Troupe runs services and batch jobs, on one machine or many.
package main

import (
	"os"

	"github.com/troupe/troupe/cmd/troupe/internal/cli"
)

// version is set with -ldflags "-X main.version=v1.2.3", in place of what Go records.
var version string

func main() {
	os.Exit(cli.Main(version, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
