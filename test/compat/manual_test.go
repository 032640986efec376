package compat

import (
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/test/internal/program"
)

// A test in test/system checks that the program lacks no name of the manual, and that it builds with the release.
func TestAProgramWithEveryNameOfTheReleasedManualBuilds(t *testing.T) {
	if err := program.NoteSources(); err != nil {
		t.Fatal(err)
	}
	if err := program.BuildOutside("testdata/manual", "../..", filepath.Join(t.TempDir(), "manual")); err != nil {
		t.Fatal(err)
	}
}
