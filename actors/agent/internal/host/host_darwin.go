package host

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// These are SSTOP and SZOMB of <sys/proc.h>.
const stopped, zombie = 4, 5

// uptimeClock, unlike its namesake on Linux, runs while the machine sleeps.
const uptimeClock = unix.CLOCK_MONOTONIC_RAW

// BootID names this boot of the machine.
func BootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}

// Now is no later than the Start of any process created after the call.
func Now() uint64 { return uint64(time.Now().UnixMicro()) }

// Find describes a process, if it exists.
func Find(pid int) (Process, bool) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return Process{}, false
	}
	return describe(info), true
}

// All describes every process that can be seen.
func All() []Process {
	infos, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	all := make([]Process, len(infos))
	for i := range infos {
		all[i] = describe(&infos[i])
	}
	return all
}

func describe(info *unix.KinfoProc) Process {
	pid := int(info.Proc.P_pid)
	session, _ := unix.Getsid(pid)
	return Process{
		PID: pid, Parent: int(info.Eproc.Ppid), Group: int(info.Eproc.Pgid), Session: session,
		Start:  uint64(info.Proc.P_starttime.Nano() / 1000),
		Zombie: info.Proc.P_stat == zombie, Stopped: info.Proc.P_stat == stopped,
		Name: unix.ByteSliceToString(info.Proc.P_comm[:]),
	}
}

// environment comes with the arguments before it.
func environment(pid int) []byte {
	block, _ := unix.SysctlRaw("kern.procargs2", pid)
	return block
}

// ExecutablePath returns the path that it is given: macOS cannot run a program that has been deleted.
func ExecutablePath(path string) string { return path }

// AdoptOrphans does nothing: macOS gives every orphan to launchd.
func AdoptOrphans() error { return nil }

// Orphans is always empty.
func Orphans() ([]int, bool) { return nil, true }

// Children returns a function that lists the children of any process. It is good for a moment only.
func Children() func(pid int) []int { return childrenByScan() }

// InnerPID is zero: macOS has no namespaces.
func InnerPID(int) int { return 0 }

// CanTag is false: macOS does not show the limits of another process.
func CanTag() bool { return false }

// WithTag only calls fork.
func WithTag(_ uint64, fork func()) { fork() }

// Tag is always zero.
func Tag(int) uint64 { return 0 }

// ResetIgnoredSignals does nothing: on macOS no signal is beyond the reach of os/signal.
func ResetIgnoredSignals() {}

// GoOnForkThread runs fork in a goroutine.
func GoOnForkThread(fork func()) { go fork() }

// NewGroup starts a child in a process group of its own. macOS has no signal for the death of its parent.
func NewGroup(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// IntoCgroup does nothing: macOS has none.
func IntoCgroup(*syscall.SysProcAttr, int) {}

// KillGroupOnDeath does nothing: macOS cannot kill a process for the death of another.
func KillGroupOnDeath(int) (cancel func(), err error) { return func() {}, nil }

// pipeClosedOnExec keeps forks out until both ends are marked, since macOS cannot do that in one step.
func pipeClosedOnExec(ends []int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := unix.Pipe(ends); err != nil {
		return err
	}
	unix.CloseOnExec(ends[0])
	unix.CloseOnExec(ends[1])
	return nil
}

// EnlargePipe reports false, since only the system sets the size of a pipe.
func EnlargePipe(int) bool { return false }
