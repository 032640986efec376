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

// Trial does some work in an empty lab like this one, and sweeps it.
func (l *Lab) Trial(work func(*Lab) error) (err error) {
	trial := *l
	trial.processes = nil
	if trial.Dir, err = os.MkdirTemp(l.Dir, ""); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, trial.Sweep()) }()
	return work(&trial)
}

// endOrphans kills a generation at a time, since only a child's ID cannot pass to a stranger meanwhile.
func endOrphans() error {
	groups := keeperGroups{}
	for {
		family, err := Descendants()
		if err := errors.Join(err, groups.note(family)); err != nil {
			return err
		}
		if len(family) == 0 {
			return groups.remove()
		}
		children := slices.DeleteFunc(family, func(r Relative) bool { return r.Parent != os.Getpid() })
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
