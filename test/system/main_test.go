//go:build system

// Package system tests the real binary where that needs root: across networks, and under real faults.
package system

import (
	"os"
	"slices"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// Powering a machine off kills all its processes, so the tests' own must never count as one of them.
func TestListeningOnAMachineDoesNotMoveTheTestsThere(t *testing.T) {
	l := lab.New(t)
	m := l.Machine("m")
	for range 200 {
		l.Must(m.Listen().Close())
	}
	if slices.Contains(m.Processes(), os.Getpid()) {
		t.Error("the tests' process is on the machine")
	}
}
