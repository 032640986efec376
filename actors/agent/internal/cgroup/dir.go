package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/retry"
)

// Root is where systems mount the hierarchy of version 2, or a directory for each controller of version 1.
const Root = "/sys/fs/cgroup"

const (
	// removeTimeout is how long the processes of a cgroup get to die.
	removeTimeout = 2 * time.Second
	// oomPoll is the time between two looks at a cgroup that does not announce its changes.
	oomPoll = time.Second
	// eventDelay is more than the 10 ms for which the kernel holds back an event that closely follows another.
	eventDelay = 15 * time.Millisecond
	// ampleCache is more memory than a process takes in that time. The kernel frees the cache before it kills.
	ampleCache = 32 << 20
)

// Dir is the directory of a cgroup of either version, whoever made it. Any user can read it. The empty Dir stands for
// a cgroup that cannot be seen from here, and reads as one that has nothing in it.
type Dir string

// DirOf returns the cgroup that accounts for a process's memory, if its path contains the given name. The name guards
// against a PID from another namespace or machine. It looks only in the usual place, since another program may have
// mounted the hierarchy again where this process cannot read it.
func DirOf(pid int, name string) Dir { return dirOf(pid, name, memory) }

// CPUDirOf is DirOf for the cgroup that accounts for CPU time.
func CPUDirOf(pid int, name string) Dir { return dirOf(pid, name, "cpuacct") }

func dirOf(pid int, name, controllerV1 string) Dir {
	memberships, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	paths := pathsIn(string(memberships))
	for _, controller := range []string{controllerV1, unified} {
		dir := Dir(filepath.Join(Root, controller, paths[controller]))
		if strings.Contains(paths[controller], name) && dir.Has("cgroup.procs") {
			return dir
		}
	}
	return ""
}

func (d Dir) path(name string) string { return string(d) + "/" + name }

// Has reports whether the cgroup exists, and has a file.
func (d Dir) Has(file string) bool { return d != "" && unix.Access(d.path(file), unix.F_OK) == nil }

func (d Dir) writable(file string) bool {
	return unix.Access(string(d), unix.W_OK) == nil && unix.Access(d.path(file), unix.W_OK) == nil
}

func (d Dir) words(file string) []string {
	if d == "" {
		return nil
	}
	text, _ := os.ReadFile(d.path(file)) // the cgroup may have gone
	return strings.Fields(string(text))
}

// counter returns a value from a file that has a name and a number on each line.
func (d Dir) counter(file, name string) (uint64, bool) {
	words := d.words(file)
	at := slices.Index(words, name)
	if at < 0 || at+1 == len(words) {
		return 0, false
	}
	value, err := strconv.ParseUint(words[at+1], 10, 64)
	return value, err == nil
}

// write creates nothing, so a file that this kernel lacks is an fs.ErrNotExist.
func (d Dir) write(file, value string) error {
	fd, err := unix.Open(d.path(file), unix.O_WRONLY|unix.O_TRUNC|unix.O_CLOEXEC, 0)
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

// PIDs lists the processes in the cgroup, except those of another PID namespace, which the kernel lists as 0.
func (d Dir) PIDs() (pids []int) {
	for _, word := range d.words("cgroup.procs") {
		if pid, _ := strconv.Atoi(word); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// add moves processes into the cgroup. It skips those that have exited.
func (d Dir) add(pids []int) {
	for _, pid := range pids {
		_ = d.write("cgroup.procs", strconv.Itoa(pid))
	}
}

// fileCache returns how much of the cgroup's memory caches files. The kernel can drop that instead of killing.
func (d Dir) fileCache() int64 {
	active, _ := d.counter("memory.stat", "active_file")
	inactive, _ := d.counter("memory.stat", "inactive_file")
	return int64(active + inactive)
}

// CPUTime returns how much the processes of a cgroup that CPUDirOf has found have used, or zero if that cannot be read.
func (d Dir) CPUTime() time.Duration {
	if micros, isV2 := d.counter("cpu.stat", "usage_usec"); isV2 {
		return time.Duration(micros) * time.Microsecond
	}
	nanos, _ := strconv.ParseInt(strings.Join(d.words("cpuacct.usage"), ""), 10, 64)
	return time.Duration(nanos)
}

// OutOfMemory reports whether the kernel has killed a process of the cgroup for lack of memory.
func (d Dir) OutOfMemory() bool {
	kills, _ := d.OOMKills()
	return kills > 0
}

// OOMKills returns how many processes of the cgroup have been killed for memory, and whether it still exists.
func (d Dir) OOMKills() (count uint64, exists bool) {
	count, exists = d.counter("memory.events", "oom_kill")
	if exists {
		return count, true
	}
	return d.counter("memory.oom_control", "oom_kill") // version 1
}

// MachineOOMKills returns how many processes the kernel has killed for memory in any cgroup, if it counts those.
func MachineOOMKills() (uint64, bool) { return Dir("/proc").counter("vmstat", "oom_kill") }

// AwaitOutOfMemory waits until OutOfMemory is true, or returns false when ctx ends. It is for a cgroup that somebody
// else removes with its last process, perhaps within milliseconds of a kill. So while a kill may be near, it does not
// wait for an event that the kernel may hold back.
func (d Dir) AwaitOutOfMemory(ctx context.Context) (killed bool) {
	err := watch(ctx, d.path("memory.events"), func() bool {
		killed = d.OutOfMemory()
		near := d.fileCache() < ampleCache
		for end := time.Now().Add(eventDelay); near && !killed && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
			killed = d.OutOfMemory()
		}
		return !killed
	})
	for err != nil && !killed && retry.Sleep(ctx, oomPoll) {
		killed = d.OutOfMemory()
	}
	return killed
}

// remove kills what is in the cgroup, and removes it.
func (d Dir) remove() error {
	deadline := time.Now().Add(removeTimeout)
	for failures := 0; ; failures++ {
		err := unix.Rmdir(string(d))
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return fmt.Errorf("remove the cgroup %s: %w", d, err)
		}
		for _, pid := range d.PIDs() {
			if pid != os.Getpid() {
				_ = unix.Kill(pid, unix.SIGKILL) // it may have exited
			}
		}
		time.Sleep(backoff.Policy{First: time.Millisecond, Cap: time.Second}.Exact(failures))
	}
}
