//go:build system

package system

import (
	"os"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

func TestCleaningUpLeavesWhatIsMountedOnTheTasksOwnDirectory(t *testing.T) {
	l := lab.New(t)
	l.Must(os.Mkdir(l.Path("set"), 0o755))
	l.Write("set/key", "precious")
	l.Servers("s1")
	l.Agent("a1")
	l.Write("value", "hidden")
	l.Run(0, "secret", "set", "key", "value")
	l.Apply(`troupe: 1
jobs:
  reader:
    command: mount --bind $LAB/set $TROUPE_TASK_DIR && echo $TROUPE_TASK_DIR >$LAB/dir
    files: {key: {secret: key}}
`, "--wait")
	dir := l.Lines("dir")[0]
	defer func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) }() // The agent may have its own namespace.
	if content, err := os.ReadFile(l.Path("set/key")); string(content) != "precious" {
		t.Errorf("the data set has %q: %v", content, err)
	}
}
