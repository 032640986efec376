package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Hierarchies returns the mounts of cgroups, of either version.
func Hierarchies() ([]Mount, error) {
	mounts, err := Mounts()
	return slices.DeleteFunc(mounts, func(m Mount) bool { return m.Type != "cgroup" && m.Type != "cgroup2" }), err
}

// Controls reports whether a hierarchy of version 1 has a controller.
func (m Mount) Controls(controller string) bool {
	return slices.Contains(strings.Split(m.Options, ","), controller)
}

// Cgroup returns the folder in a hierarchy that the text of /proc/PID/cgroup names.
func (m Mount) Cgroup(memberships string) (string, error) {
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controller, _, _ := strings.Cut(fields[1], ",")
		if m.Controls(controller) || controller == "" && m.Type == "cgroup2" {
			if path, err := filepath.Rel(m.Root, fields[2]); err == nil && filepath.IsLocal(path) {
				return filepath.Join(m.Point, path), nil
			}
		}
	}
	return "", fmt.Errorf("the process's cgroup is not under %s", m.Point)
}

// keeperGroups holds the path prefixes of the cgroups that the lab's keepers have made. A keeper names its groups
// troupe-INSTANCE-TASK, and leaves them behind when it is killed.
type keeperGroups map[string]bool

// note records the prefix of each process that is a task with limits.
func (k keeperGroups) note(descendants []Descendant) error {
	mounts, err := Hierarchies()
	own, _ := os.ReadFile("/proc/self/cgroup") // Without it, there are no cgroups.
	for _, process := range descendants {
		memberships, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", process.PID)) // It may have just gone.
		for _, mount := range mounts {
			group, _ := mount.Cgroup(string(memberships))
			// This process may itself be some other keeper's task.
			inherited, _ := mount.Cgroup(string(own))
			name := strings.SplitAfter(filepath.Base(group), "-")
			if group != inherited && len(name) == 3 && name[0] == "troupe-" {
				k[filepath.Join(filepath.Dir(group), name[0]+name[1])] = true
			}
		}
	}
	return err
}

// remove deletes the cgroups. Their processes must have ended.
func (k keeperGroups) remove() (err error) {
	for beginning := range k {
		parent, prefix := filepath.Split(beginning)
		entries, readErr := os.ReadDir(parent)
		err = errors.Join(err, readErr)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), prefix) {
				err = errors.Join(err, os.Remove(parent+entry.Name()))
			}
		}
	}
	return err
}
