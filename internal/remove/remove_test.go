package remove_test

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/internal/remove"
)

func run(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func TestATreeGoesWhateverItsModesAndItsLinksAreNotFollowed(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, `mkdir -p data task/a/b task/c; touch data/row task/a/b/f task/c/f
		ln -s "$PWD/data" task/a/link; ln -s data link; chmod 0 task/a/b; chmod 400 task/c; chmod 500 task/a task`)
	for _, name := range []string{"task", "link/", "missing"} {
		if err := remove.All(dir + "/" + name); err != nil {
			t.Error(err)
		}
		if _, err := os.Lstat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is still there: %v", name, err)
		}
	}
	run(t, dir, "test -e data/row")
}

func TestAPathInsideADirectoryIsNotReachedThroughALink(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, "mkdir data conf; touch data/key conf/key conf/other; ln -s data link")
	if err := remove.Inside(dir, "link/key"); !errors.Is(err, remove.ErrNotDirectory) {
		t.Errorf("got %v", err)
	}
	if err := remove.Inside(dir+"/link", "key"); !errors.Is(err, remove.ErrNotDirectory) {
		t.Errorf("for a directory that is itself a link, got %v", err)
	}
	if remove.Inside(dir+"/conf", "../data/key") == nil {
		t.Error("a path outside was accepted")
	}
	if err := errors.Join(remove.Inside(dir, "conf/key"), remove.Inside(dir, "missing/key")); err != nil {
		t.Error(err)
	}
	run(t, dir, "test -e data/key; test -e conf/other; test ! -e conf/key")
}

func TestATemporaryDirectoryGoesExceptForWhatIsKept(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, "mkdir -p volumes/empty tasks/1/a tasks/1/b tasks/2; touch state tasks/1/a/result tasks/1/b/input")
	if keptVolumes, err := remove.Ephemeral(dir, dir+"/volumes", dir+"/tasks/1/a"); keptVolumes || err != nil {
		t.Errorf("got %t, %v", keptVolumes, err)
	}
	run(t, dir, `test "$(echo $(find .))" = ". ./tasks ./tasks/1 ./tasks/1/a ./tasks/1/a/result"`)
}
