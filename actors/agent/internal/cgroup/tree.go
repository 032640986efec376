// Package cgroup limits and observes processes with either version of Linux's control groups.
//
// A [Tree] is the part of the hierarchy that this process may subdivide: beneath the cgroup that the agent was started
// in, or the one that it was given. A [Group] is a cgroup there for one task. A [Dir] reads any cgroup, such as one
// that a container engine has made.
//
// The usual libraries add a process to a group once it runs, by when it may have forked, and they link a D-Bus client.
// Here a process is in its group from its first instruction.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/plumbing"
)

const (
	cpu    = "cpu"
	memory = "memory"
	pids   = "pids"
	// unified is the name that /proc gives the single hierarchy of version 2, in place of a controller's.
	unified = ""

	// leaf holds the agent, the keeper and the tasks without limits under version 2, where a group that
	// passes controllers on can hold no process.
	leaf = "troupe-daemons"
)

var controllers = []string{cpu, memory, pids}

// Tree is the part of the machine's control groups that this process may subdivide.
type Tree struct {
	// dirs has a directory for each controller that can be used. Under version 2 they are all the same.
	dirs map[string]Dir
	isV2 bool

	mu      sync.Mutex
	enabled bool
}

// Variable names a group of version 2 that is delegated to the agent, for its tasks, though the agent is not in it.
const Variable = "TROUPE_CGROUP"

// Find returns this process's tree, and changes nothing. Its error says why no limit can be enforced.
func Find() (*Tree, error) { return findFor("self", os.Getenv(Variable)) }

// FindFor is what Find would return in another process, if Variable were not set.
func FindFor(pid int) (*Tree, error) { return findFor(strconv.Itoa(pid), "") }

func findFor(process, given string) (*Tree, error) {
	memberships, err := os.ReadFile("/proc/" + process + "/cgroup")
	if err != nil {
		return nil, errors.New("this system has no cgroups")
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	return find(string(memberships), string(mounts), given)
}

// Caveat says which limits cannot be enforced and why, from what Find has returned.
func Caveat(tree *Tree, err error) string {
	if err != nil {
		return plumbing.NoLimitsEnforced + ": " + err.Error()
	}
	missing := slices.DeleteFunc(slices.Clone(controllers), func(name string) bool { return tree.dirs[name] != "" })
	if len(missing) > 0 {
		return plumbing.SomeLimitsNotEnforced + ": the agent's cgroup lacks " + strings.Join(missing, " and ")
	}
	return ""
}

func find(memberships, mounts, given string) (*Tree, error) {
	own := mountedDirs(memberships, mounts)
	tree := &Tree{dirs: map[string]Dir{}}
	var refusal error
	for _, controller := range controllers {
		dir := own[controller]
		if dir != "" && dir.writable("tasks") {
			tree.dirs[controller] = dir
		} else if dir != "" {
			refusal = fmt.Errorf("the agent may not write to its cgroup %s", dir)
		}
	}
	switch {
	case len(tree.dirs) > 0:
		return tree, nil
	case refusal != nil:
		return nil, refusal
	case own[unified] == "":
		return nil, errors.New("no cgroups are mounted")
	case given != "":
		return findGiven(filepath.Clean(given), string(own[unified]))
	}
	return findUnified(string(own[unified]), strings.Contains("\n"+memberships, "\n0::/\n"))
}

// findUnified follows systemd's rule that only one program manages a cgroup. top is set for the root of a machine or
// a container.
func findUnified(dir string, top bool) (*Tree, error) {
	switch {
	case filepath.Base(dir) == leaf:
		dir = filepath.Dir(dir)
	case strings.HasSuffix(dir, ".service"):
		// With Delegate alone, systemd could not start the next agent in a group that had been subdivided.
		return nil, fmt.Errorf("the unit %s has no cgroup for tasks; use the units that come with Troupe, or from "+
			"systemd 254 set Delegate=yes and DelegateSubgroup=%s", filepath.Base(dir), leaf)
	case !top && !delegated(dir):
		run := "systemd-run --user --scope"
		if os.Geteuid() == 0 {
			run = "systemd-run --scope"
		}
		return nil, fmt.Errorf("the agent's cgroup is not delegated to it; start it with %s -p Delegate=yes", run)
	}
	return openUnified(Dir(dir))
}

// findGiven checks the group that Variable names. To put a process there, the kernel requires permission to write to
// the lowest group that contains both it and this process's own.
func findGiven(dir, own string) (*Tree, error) {
	if !Dir(dir).Has("cgroup.subtree_control") || !filepath.IsAbs(dir) {
		return nil, fmt.Errorf("%s is %s, which is not a cgroup; start the unit that holds it", Variable, dir)
	}
	common := dir
	for common != "/" && !strings.HasPrefix(own+"/", common+"/") {
		common = filepath.Dir(common)
	}
	if unix.Access(common+"/cgroup.procs", unix.W_OK) != nil {
		return nil, fmt.Errorf("the agent may not write to %s/cgroup.procs, and so cannot put tasks in %s", common, dir)
	}
	return openUnified(Dir(dir))
}

func openUnified(dir Dir) (*Tree, error) {
	if !dir.writable("cgroup.subtree_control") {
		return nil, fmt.Errorf("the agent may not write to its cgroup %s", dir)
	}
	tree := &Tree{dirs: map[string]Dir{}, isV2: true}
	for _, controller := range dir.words("cgroup.controllers") {
		if slices.Contains(controllers, controller) {
			tree.dirs[controller] = dir
		}
	}
	if len(tree.dirs) == 0 {
		return nil, fmt.Errorf("the agent's cgroup %s has none of the controllers cpu, memory and pids", dir)
	}
	return tree, nil
}

// pathsIn reads a /proc/PID/cgroup, and returns the path of the process's cgroup for each controller.
func pathsIn(memberships string) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(memberships) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	return paths
}

