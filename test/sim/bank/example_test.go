package bank

import (
	"os"
	"os/exec"
	"testing"
)

// If this fails, run `go mod tidy` in examples/bank.
func TestTheExampleNeedsNoWorkspace(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-C", "../../../examples/bank", "-deps", ".")
	list.Env, list.Stderr = append(os.Environ(), "GOWORK=off", "GOPROXY=off"), t.Output()
	if err := list.Run(); err != nil {
		t.Fatal(err)
	}
}
