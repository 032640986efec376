package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

const (
	// forkers is how many tasks can be starting at once. Each start waits for the child's exec.
	forkers = 4
	// defaultPath serves a task that has no PATH.
	defaultPath = "/usr/local/bin:/usr/bin:/bin"
	// maxName bounds a name in a reason.
	maxName = 100
)

var (
	errNotOnPath = errors.New("no such program on the task's PATH")
	errNoCommand = errors.New("cannot start: the command is empty")
)

func (k *keeper) enqueue(t *task) {
	k.held[t.key] = t
	k.live++
	k.setOnExpiry(t, t.launch.OnExpiry)
	if t.ended() {
		return
	}
	// A tether takes as many files as a task's output does.
	if k.live+len(k.lease.holders) > k.maxLive {
		t.launch = nil
		k.endUnstarted(t, messages.TaskState_TASK_STATE_FAILED, fmt.Sprintf(
			"cannot start: the node's limit on open files allows %d tasks at once; raise it (ulimit -Hn)", k.maxLive))
		return
	}
	if k.predecessors.mustWait(t.launch) {
		k.predecessors.waiting = append(k.predecessors.waiting, t)
		return
	}
	k.queue = append(k.queue, t)
	k.queued.Signal()
}

// forkQueued starts processes for as long as the keeper lives.
func (k *keeper) forkQueued() {
	for {
		k.dequeue()()
	}
}

func (k *keeper) dequeue() (errand func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for {
		for len(k.queue)+len(k.errands) == 0 {
			k.queued.Wait()
		}
		if len(k.errands) > 0 {
			errand, k.errands[0] = k.errands[0], nil
			k.errands = k.errands[1:]
			return errand
		}
		t := k.queue[0]
		k.queue[0], k.queue = nil, k.queue[1:]
		if _, leased := k.lease.holders[t]; leased {
			k.enforceLease() // it may have run out while the task waited
		}
		launch := t.launch
		if launch == nil {
			continue
		}
		t.launch, t.born = nil, host.Now()
		if launch.Lifecycle == nil {
			main := k.newFamily(t)
			return func() { k.start(main, launch) }
		}
		t.ensemble = newEnsemble()
		go k.conduct(t, launch)
	}
}

// start starts a task that has no hooks and no sidecars.
func (k *keeper) start(main *family, launch *wire.Launch) {
	t, startedAt := main.task, time.Now()
	child, err := k.spawn(t.key, launch, main.tag)
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.forked(main, child.pid) {
		k.failStart(t, err)
		return
	}
	t.main, t.pid, t.start, t.output, t.habitat = main, child.pid, child.start, child.output, child.habitat
	k.tether(t)
	k.publish(t, &messages.TaskStatus{
		Task: t.key.Ref(), State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: startedAt.UnixNano(),
	})
	if t.stop != nil {
		k.signalStop(t, t.stop)
	} else if main.exited() {
		k.settle()
	}
	k.relimit(t)
}

func (k *keeper) failStart(t *task, err error) {
	t.stop = cmp.Or(t.stop, &stop{state: messages.TaskState_TASK_STATE_FAILED, reason: err.Error()})
	k.endUnstarted(t, t.stop.state, t.stop.reason)
	k.settle() // a stray may have been spared for its sake
}

type child struct {
	pid     int
	start   uint64
	output  *output
	habitat *habitat
}

// spawn starts a task's main process. Its error is the reason that the user sees.
func (k *keeper) spawn(key layout.Key, launch *wire.Launch, tag uint64) (child, error) {
	h, out, files, err := k.prepare(key, launch)
	if err != nil {
		return child{}, err
	}
	pid, err := h.fork(&wire.Command{Argv: launch.Argv}, files, host.NewGroup(launch.OnExpiry != nil), tag)
	unix.Close(files[1])
	unix.Close(files[2])
	if err != nil {
		out.close()
		k.vacate(key, h)
		return child{}, cannotStart(launch.Argv, err)
	}
	out.pump()
	started := child{pid: pid, output: out, habitat: h}
	if !host.CanTag() {
		process, _ := host.Find(pid) // it may be gone already
		started.start = process.Start
	}
	return started, nil
}

// recordStarts writes down when main processes started, by which the next keeper can tell them from others with the
// same PID. Until then it has their tags. Reading the time at once would slow a short task.
func (k *keeper) recordStarts() {
	for pid, f := range k.leaders {
		t := f.task
		if t.pid != pid || t.start != 0 {
			continue
		}
		if process, found := host.Find(pid); found {
			t.start = process.Start
			k.record(t.record())
		}
	}
}

// prepare makes all that a task needs but its processes. The caller closes their two outputs.
func (k *keeper) prepare(key layout.Key, launch *wire.Launch) (*habitat, *output, wire.Stdio, error) {
	if len(launch.Argv) == 0 {
		return nil, nil, wire.Stdio{}, errNoCommand
	}
	h, err := k.furnish(key, launch)
	if err != nil {
		return nil, nil, wire.Stdio{}, cannotStart(launch.Argv, err)
	}
	out, ends, err := k.newOutput(key, launch.Attempt)
	if err != nil {
		k.vacate(key, h)
		return nil, nil, wire.Stdio{}, cannotStart(launch.Argv, err)
	}
	return h, out, wire.Stdio{int(k.stdin.Fd()), ends[0], ends[1]}, nil
}

func cannotStart(argv [][]byte, err error) error {
	return fmt.Errorf("cannot start %q: %w", wire.Text(string(argv[0]), maxName), err)
}

// bare drops the operation and path from an error.
func bare(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// environment keeps the last value of each name, and puts the task's mark first.
func environment(pairs [][]byte, mark string) []string {
	env := make([]string, 0, len(pairs)+1)
	seen := map[string]bool{markVariable: true}
	for _, raw := range slices.Backward(pairs) {
		pair := string(raw)
		if name, _, _ := strings.Cut(pair, "="); !seen[name] {
			seen[name], env = true, append(env, pair)
		}
	}
	env = append(env, markVariable+"="+mark)
	slices.Reverse(env)
	return env
}

// resolve does not clean the path, as that would change what ".." means after a link.
func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// findProgram looks for a program as a shell that stood in dir would.
func findProgram(name, dir, path string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	problem := errNotOnPath
	for entry := range strings.SplitSeq(path, ":") {
		candidate := resolve(dir, cmp.Or(entry, ".")+"/"+name)
		var info unix.Stat_t
		if unix.Stat(candidate, &info) != nil || info.Mode&unix.S_IFMT == unix.S_IFDIR {
			continue
		}
		problem = unix.Access(candidate, unix.X_OK)
		if problem == nil {
			return candidate, nil
		}
	}
	return "", problem
}

// explain adds to the errors of exec that mislead.
func explain(err error, program string) error {
	switch {
	case errors.Is(err, syscall.ENOENT) && unix.Access(program, unix.F_OK) == nil:
		return fmt.Errorf("the interpreter that it names is missing: %w", err)
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w; a script needs a first line such as #!/bin/sh", err)
	case errors.Is(err, syscall.E2BIG):
		return fmt.Errorf("%w; variables count too, so give a large value or secret under files", err)
	case errors.Is(err, syscall.EINVAL):
		return fmt.Errorf("%w; arguments and variables cannot contain a zero byte", err)
	}
	return err
}
