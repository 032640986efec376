//go:build system

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ReleasedCommit is the last release.
const ReleasedCommit = "5816615"

// ReleasedSource is the directory that has the last release's files.
func ReleasedSource() string { return filepath.Join(os.Getenv(rootVariable), "released") }

// ReleasedBinary is the path of the last release's program.
func ReleasedBinary() string { return filepath.Join(ReleasedSource(), "bin", "troupe") }

// buildRelease takes the last release from the repository's history, and builds it. It may download modules,
// so it runs before the tests enter their namespaces.
func buildRelease() error {
	if err := os.Mkdir(ReleasedSource(), 0o755); err != nil {
		return err
	}
	archive := filepath.Join(ReleasedSource(), "source.tar")
	for _, command := range [][]string{
		{"git", "-C", "../..", "archive", "--output", archive, ReleasedCommit},
		{"tar", "-C", ReleasedSource(), "-xf", archive},
		{"go", "build", "-C", ReleasedSource(), "-buildvcs=false", "-ldflags=-s -w -X main.version=v0.0.0-released",
			"-o", ReleasedBinary(), "./cmd/troupe"},
		// A program that is built against the release needs more of its modules' go.mod files than its own build does.
		{"go", "-C", ReleasedSource(), "mod", "graph"},
	} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("build the release, which needs a clone with its history: %v: %w\n%s", command,
				err, output)
		}
	}
	return nil
}
