//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// seccompNotif and seccompResponse are the kernel's seccomp_notif and seccomp_notif_resp.
type seccompNotif struct {
	id uint64
	_  [72]byte
}

type seccompResponse struct {
	id    uint64
	_     [12]byte
	flags uint32
}

// delaySyncs holds up every fsync and fdatasync of the processes that start starts, and of their
// descendants, until the context ends. It returns the count of those calls.
//
// A seccomp filter hands just those calls to this process. A tracer would also stop each fork and
// exec, which are most of what short tasks do.
func delaySyncs(ctx context.Context, delay time.Duration, start func() error) (*atomic.Int64, error) {
	count, started := new(atomic.Int64), make(chan error)
	go func() {
		// The filter applies to this thread and its children. The thread stays locked, so it ends with the goroutine.
		runtime.LockOSThread()
		listener, err := filterSyncs()
		if err != nil {
			started <- fmt.Errorf("delaying syncs needs seccomp's user notification, of Linux 5.19 or later: %w", err)
			return
		}
		go serveSyncs(ctx, listener, delay, count)
		started <- start()
	}()
	return count, <-started
}

func filterSyncs() (listener uintptr, err error) {
	const (
		load    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		ifEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		answer  = unix.BPF_RET | unix.BPF_K
	)
	filter := []unix.SockFilter{
		{Code: load}, // The call's number comes first.
		{Code: ifEqual, K: unix.SYS_FSYNC, Jt: 2},
		{Code: ifEqual, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: answer, K: unix.SECCOMP_RET_ALLOW},
		{Code: answer, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	// The wait must be interruptible only by a kill. Otherwise a call that a signal interrupts is made again, and is
	// delayed twice.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags,
		uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, errno
	}
	return listener, nil
}

// serveSyncs delays each sync and then lets it proceed. It closes the listener when it returns. Any later sync then
// fails, so none can pass without its delay.
func serveSyncs(ctx context.Context, listener uintptr, delay time.Duration, count *atomic.Int64) {
	const lookEveryMillis = 100
	var held sync.WaitGroup
	defer unix.Close(int(listener))
	defer held.Wait()
	for ctx.Err() == nil {
		events := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		_, err := unix.Poll(events, lookEveryMillis)
		if err != nil && !errors.Is(err, unix.EINTR) || events[0].Revents&unix.POLLHUP != 0 {
			return
		}
		if events[0].Revents&unix.POLLIN == 0 {
			continue
		}
		var call seccompNotif
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV,
			uintptr(unsafe.Pointer(&call)))
		if errno != 0 {
			continue // The caller was interrupted, and will call again.
		}
		count.Add(1)
		held.Go(func() {
			// Go's timers can be a millisecond late.
			left := unix.NsecToTimespec(delay.Nanoseconds())
			for errors.Is(unix.Nanosleep(&left, &left), unix.EINTR) {
				continue
			}
			proceed := seccompResponse{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			for errno := unix.EINTR; errno == unix.EINTR; {
				_, _, errno = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND,
					uintptr(unsafe.Pointer(&proceed)))
			}
		})
	}
}
