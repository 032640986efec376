// Package program builds the troupe binary for tests, and runs it.
package program

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

// Build builds the binary at a path. It has a race detector if the tests have one.
func Build(path string) error {
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w -X main.version=v0.0.0-test", "-o", path}
	info, ok := debug.ReadBuildInfo()
	if ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	output, err := exec.Command("go", append(args, "github.com/troupe/troupe/cmd/troupe")...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("build troupe: %w\n%s", err, output)
	}
	return nil
}

// NoteSources looks at the binary's sources, which makes `go test` forget a cached result when one
// changes. It is called from a test two directories below the repository's root.
var NoteSources = sync.OnceValue(func() error {
	return filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == ".git":
			return fs.SkipDir
		case strings.HasSuffix(path, ".go"), entry.Name() == "go.mod":
			_, _ = os.Stat(path)
		}
		return nil
	})
})
