package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Sweep is Close for a process that is a subreaper and has one lab in use. It also ends what the
// lab's processes leave behind: keepers, executors, tasks, and their mounts and cgroups.
func (l *Lab) Sweep() error {
	for _, process := range slices.Backward(l.processes) {
		process.Kill()
	}
	return errors.Join(endOrphans(), unmountBeneath(l.Dir), l.Close())
}

// InSublab runs some work in a new, empty lab with the same settings, and then sweeps that lab.
func (l *Lab) InSublab(work func(*Lab) error) (err error) {
	sublab := *l
	sublab.processes = nil
	if sublab.Dir, err = os.MkdirTemp(l.Dir, ""); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sublab.Sweep()) }()
	return work(&sublab)
}

// endOrphans kills the descendants one generation at a time. Only the ID of a direct child is safe to signal, since it
// cannot be reused until this process has reaped it.
func endOrphans() error {
	groups := keeperGroups{}
	for {
		descendants, err := Descendants()
		if err := errors.Join(err, groups.note(descendants)); err != nil {
			return err
		}
		if len(descendants) == 0 {
			return groups.remove()
		}
		children := slices.DeleteFunc(descendants, func(r Descendant) bool { return r.Parent != os.Getpid() })
		for _, child := range children {
			if err := unix.Kill(child.PID, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("kill %s (%d): %w", child.Program, child.PID, err)
			}
		}
		for _, child := range children {
			_, _ = unix.Wait4(child.PID, nil, 0, nil) // If it fails, the next round finds the child again.
		}
	}
}

func unmountBeneath(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	mounts, err := Mounts()
	for _, mount := range slices.Backward(mounts) {
		if strings.HasPrefix(mount.Point, dir+"/") {
			err = errors.Join(err, unix.Unmount(mount.Point, unix.MNT_DETACH))
		}
	}
	return err
}
