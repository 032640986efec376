package host

import (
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

// turnPoll is how often a fork that waits looks whether the one before it has made its child.
const turnPoll = 100 * time.Microsecond

// forkTurn is a fork in progress, for which this process has taken on a tag.
type forkTurn struct {
	tag    uint64
	thread int
	done   chan struct{}
}

var forkTurns struct {
	sync.Mutex
	current *forkTurn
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
	mine := &forkTurn{tag: tag, thread: unix.Gettid(), done: make(chan struct{})}
	var forked *forkTurn
	for {
		ahead := mine.begin(forked, own.Max)
		if ahead == nil {
			break
		}
		// A fork returns only when the child has loaded its program. Its tag is needed only until the child exists.
		if ahead.hasForked() {
			forked = ahead
			continue
		}
		select {
		case <-ahead.done:
		case <-time.After(turnPoll):
		}
	}
	fork()
	forkTurns.Lock()
	defer forkTurns.Unlock()
	if forkTurns.current == mine {
		forkTurns.current = nil
		_ = unix.Prlimit(0, unix.RLIMIT_LOCKS, &own, nil) // that may be a tag, if this keeper is a task of another
	}
	close(mine.done)
}

// begin takes the turn if it is free, or is still held by forked. Otherwise it returns the one to wait for.
func (t *forkTurn) begin(forked *forkTurn, hardLimit uint64) *forkTurn {
	forkTurns.Lock()
	defer forkTurns.Unlock()
	if forkTurns.current != nil && forkTurns.current != forked {
		return forkTurns.current
	}
	forkTurns.current = t
	_ = unix.Prlimit(0, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: t.tag, Max: hardLimit}, nil) // see WithTag
	return nil
}

func (t *forkTurn) hasForked() bool {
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
	if softAndHard := procField(pid, "limits", "Max file locks"); len(softAndHard) > 0 {
		limit.Cur, _ = strconv.ParseUint(softAndHard[0], 10, 64)
	}
	return limit.Cur
}
