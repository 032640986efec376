// Package host is what differs between operating systems about looking after processes.
package host

import (
	"bytes"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a process as the kernel describes it.
type Process struct {
	PID, Parent, Group, Session int
	// Start is on the clock of Now. With the PID, it names one process for the whole of a boot.
	Start  uint64
	Zombie bool
	// Stopped is set while a signal keeps it from running.
	Stopped bool
}

// Uptime reads a clock that all processes share, that nobody can set, and that runs during suspend.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(uptimeClock, &now) // every supported kernel has it
	return time.Duration(now.Nano())
}

var isRoot = unix.Geteuid() == 0

// SharePipe lets a child that runs as another user open a pipe again, as /dev/stdout for example. A pipe has no name
// but those in /proc, which only that user and root can follow.
func SharePipe(fd int) {
	if isRoot {
		_ = unix.Fchmod(fd, 0o666) // macOS refuses, and does not need it
	}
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

// Variable returns a value from the environment that a process started with. That is not visible
// if it is empty or private, nor for a moment while the process changes its program.
func Variable(pid int, name string) (value string, visible bool) {
	block := environment(pid)
	prefix := []byte(name + "=")
	for pair := range bytes.SplitSeq(block, []byte{0}) {
		if rest, ok := bytes.CutPrefix(pair, prefix); ok {
			return string(rest), true
		}
	}
	return "", len(block) > 0
}
