package host

import (
	"bytes"
	"errors"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A tag is a number that a process passes on to all its descendants, whatever they do to their group, session,
// environment or user. It is kept as the soft limit on file locks, which Linux has not enforced since 2.4.25. Unlike a
// cgroup it needs no privilege, and costs two system calls.
//
// A child takes its limits from this process, and all threads share those. So forks take turns.

// turnCheck is how often a fork that waits looks whether the one before it has made its child.
const turnCheck = 100 * time.Microsecond

// turn is a fork in progress.
type turn struct {
	tag    uint64
	thread int
	over   chan struct{}
}

var turns struct {
	sync.Mutex
	current *turn
}

var ownLimit = sync.OnceValue(func() (limit unix.Rlimit) {
	_ = unix.Prlimit(0, unix.RLIMIT_LOCKS, nil, &limit) // if it fails, so does setting a tag
	return limit
})

// CanTag reports whether every tag fits in the limit.
func CanTag() bool { return strconv.IntSize == 64 && ownLimit().Max == unix.RLIM_INFINITY }

// WithTag gives a tag to the child that fork makes, from a goroutine that is locked to its thread. The child goes
// without one if the hard limit is lower than the tag.
func WithTag(tag uint64, fork func()) {
	own := ownLimit()
	mine := &turn{tag: tag, thread: unix.Gettid(), over: make(chan struct{})}
	var past *turn
	for {
		ahead := mine.begin(past, own.Max)
		if ahead == nil {
			break
		}
		// A fork returns only when the child has loaded its program. Its tag is needed only until the child exists.
		if ahead.hasForked() {
			past = ahead
			continue
		}
		select {
		case <-ahead.over:
		case <-time.After(turnCheck):
		}
	}
	fork()
	turns.Lock()
	defer turns.Unlock()
	if turns.current == mine {
		turns.current = nil
		_ = unix.Prlimit(0, unix.RLIMIT_LOCKS, &own, nil) // it may be the tag of a keeper above this one
	}
	close(mine.over)
}

// begin takes the turn if it is free, or is still held by past. Otherwise it returns the one to wait for.
func (t *turn) begin(past *turn, hardLimit uint64) *turn {
	turns.Lock()
	defer turns.Unlock()
	if turns.current != nil && turns.current != past {
		return turns.current
	}
	turns.current = t
	_ = unix.Prlimit(0, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: t.tag, Max: hardLimit}, nil) // see WithTag
	return nil
}

func (t *turn) hasForked() bool {
	children, _ := readPIDs("/proc/self/task/" + strconv.Itoa(t.thread) + "/children")
	return len(children) > 0 && Tag(children[len(children)-1]) == t.tag
}

// Tag returns a process's tag. For one that has none, it returns some other number.
func Tag(pid int) uint64 {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit); !errors.Is(err, unix.EPERM) {
		return limit.Cur
	}
	// Anybody may read this file, even of another user's process.
	limits, _ := readProc("/proc/" + strconv.Itoa(pid) + "/limits")
	_, rest, _ := bytes.Cut(limits, []byte("Max file locks"))
	soft, _, _ := bytes.Cut(bytes.TrimSpace(rest), []byte(" "))
	tag, _ := strconv.ParseUint(string(soft), 10, 64)
	return tag
}
