package program

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// BuildOutside builds the main package in dir as a user would: in a module of its own, which depends on the Troupe
// in the directory troupe and cannot import its internal packages. The binary is written to output.
func BuildOutside(dir, troupe, output string) error {
	troupe, err := filepath.Abs(troupe)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "outside-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := os.CopyFS(scratch, os.DirFS(dir)); err != nil {
		return err
	}
	for _, args := range [][]string{
		{"mod", "init", "example.com/user"},
		{"work", "init", ".", troupe},
		{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", output, "."},
	} {
		cmd := exec.Command("go", args...)
		cmd.Dir = scratch
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK="+filepath.Join(scratch, "go.work"))
		if text, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("go %v: %w\n%s", args, err, text)
		}
	}
	return nil
}
