//go:build system

package system

import (
	"os"
	"path/filepath"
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

func TestCleaningUpLeavesWhatATaskHasMounted(t *testing.T) {
	l := lab.New(t)
	l.Must(os.Mkdir(l.Path("set"), 0o755))
	l.Write("set/key", "precious")
	l.Write("job.yaml", `troupe: 1
jobs:
  local:
    command: cd $TROUPE_TASK_DIR; mkdir in; mount --bind $LAB/set in
`)
	// The mounts end with the namespace.
	l.Command("unshare", "--mount", "env", "TMPDIR="+l.Dir, lab.Binary(), "run", "--local", "job.yaml").Start().Wait()
	if mountPoints, _ := filepath.Glob(l.Path("troupe-*/tasks/tasks/*/*/in")); len(mountPoints) != 1 {
		t.Errorf("a local run left the mount points %v", mountPoints)
	}

	l.Servers("s1")
	l.Agent("a1")
	l.Write("value", "hidden")
	l.Run(0, "secret", "set", "key", "value")
	l.Apply(`troupe: 1
jobs:
  reader:
    command: touch own; mkdir in; mount --bind $LAB/set in; mount --bind $LAB/set conf; pwd >$LAB/dir
    files: {conf/key: {secret: key}}
`, "--wait")
	dir := l.Lines("dir")[0]
	for _, name := range []string{"in", "conf"} {
		// The agent may have its own namespace.
		defer func() { _ = syscall.Unmount(dir+"/"+name, syscall.MNT_DETACH) }()
	}
	l.Run(0, "rm", "reader")
	l.Await("the task's files to go", func() bool {
		_, err := os.Stat(dir + "/own")
		return err != nil
	})
	if content, err := os.ReadFile(l.Path("set/key")); string(content) != "precious" {
		t.Errorf("the data set has %q: %v", content, err)
	}
}
