package cgroup

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/messages"
)

// CPUPeriod is the kernel's default period for a CPU quota, in microseconds.
const CPUPeriod = 100_000

// CPUQuota converts thousandths of a CPU to microseconds in each period. The kernel takes no less than 1000.
func CPUQuota(millis int64) int64 { return max(millis*CPUPeriod/1000, 1000) }

// Group holds the processes of one task. It is safe for concurrent use.
type Group struct {
	tree *Tree
	name string

	mu     sync.Mutex
	limits messages.Limits
	// made has the directories that exist, by controller. A controller without a limit needs none.
	made map[string]Dir
}

// Group names a group, and makes nothing until it is given limits.
func (t *Tree) Group(name string) *Group {
	return &Group{tree: t, name: name, made: map[string]Dir{}}
}

// ErrMemoryInUse means that a group uses more memory than its new limit. It keeps the old one.
var ErrMemoryInUse = errors.New("more memory is in use than the new limit")

// Limit sets the limits for which there are controllers. If that takes a new directory, the processes
// that members lists are moved to it. After ErrMemoryInUse the other limits have been set.
func (g *Group) Limit(limits messages.Limits, members func() []int) (refusal error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limits = limits
	running := len(g.made) > 0
	for i, amount := range []int64{limits.CPUMillis, limits.MemoryBytes, limits.Processes} {
		controller := controllers[i]
		parent := g.tree.dirs[controller]
		if parent == "" || amount == 0 && g.made[controller] == "" {
			continue
		}
		created, err := g.makeDir(controller, parent)
		if err != nil {
			return err
		}
		// Version 2 would kill to meet the limit, so the use is checked first. Version 1 refuses with EBUSY.
		err = unix.EBUSY
		if controller != memory || !running || amount == 0 || g.memoryInUse() <= amount {
			err = g.set(controller, amount)
		}
		if controller == memory && errors.Is(err, unix.EBUSY) {
			refusal = ErrMemoryInUse
		} else if err != nil {
			return err
		}
		if created && members != nil {
			g.made[controller].add(members())
		}
	}
	return refusal
}

// memoryInUse leaves out the cache of files.
func (g *Group) memoryInUse() int64 {
	file := "memory.usage_in_bytes"
	if g.tree.isV2 {
		file = "memory.current"
	}
	used, _ := strconv.ParseInt(strings.Join(g.made[memory].words(file), ""), 10, 64)
	return used - g.made[memory].fileCache()
}

func (g *Group) makeDir(controller string, parent Dir) (created bool, err error) {
	if g.tree.isV2 {
		if err := g.tree.enableControllers(parent); err != nil {
			return false, err
		}
	}
	if g.made[controller] != "" {
		return false, nil
	}
	err = os.Mkdir(parent.path(g.name), 0o755)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	g.made[controller] = Dir(parent.path(g.name))
	return err == nil, nil
}

// set lifts the limit if the amount is zero.
func (g *Group) set(controller string, amount int64) error {
	dir := g.made[controller]
	isV2 := g.tree.isV2
	format := func(value int64) string {
		switch {
		case amount != 0:
			return strconv.FormatInt(value, 10)
		case isV2 || controller == pids:
			return "max"
		}
		return "-1"
	}
	quota := format(CPUQuota(amount))
	switch {
	case controller == pids:
		return dir.write("pids.max", format(amount))
	case controller == cpu && isV2:
		return dir.write("cpu.max", quota+" "+strconv.Itoa(CPUPeriod))
	case controller == cpu:
		// Version 1 refuses a quota above that of an ancestor, which then is the limit.
		if err := dir.write("cpu.cfs_quota_us", quota); !errors.Is(err, unix.EINVAL) {
			return err
		}
		return dir.write("cpu.cfs_quota_us", "-1")
	// Swap must not stretch the limit. A kernel that does not count it lacks those files.
	case isV2:
		_ = dir.write("memory.swap.max", format(0))
		return dir.write("memory.max", format(amount))
	}
	// The limit with swap can never be below the one without.
	_ = dir.write("memory.memsw.limit_in_bytes", "-1")
	err := dir.write("memory.limit_in_bytes", format(amount))
	_ = dir.write("memory.memsw.limit_in_bytes", format(amount))
	return err
}

// Fork calls fork so that the child, which must have these attributes, starts inside the group. The calling
// goroutine must be locked to a thread other than the main one.
func (g *Group) Fork(attr *syscall.SysProcAttr, fork func()) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for controller, dir := range g.made {
		if g.tree.isV2 {
			fd, err := unix.Open(string(dir), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			if err != nil {
				return err
			}
			defer unix.Close(fd)
			host.IntoCgroup(attr, fd)
			break
		}
		// Under version 1 a child starts in the cgroup of its parent's thread, so the thread joins the group.
		// It counts as a process meanwhile, but memory is charged to the main thread's group.
		if limit := g.limits.Processes; controller == pids && limit > 0 {
			if err := g.set(pids, limit+1); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, g.set(pids, limit)) }()
		}
		const thisThread = "0"
		if err := dir.write("tasks", thisThread); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, g.tree.dirs[controller].write("tasks", thisThread)) }()
	}
	fork()
	return nil
}

// OutOfMemory reports whether the kernel has killed a process of the group for lack of memory.
func (g *Group) OutOfMemory() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	// Under version 2 the one directory also counts kills for the machine's own shortage, whichever limit it is for.
	return cmp.Or(g.made[memory], g.made[cpu], g.made[pids]).OutOfMemory()
}

// Remove kills what is left in the group, and removes it.
func (g *Group) Remove() (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, dir := range g.made {
		err = errors.Join(err, dir.remove())
	}
	clear(g.made)
	return err
}
