//go:build system

// Package system tests the real binary where that needs root: across networks, and under real faults.
package system

import (
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }
