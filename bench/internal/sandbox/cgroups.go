//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/bench/internal/lab"
)

// cgroups lists the directories of the cgroups that were made for a worker, one in each hierarchy.
type cgroups []string

// enterCgroups moves this process into new cgroups beneath its own. Even with an error it returns
// those that it has made.
func enterCgroups() (made cgroups, err error) {
	mounts, mountsErr := lab.Hierarchies()
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err := errors.Join(mountsErr, err); err != nil {
		return nil, err
	}
	for _, mount := range mounts {
		own, err := mount.Cgroup(string(memberships))
		if err != nil {
			return made, err
		}
		dir := filepath.Join(own, "troupe-bench-"+strconv.Itoa(os.Getpid()))
		if err := os.Mkdir(dir, 0o755); err != nil {
			return made, err
		}
		made = append(made, dir)
		if err := errors.Join(inheritCPUs(mount, dir), join(dir)); err != nil {
			return made, err
		}
	}
	return made, nil
}

// inheritCPUs copies the parent's settings to a new cgroup v1 cpuset, which accepts no process while it is empty.
func inheritCPUs(mount lab.Mount, dir string) error {
	if !mount.Controls("cpuset") {
		return nil
	}
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(filepath.Dir(dir), file))
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, file), value, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func join(dir string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(os.Getpid())), 0)
}

// remove takes this process back to where it was, and deletes the cgroups with all that is beneath them.
func (c cgroups) remove() (err error) {
	for _, root := range c {
		var dirs []string
		err = errors.Join(err, join(filepath.Dir(root)),
			filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					dirs = append(dirs, path)
				}
				return err
			}))
		for _, dir := range slices.Backward(dirs) {
			err = errors.Join(err, os.Remove(dir))
		}
	}
	return err
}

// remountCgroups replaces the inherited mounts, which show the whole of each hierarchy even in a
// cgroup namespace.
func remountCgroups() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	mounts, err := lab.Hierarchies()
	if err != nil {
		return err
	}
	for _, mount := range mounts {
		err := unix.Unmount(mount.Point, unix.MNT_DETACH)
		if err == nil {
			err = unix.Mount(mount.Type, mount.Point, mount.Type, 0, mount.Options)
		}
		if err != nil {
			return fmt.Errorf("mount %s again: %w", mount.Point, err)
		}
	}
	return nil
}
