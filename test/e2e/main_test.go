package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/test/internal/program"
)

const repository = "../.."

// binary is the program under test.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "e2e-")
	if err == nil {
		defer os.RemoveAll(dir)
		binary = filepath.Join(dir, "troupe")
		err = program.Build(binary)
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}
