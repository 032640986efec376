package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/messages"
)

const (
	// period is the kernel's default for a CPU quota, and leastQuota the least that it takes, in microseconds.
	period, leastQuota = 100_000, 1000
	// removeLimit is how long the processes of a group get to die.
	removeLimit = 2 * time.Second
)

// Group holds the processes of one task. It is safe for concurrent use.
type Group struct {
	tree *Tree
	name string

	mu     sync.Mutex
	limits messages.Limits
	// made has the directories that exist, by controller. A controller without a limit needs none.
	made map[string]string
}

// Group names a group, and makes nothing until it is given limits.
func (t *Tree) Group(name string) *Group {
	return &Group{tree: t, name: name, made: map[string]string{}}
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
		fresh, err := g.make(controller, parent)
		if err != nil {
			return err
		}
		// Version 2 would kill to meet the limit. Version 1 refuses with EBUSY.
		if controller == memory && running && amount != 0 && g.memoryInUse() > amount {
			refusal = ErrMemoryInUse
		} else if err := g.set(controller, amount); controller == memory && errors.Is(err, unix.EBUSY) {
			refusal = ErrMemoryInUse
		} else if err != nil {
			return err
		}
		if fresh && members != nil {
			for _, pid := range members() {
				_ = write(g.made[controller], "cgroup.procs", strconv.Itoa(pid)) // it may have exited
			}
		}
	}
	return refusal
}

// memoryInUse leaves out the cache of files, which the kernel can drop.
func (g *Group) memoryInUse() int64 {
	dir, file := g.made[memory], "memory.usage_in_bytes"
	if g.tree.unified {
		file = "memory.current"
	}
	used, _ := strconv.ParseInt(strings.Join(words(dir, file), ""), 10, 64)
	stat := words(dir, "memory.stat")
	for _, cache := range []string{"active_file", "inactive_file"} {
		size, _ := count(stat, cache)
		used -= int64(size)
	}
	return used
}

// count finds a value in the words of a file that has a name and a number on each line.
func count(words []string, name string) (uint64, bool) {
	at := slices.Index(words, name)
	if at < 0 || at+1 == len(words) {
		return 0, false
	}
	value, err := strconv.ParseUint(words[at+1], 10, 64)
	return value, err == nil
}

func (g *Group) make(controller, parent string) (fresh bool, err error) {
	if g.tree.unified {
		if err := g.tree.prepare(parent); err != nil {
			return false, err
		}
	}
	if g.made[controller] != "" {
		return false, nil
	}
	dir := parent + "/" + g.name
	err = os.Mkdir(dir, 0o755)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	g.made[controller] = dir
	return err == nil, nil
}

// set lifts the limit if the amount is zero.
func (g *Group) set(controller string, amount int64) error {
	dir, unified := g.made[controller], g.tree.unified
	spell := func(value int64) string {
		switch {
		case amount != 0:
			return strconv.FormatInt(value, 10)
		case unified || controller == pids:
			return "max"
		}
		return "-1"
	}
	quota := spell(max(amount*period/1000, leastQuota))
	switch {
	case controller == pids:
		return write(dir, "pids.max", spell(amount))
	case controller == cpu && unified:
		return write(dir, "cpu.max", quota+" "+strconv.Itoa(period))
	case controller == cpu:
		// Version 1 refuses a quota above that of an ancestor, which then is the limit.
		if err := write(dir, "cpu.cfs_quota_us", quota); !errors.Is(err, unix.EINVAL) {
			return err
		}
		return write(dir, "cpu.cfs_quota_us", "-1")
	// Swap must not stretch the limit. A kernel that does not count it lacks those files.
	case unified:
		_ = write(dir, "memory.swap.max", spell(0))
		return write(dir, "memory.max", spell(amount))
	}
	// The limit with swap can never be below the one without.
	_ = write(dir, "memory.memsw.limit_in_bytes", "-1")
	err := write(dir, "memory.limit_in_bytes", spell(amount))
	_ = write(dir, "memory.memsw.limit_in_bytes", spell(amount))
	return err
}

// Fork has the child that fork makes, with these attributes, born into the group. The calling
// goroutine must be locked to a thread other than the main one.
func (g *Group) Fork(attr *syscall.SysProcAttr, fork func()) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for controller, dir := range g.made {
		if g.tree.unified {
			fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			if err != nil {
				return err
			}
			defer unix.Close(fd)
			host.IntoCgroup(attr, fd)
			break
		}
		// Under version 1 a child is born where its parent's thread is, so the thread visits the group.
		// It counts as a process meanwhile, but memory is charged to the main thread's group.
		if limit := g.limits.Processes; controller == pids && limit > 0 {
			if err := g.set(pids, limit+1); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, g.set(pids, limit)) }()
		}
		const thisThread = "0"
		if err := write(dir, "tasks", thisThread); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, write(g.tree.dirs[controller], "tasks", thisThread)) }()
	}
	fork()
	return nil
}

// OutOfMemory reports whether the kernel has killed a process of the group for want of memory.
func (g *Group) OutOfMemory() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	dir, file := g.made[memory], "memory.oom_control"
	if g.tree.unified {
		// The one directory counts the kills for the machine's own shortage too, whichever limit it was made for.
		dir, file = cmp.Or(dir, g.made[cpu], g.made[pids]), "memory.events"
	}
	if dir == "" {
		return false
	}
	kills, _ := count(words(dir, file), "oom_kill")
	return kills > 0
}

// MachineKills returns how many processes the kernel has killed for memory in any group, if it counts those.
func MachineKills() (uint64, bool) { return count(words("/proc", "vmstat"), "oom_kill") }

// Remove kills what is left in the group, and removes it.
func (g *Group) Remove() (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, dir := range g.made {
		err = errors.Join(err, remove(dir))
	}
	clear(g.made)
	return err
}

func remove(dir string) error {
	deadline := time.Now().Add(removeLimit)
	for pause := time.Millisecond; ; pause *= 2 {
		err := unix.Rmdir(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
		for _, member := range words(dir, "cgroup.procs") {
			// A process of another PID namespace is listed as 0.
			if pid, _ := strconv.Atoi(member); pid > 0 && pid != os.Getpid() {
				_ = unix.Kill(pid, unix.SIGKILL) // it may have exited
			}
		}
		time.Sleep(pause)
	}
}
