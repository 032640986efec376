package daemon

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/daemon/internal/datadir"
)

func TestStateKeepsTheKeysOfANewerTroupe(t *testing.T) {
	dir, err := datadir.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	stored := []byte(`{"role": "agent", "restoring": true, "later": [1]}`)
	if err := errors.Join(dir.Create(), os.WriteFile(dir.Path(stateFileName), stored, 0o600)); err != nil {
		t.Fatal(err)
	}
	file, err := openState(dir)
	if err == nil {
		err = file.update(func(s *state) { s.Name, s.Restoring = "a1", false })
	}
	text, _ := os.ReadFile(dir.Path(stateFileName))
	got, want := strings.Join(strings.Fields(string(text)), ""), `{"later":[1],"name":"a1","role":"agent"}`
	if err != nil || got != want {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
}

func TestARegistryWithoutItsStateIsRefused(t *testing.T) {
	dir, err := datadir.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	if err := errors.Join(dir.Create(), os.Mkdir(dir.Path(etcdDir), 0o700)); err != nil {
		t.Fatal(err)
	}
	if _, err := openState(dir); err == nil || !strings.Contains(err.Error(), "daemon.json is missing") {
		t.Errorf("got %v", err)
	}
}
