package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTwoFreshStartsCannotBothWin(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a", "b")
	winner, errWinner := Open(path)
	loser, errLoser := Open(path)
	if err := errors.Join(errWinner, errLoser); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("Open created the directory")
	}
	if err := winner.Create(); err != nil {
		t.Fatal(err)
	}
	if err := loser.Create(); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("the second Create returned %v", err)
	}
	if err := errors.Join(loser.Close(), winner.Close()); err != nil {
		t.Fatal(err)
	}
	if again, err := Open(path); err != nil || again.Fresh() || again.Close() != nil {
		t.Errorf("reopening gave %v, %v", again, err)
	}
}

func TestOpenJudgesWhatItFinds(t *testing.T) {
	for _, test := range []struct{ file, text, complaint string }{
		{lockFile, "", ""},
		{formatFile + ".new", "trou", ""},
		{"." + formatFile + "1234", "trou", ""},
		{formatFile, formatPrefix + "1\n", ""},
		{formatFile, formatPrefix + "3\nmore\n", "newer"},
		{formatFile, "1\n", "not a Troupe data directory"},
		{"notes.txt", "", "not a Troupe data directory"},
	} {
		path := t.TempDir()
		if err := os.WriteFile(filepath.Join(path, test.file), []byte(test.text), 0o600); err != nil {
			t.Fatal(err)
		}
		dir, err := Open(path)
		if err == nil {
			err = errors.Join(dir.Create(), dir.Close())
		}
		if (err == nil) != (test.complaint == "") || err != nil && !strings.Contains(err.Error(), test.complaint) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
