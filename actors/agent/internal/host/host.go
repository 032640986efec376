// Package host has the operations on processes that differ between Linux and macOS.
package host

import (
	"bytes"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// MaxPipe is the most that a process can make a pipe hold without privilege.
const MaxPipe = 1 << 20

// Process is a process as the kernel describes it.
type Process struct {
	PID, Parent, Group, Session int
	// Start is on the clock of Now. With the PID, it identifies one process for the whole of a boot.
	Start  uint64
	Zombie bool
	// Stopped is set while a signal keeps it from running.
	Stopped bool
	// Name is the beginning of its program's name.
	Name string
}

// Uptime reads a clock that all processes share, that nobody can set, and that runs during suspend.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(uptimeClock, &now) // every supported kernel has it
	return time.Duration(now.Nano())
}

// Stdio is the standard input, output and error of a process.
type Stdio [3]*os.File

// Close closes them all. Any of them may be nil, or closed already.
func (s Stdio) Close() {
	for _, file := range s {
		file.Close()
	}
}

var isRoot = os.Geteuid() == 0

// Pipe returns a pipe that a child can open again, as /dev/stdout for example, even if it runs as another user. That is
// safe because a pipe has no name but those in /proc, which only that user and root can follow.
func Pipe() (reader, writer *os.File, err error) {
	reader, writer, err = os.Pipe()
	if err == nil {
		shareWithAllUsers(writer)
	}
	return reader, writer, err
}

// OutputPipe is like Pipe, but Go's poller knows nothing of it. The reader is a bare descriptor that does not block.
func OutputPipe() (reader int, writer *os.File, err error) {
	var ends [2]int
	if err := pipeClosedOnExec(ends[:]); err != nil {
		return 0, nil, os.NewSyscallError("pipe", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on an open pipe
	writer = os.NewFile(uintptr(ends[1]), "pipe")
	shareWithAllUsers(writer)
	return ends[0], writer, nil
}

func shareWithAllUsers(pipe *os.File) {
	if isRoot {
		_ = pipe.Chmod(0o666) // macOS refuses, and does not need it
	}
}

// StartOf returns the Start of a process, or zero if it is gone.
func StartOf(pid int) uint64 {
	p, _ := Find(pid)
	return p.Start
}

// Alive reports whether the process that had this PID and start still runs.
func Alive(pid int, start uint64) bool {
	p, ok := Find(pid)
	return ok && p.Start == start && !p.Zombie
}

func childrenByScan() func(pid int) []int {
	children := map[int][]int{}
	for _, p := range All() {
		children[p.Parent] = append(children[p.Parent], p.PID)
	}
	return func(pid int) []int { return children[pid] }
}

// WithDescendants returns those of the processes that are chosen, and those that descend from them. The members of a
// session count as descendants of its leader, since they cannot have joined it in any other way. A reused PID cannot
// mislead this: the leader must be among the processes, and the kernel gives out no PID that a session still has.
func WithDescendants(all []Process, chosen func(Process) bool) (found []Process) {
	below := map[int][]Process{}
	for _, p := range all {
		below[p.Parent] = append(below[p.Parent], p)
		below[p.Session] = append(below[p.Session], p)
	}
	seen := map[int]bool{}
	var add func(Process)
	add = func(p Process) {
		if seen[p.PID] {
			return
		}
		seen[p.PID] = true
		found = append(found, p)
		for _, descendant := range below[p.PID] {
			add(descendant)
		}
	}
	for _, p := range all {
		if chosen(p) {
			add(p)
		}
	}
	return found
}

// Getenv returns a value from the environment that a process started with. The environment is not visible if it is
// empty or private, nor for a moment while the process is in an exec.
func Getenv(pid int, name string) (value string, visible bool) {
	block := environment(pid)
	prefix := []byte(name + "=")
	for pair := range bytes.SplitSeq(block, []byte{0}) {
		if rest, ok := bytes.CutPrefix(pair, prefix); ok {
			return string(rest), true
		}
	}
	return "", len(block) > 0
}
