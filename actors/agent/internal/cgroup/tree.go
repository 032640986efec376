// Package cgroup limits the processes of a task, with either version of Linux's control groups. It
// makes groups only beneath the one that the agent was started in, or the one that it was given.
//
// The usual libraries add a process to a group once it runs, by when it may have forked, and they link
// a D-Bus client. Here a process is in its group from its first instruction.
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
)

const (
	cpu    = "cpu"
	memory = "memory"
	pids   = "pids"

	// leaf holds the agent, the keeper and the tasks without limits under version 2, where a group that
	// passes controllers on can hold no process.
	leaf = "troupe-daemons"
)

var controllers = []string{cpu, memory, pids}

// Tree is the part of the machine's control groups that this process may subdivide.
type Tree struct {
	// dirs has a directory for each controller that can be used. Under version 2 they are all the same.
	dirs    map[string]string
	unified bool

	mu       sync.Mutex
	prepared bool
}

// Variable names a group of version 2 that is delegated to the agent, for its tasks, though the agent is not in it.
const Variable = "TROUPE_CGROUP"

// Find changes nothing. Its error says why no limit can be enforced.
func Find() (*Tree, error) { return findFor("self", os.Getenv(Variable)) }

// FindOwn is what Find would return in another process, were Variable not set.
func FindOwn(pid int) (*Tree, error) { return findFor(strconv.Itoa(pid), "") }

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
		return "no limits are enforced: " + err.Error()
	}
	if missing := tree.Missing(); len(missing) > 0 {
		return "some limits are not enforced: the agent's cgroup lacks " + strings.Join(missing, " and ")
	}
	return ""
}

func find(memberships, mounts, given string) (*Tree, error) {
	own := ownDirs(memberships, mounts)
	tree := &Tree{dirs: map[string]string{}}
	var refusal error
	for _, controller := range controllers {
		if dir := own[controller]; dir == "" {
			continue
		} else if writable(dir, "tasks") {
			tree.dirs[controller] = dir
		} else {
			refusal = fmt.Errorf("the agent may not write to its cgroup %s", dir)
		}
	}
	switch {
	case len(tree.dirs) > 0:
		return tree, nil
	case refusal != nil:
		return nil, refusal
	case own[""] == "":
		return nil, errors.New("no cgroups are mounted")
	case given != "":
		return findGiven(filepath.Clean(given), own[""])
	}
	return findUnified(own[""], strings.Contains("\n"+memberships, "\n0::/\n"))
}

// findUnified keeps to systemd's rule that a group has one manager. Top is set for the root of a
// machine or a container.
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
	return openUnified(dir)
}

// findGiven checks the group that Variable names. To put a process there, the kernel wants leave to write to the
// lowest group that contains both it and this process's own.
func findGiven(dir, own string) (*Tree, error) {
	if _, err := os.Stat(dir + "/cgroup.subtree_control"); err != nil || !filepath.IsAbs(dir) {
		return nil, fmt.Errorf("%s is %s, which is not a cgroup; start the unit that holds it", Variable, dir)
	}
	common := dir
	for common != "/" && !strings.HasPrefix(own+"/", common+"/") {
		common = filepath.Dir(common)
	}
	if unix.Access(common+"/cgroup.procs", unix.W_OK) != nil {
		return nil, fmt.Errorf("the agent may not write to %s/cgroup.procs, and so cannot put tasks in %s", common, dir)
	}
	return openUnified(dir)
}

func openUnified(dir string) (*Tree, error) {
	if !writable(dir, "cgroup.subtree_control") {
		return nil, fmt.Errorf("the agent may not write to its cgroup %s", dir)
	}
	tree := &Tree{dirs: map[string]string{}, unified: true}
	for _, controller := range words(dir, "cgroup.controllers") {
		if slices.Contains(controllers, controller) {
			tree.dirs[controller] = dir
		}
	}
	if len(tree.dirs) == 0 {
		return nil, fmt.Errorf("the agent's cgroup %s has none of the controllers cpu, memory and pids", dir)
	}
	return tree, nil
}

// ownDirs finds this process's groups by controller. That of version 2 has the empty name.
func ownDirs(memberships, mounts string) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(memberships) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	dirs := map[string]string{}
	for line := range strings.Lines(mounts) {
		left, right, _ := strings.Cut(line, " - ")
		place, kind := strings.Fields(left), strings.Fields(right)
		if len(place) < 5 || len(kind) < 3 || kind[0] != "cgroup" && kind[0] != "cgroup2" {
			continue
		}
		mounted := []string{""}
		if kind[0] == "cgroup" {
			mounted = strings.Split(kind[2], ",")
		}
		for _, controller := range mounted {
			if inner, err := filepath.Rel(place[3], paths[controller]); err == nil && filepath.IsLocal(inner) {
				dirs[controller] = filepath.Join(place[4], inner)
			}
		}
	}
	return dirs
}

func writable(dir, file string) bool {
	return unix.Access(dir, unix.W_OK) == nil && unix.Access(dir+"/"+file, unix.W_OK) == nil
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
	return slices.Contains(words(runtimeDir+"/systemd/transient", filepath.Base(dir)), "Delegate=yes")
}

// Missing lists the controllers that cannot be used.
func (t *Tree) Missing() []string {
	return slices.DeleteFunc(slices.Clone(controllers), func(controller string) bool { return t.dirs[controller] != "" })
}

// WasReset reports whether somebody has turned off the controllers since they were turned on, as some versions of
// systemd do when they start a unit again. The limits of every group must then be set again.
func (t *Tree) WasReset() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for controller, dir := range t.dirs {
		if t.prepared && !slices.Contains(words(dir, "cgroup.subtree_control"), controller) {
			t.prepared = false
			return true
		}
	}
	return false
}

// prepare lets the groups beneath a tree of version 2 have limits.
func (t *Tree) prepare(dir string) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	enable := "+" + strings.Join(slices.Sorted(maps.Keys(t.dirs)), " +")
	// A process may fork while the others are being moved.
	for try := 0; try < 10 && !t.prepared; try++ {
		err = write(dir, "cgroup.subtree_control", enable)
		if !errors.Is(err, unix.EBUSY) {
			t.prepared = err == nil
			break
		}
		if err := os.Mkdir(dir+"/"+leaf, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		for _, pid := range words(dir, "cgroup.procs") {
			_ = write(dir+"/"+leaf, "cgroup.procs", pid) // it may have exited
		}
	}
	return err
}

// Sweep removes the groups whose names begin with a prefix, and kills what is in them.
func (t *Tree) Sweep(prefix string) (err error) {
	for _, dir := range t.dirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), prefix) {
				err = errors.Join(err, remove(dir+"/"+entry.Name()))
			}
		}
	}
	return err
}

func words(dir, file string) []string {
	text, _ := os.ReadFile(dir + "/" + file)
	return strings.Fields(string(text))
}

// write creates nothing, so a file that this kernel lacks is an fs.ErrNotExist.
func write(dir, file, value string) error {
	fd, err := unix.Open(dir+"/"+file, unix.O_WRONLY|unix.O_TRUNC|unix.O_CLOEXEC, 0)
	if err == nil {
		// Version 1 gives up on a memory limit if a signal is pending, whatever SA_RESTART says.
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Write(fd, []byte(value))
		}
		unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}
