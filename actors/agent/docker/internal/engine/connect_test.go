package engine

import (
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
)

func TestASocketThatMayNotBeOpenedComesWithARemedy(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "docker.sock")
	if err := os.WriteFile(socket, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	says := func(want string) {
		t.Helper()
		text := deniedAt(socket).Error()
		if !strings.Contains(text, "may not open "+socket) || !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
	says("let one of its groups open the socket")

	// Only root can give a file to another group, and root's own is no group to join.
	group, err := user.LookupGroupId("1")
	if err != nil || os.Chown(socket, -1, 1) != nil || os.Chmod(socket, 0o660) != nil {
		return
	}
	says("usermod -aG " + group.Name)
}
