package e2e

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
	"testing"
)

const repository = "../.."

// binary is the program under test.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "e2e-")
	if err == nil {
		defer os.RemoveAll(dir)
		binary = filepath.Join(dir, "troupe")
		err = build()
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

// build gives the binary a race detector if the tests have one.
func build() error {
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w -X main.version=v0.0.0-test", "-o", binary}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	output, err := exec.Command("go", append(args, repository+"/cmd/troupe")...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("build troupe: %w\n%s", err, output)
	}
	return nil
}

// noteSources looks at the binary's sources, which makes `go test` forget a cached result when one changes.
var noteSources = sync.OnceValue(func() error {
	return filepath.WalkDir(repository, func(path string, entry fs.DirEntry, err error) error {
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
