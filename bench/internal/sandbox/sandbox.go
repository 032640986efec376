//go:build linux

// Package sandbox runs this program again as a worker, whose every descendant is its own to end.
//
// An isolated worker also has a network with only loopback, and sees cgroups that were made for it as
// the roots of their hierarchies. Nomad needs both: it can probe the network, and it makes its cgroups
// at those roots.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	roleVariable = "TROUPE_BENCH_WORKER"
	plainRole    = "plain"
	isolatedRole = "isolated"
	// An isolated worker closes this descriptor once it is set up, or first writes why it cannot be.
	verdictFD = 3
)

var (
	// ErrUnavailable means that no worker has begun, since it could not be isolated.
	ErrUnavailable = errors.New("the namespaces cannot be made")
	// ErrFailed means that the worker has failed, and has said why.
	ErrFailed = errors.New("the worker failed")
)

// Run runs a worker with this program's arguments and output. It gets SIGTERM when the context ends.
func Run(ctx context.Context) error {
	return supervise(worker(ctx, plainRole), func() error { return nil })
}

// RunIsolated is Run in new namespaces, for which it needs to be root.
func RunIsolated(ctx context.Context) (err error) {
	verdict, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer verdict.Close()
	defer theirs.Close()
	groups, err := enterCgroups()
	defer func() { err = errors.Join(err, groups.remove()) }()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	command := worker(ctx, isolatedRole)
	command.ExtraFiles = []*os.File{theirs}
	command.SysProcAttr.Cloneflags = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP
	err = supervise(command, func() error {
		theirs.Close()
		if reason, _ := io.ReadAll(verdict); len(reason) > 0 {
			return fmt.Errorf("%w: %s", ErrUnavailable, reason)
		}
		return nil
	})
	if command.Process == nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

func worker(ctx context.Context, role string) *exec.Cmd {
	command := exec.CommandContext(ctx, "/proc/self/exe")
	command.Args, command.Env = os.Args, append(os.Environ(), roleVariable+"="+role)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	// The worker has a session of its own, so that Ctrl-C does not reach the processes under test before the worker
	// hears of it.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	return command
}

func supervise(command *exec.Cmd, awaitSetUp func() error) error {
	// Pdeathsig is sent when the parent's thread ends, so this goroutine must keep its thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := command.Start(); err != nil {
		return err
	}
	refusal, err := awaitSetUp(), command.Wait()
	switch {
	case refusal != nil:
		return refusal
	case command.ProcessState.ExitCode() == 1:
		return ErrFailed
	}
	return err
}

// Enter says whether this process is a worker, and if so sets it up.
func Enter() (inside, isolated bool, err error) {
	role := os.Getenv(roleVariable)
	if role == "" {
		return false, false, nil
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return true, false, fmt.Errorf("become a subreaper: %w", err)
	}
	if role != isolatedRole {
		return true, false, nil
	}
	if err := checkNamespaces(); err != nil {
		return true, false, err
	}
	verdict := os.NewFile(verdictFD, "verdict")
	defer verdict.Close()
	if err := errors.Join(raiseLoopback(), remountCgroups()); err != nil {
		fmt.Fprint(verdict, err)
		return true, false, ErrFailed
	}
	return true, true, nil
}

// checkNamespaces verifies that the process really is in new namespaces. Otherwise a stray environment variable could
// make it replace the machine's own mounts.
func checkNamespaces() error {
	for _, kind := range []string{"net", "mnt", "cgroup"} {
		own, ownErr := os.Readlink("/proc/self/ns/" + kind)
		parents, parentsErr := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", os.Getppid(), kind))
		if err := errors.Join(ownErr, parentsErr); err != nil {
			return err
		}
		if own == parents {
			return fmt.Errorf("this process has no %s namespace of its own: unset %s", kind, roleVariable)
		}
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("raise loopback", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}
