package staging

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/internal/filetree"
)

const dirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// tree reaches the paths in a directory through no link at all. An os.Root would follow one that stays inside, and so
// take a file that the task has moved for the input that it was.
type tree struct {
	top int
	// last is the directory at lastPath, which stays open for the next path. It may be top.
	last     int
	lastPath string
}

func openTree(dir string) (*tree, error) {
	top, err := unix.Open(dir, dirFlags, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	return &tree{top: top, last: top, lastPath: "."}, nil
}

func (t *tree) rewind() {
	if t.last != t.top {
		unix.Close(t.last)
	}
	t.last, t.lastPath = t.top, "."
}

func (t *tree) close() {
	t.rewind()
	unix.Close(t.top)
}

// parentOf returns the directory that holds a clean, relative path, which is open until the next call.
func (t *tree) parentOf(file string) (parent int, name string, _ error) {
	dir, name := path.Dir(file), path.Base(file)
	if dir == t.lastPath {
		return t.last, name, nil
	}
	t.rewind()
	for step := range strings.SplitSeq(dir, "/") {
		next, err := unix.Openat(t.last, step, dirFlags, 0)
		t.rewind()
		if err != nil {
			return 0, "", err
		}
		t.last = next
	}
	t.lastPath = dir
	return t.last, name, nil
}

// changeIn makes a change in a directory, even if that was sent or left without the permission to write.
func changeIn(dir int, change func() error) error {
	err := change()
	var stat unix.Stat_t
	if !errors.Is(err, unix.EACCES) || unix.Fstat(dir, &stat) != nil {
		return err
	}
	mode := uint32(stat.Mode) &^ unix.S_IFMT //nolint:unconvert // it is narrower on macOS
	if unix.Fchmod(dir, mode|0o300) != nil {
		return err
	}
	return errors.Join(change(), unix.Fchmod(dir, mode))
}

func unlink(parent int, name string, flags int) error {
	return changeIn(parent, func() error { return unix.Unlinkat(parent, name, flags) })
}

func readLink(parent int, name string) (target string, isLink bool) {
	buffer := make([]byte, filetree.MaxPath+1)
	size, err := unix.Readlinkat(parent, name, buffer)
	if err != nil {
		return "", false
	}
	return string(buffer[:size]), true
}

// openFile opens a regular file for reading, and blocks on nothing that has taken its place.
func openFile(parent int, name string) (*os.File, error) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		unix.Close(fd)
		return nil, unix.EINVAL
	}
	return os.NewFile(uintptr(fd), name), nil
}

// checkUnmounted fails if anything is mounted on or in a task's directory. That may show files from elsewhere, and
// even a look at it may hang. So only the kernel's list of mounts is asked.
func checkUnmounted(taskDir string) error {
	parent, err := filepath.EvalSymlinks(filepath.Dir(taskDir))
	if err != nil {
		return err
	}
	dir := filepath.Join(parent, filepath.Base(taskDir))
	mounts, err := host.MountPoints()
	if err != nil {
		// It is not wrapped, or the caller might take it that the task's directory is missing.
		return errors.New("cannot list the node's mounts: " + err.Error())
	}
	for _, mount := range mounts {
		if within(mount, dir) {
			return fmt.Errorf("it left something mounted at %q: unmount that before the task ends", mount)
		}
	}
	return nil
}