// mountedDirs finds the cgroups of a process by controller, from its /proc/PID/cgroup and from mountinfo.
func mountedDirs(memberships, mounts string) map[string]Dir {
	paths := pathsIn(memberships)
	dirs := map[string]Dir{}
	for line := range strings.Lines(mounts) {
		left, right, _ := strings.Cut(line, " - ")
		place, kind := strings.Fields(left), strings.Fields(right)
		if len(place) < 5 || len(kind) < 3 || kind[0] != "cgroup" && kind[0] != "cgroup2" {
			continue
		}
		mounted := []string{unified}
		if kind[0] == "cgroup" {
			mounted = strings.Split(kind[2], ",")
		}
		for _, controller := range mounted {
			if inner, err := filepath.Rel(place[3], paths[controller]); err == nil && filepath.IsLocal(inner) {
				dirs[controller] = Dir(filepath.Join(place[4], inner))
			}
		}
	}
	return dirs
}

func delegated(dir string) bool {
	for _, mark := range []string{"user.delegate", "trusted.delegate"} {
		if _, err := unix.Getxattr(dir, mark, nil); err == nil {
			return true
		}
	}
	// Not every systemd marks the group. But each writes down the properties of a scope.
	runtimeDir := "/run"
	if strings.Contains(dir, "/user@") {
		runtimeDir = "/run/user/" + strconv.Itoa(os.Geteuid())
	}
	return slices.Contains(Dir(runtimeDir+"/systemd/transient").words(filepath.Base(dir)), "Delegate=yes")
}

// WasReset reports whether somebody has turned off the controllers since they were turned on, as some versions of
// systemd do when they start a unit again. The limits of every group must then be set again.
func (t *Tree) WasReset() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for controller, dir := range t.dirs {
		if t.enabled && !slices.Contains(dir.words("cgroup.subtree_control"), controller) {
			t.enabled = false
			return true
		}
	}
	return false
}

// enableControllers lets the groups beneath a tree of version 2 have limits. The kernel refuses while the tree's own
// cgroup holds processes, so those are moved to leaf.
func (t *Tree) enableControllers(dir Dir) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	enable := "+" + strings.Join(slices.Sorted(maps.Keys(t.dirs)), " +")
	// A process may fork while the others are being moved.
	for try := 0; try < 10 && !t.enabled; try++ {
		err = dir.write("cgroup.subtree_control", enable)
		if !errors.Is(err, unix.EBUSY) {
			t.enabled = err == nil
			break
		}
		if err := os.Mkdir(dir.path(leaf), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		Dir(dir.path(leaf)).add(dir.PIDs())
	}
	return err
}

// RemoveGroups removes the groups whose names begin with a prefix, and kills what is in them.
func (t *Tree) RemoveGroups(prefix string) (err error) {
	for _, dir := range t.dirs {
		entries, _ := os.ReadDir(string(dir))
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), prefix) {
				err = errors.Join(err, Dir(dir.path(entry.Name())).remove())
			}
		}
	}
	return err
}
