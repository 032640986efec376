package keeper

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/idle"
)

// reservedFiles are kept from tasks, so that logs can be written and a client admitted when no more tasks fit.
const reservedFiles = 64

type signals struct{ child, terminate, resume chan os.Signal }

// setUpProcess drops whatever the process inherited that tasks must not, and subscribes to signals.
func setUpProcess() signals {
	closeInherited()
	// A thread that forks keeps its processor until the child has called exec.
	runtime.GOMAXPROCS(forkThreads + 2)
	debug.SetGCPercent(tightGCPercent)
	go idle.ReleaseMemory(context.Background())

	// A child inherits that a signal is ignored, but not that it is caught. Go catches the others itself.
	subscribe(syscall.SIGHUP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	s := signals{subscribe(syscall.SIGCHLD), subscribe(syscall.SIGTERM, syscall.SIGINT), subscribe(syscall.SIGCONT)}
	host.ResetIgnoredSignals()
	return s
}

func subscribe(signals ...os.Signal) chan os.Signal {
	received := make(chan os.Signal, 1)
	signal.Notify(received, signals...)
	return received
}

// closeInherited closes the descriptors that the agent had been given by its own parent. They are the ones that would
// survive an exec, as none that Go opens does.
func closeInherited() {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}

// taskLimit is how many tasks can have their two pipes. Go has raised the limit on open files to the hard limit by
// now, and gives children the original one. It would stop doing that if the limit were set here.
func taskLimit() int {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // the usual default is assumed otherwise
	return (int(min(limit.Cur, 1<<30)) - reservedFiles) / 2
}

// boundedFile is a file open for appending, which is emptied when it is full.
type boundedFile struct{ file *os.File }

func (b boundedFile) Write(p []byte) (int, error) {
	if info, err := b.file.Stat(); err == nil && info.Size()+int64(len(p)) > layout.MaxKeeperLog {
		if err := b.file.Truncate(0); err != nil {
			return 0, err
		}
	}
	return b.file.Write(p)
}
