package host

import (
	"errors"
	"math/big"
	"os"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ResetIgnoredSignals gives every signal that this process ignores its default action. It calls the kernel directly,
// since neither os/signal nor libc touches signals 32 to 34, which libc keeps for itself. glibc's posix_spawn leaves
// some of those ignored, for example in every program that make starts.
func ResetIgnoredSignals() {
	digits := strings.Join(procField(os.Getpid(), "status", "SigIgn:"), "")
	ignored, ok := new(big.Int).SetString(digits, 16)
	if !ok {
		return
	}
	// The kernel's sigaction differs between architectures, but on each it fits here and zeros are the default.
	var action [8]uint64
	setBytes := uintptr(len(digits) / 2)
	for bit := range ignored.BitLen() {
		if ignored.Bit(bit) == 1 {
			// It cannot fail for a signal that could be ignored.
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION,
				uintptr(bit+1), uintptr(unsafe.Pointer(&action)), 0, setBytes, 0, 0)
		}
	}
}

// NewGroup starts a child in a process group of its own. With dieWithParent it is killed when the thread that forked it
// ends, which covers the moment before KillGroupOnDeath can be called.
func NewGroup(dieWithParent bool) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setpgid: true}
	if dieWithParent {
		attr.Pdeathsig = syscall.SIGKILL
	}
	return attr
}

// IntoCgroup starts a child in the cgroup of version 2 that a descriptor is open on.
func IntoCgroup(attr *syscall.SysProcAttr, fd int) { attr.UseCgroupFD, attr.CgroupFD = true, fd }

// KillGroupOnDeath has the kernel kill a process group if this process dies before it calls cancel.
//
// A parent-death signal would reach a shell and spare its children. Instead this process holds both
// ends of an idle pipe, and each has KILL as its signal of readiness and the group as its owner.
// Whichever end the kernel closes first makes the other ready.
func KillGroupOnDeath(group int) (cancel func(), err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	set := func(command, value int) (err error) {
		for _, end := range ends {
			_, failure := unix.FcntlInt(uintptr(end), command, value)
			err = errors.Join(err, failure)
		}
		return err
	}
	cancel = func() {
		_ = set(unix.F_SETFL, 0) // cannot fail on an open pipe
		unix.Close(ends[0])
		unix.Close(ends[1])
	}
	err = errors.Join(set(unix.F_SETSIG, int(unix.SIGKILL)), set(unix.F_SETOWN, -group),
		set(unix.F_SETFL, unix.O_ASYNC))
	if err != nil {
		cancel()
		return nil, err
	}
	return cancel, nil
}
