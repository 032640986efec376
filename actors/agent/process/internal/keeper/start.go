package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/process/internal/host"
	"github.com/troupe/troupe/actors/agent/process/internal/wire"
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

var errNotOnPath = errors.New("no such program on the task's PATH")

func (k *keeper) enqueue(t *task) {
	k.held[t.key] = t
	k.live++
	if k.setOnExpiry(t, t.launch.OnExpiry); t.ended() {
		return
	}
	// A tether takes as many files as a task's output does.
	if k.live+len(k.lease.holders) > k.maxLive {
		t.launch = nil
		k.endUnstarted(t, messages.TaskState_TASK_STATE_FAILED, fmt.Sprintf(
			"cannot start: the node's limit on open files allows %d tasks at once; raise it (ulimit -Hn)", k.maxLive))
		return
	}
	k.queue = append(k.queue, t)
	k.queued.Signal()
}

// forkQueued starts tasks for as long as the process lives.
func (k *keeper) forkQueued() {
	for {
		t, launch := k.dequeue()
		startedAt := time.Now()
		child, err := k.spawn(t.key, launch)
		k.locked(func() {
			reaped := t.reaped
			t.reaped = nil
			delete(k.starting, t)
			if err != nil {
				t.stop = cmp.Or(t.stop, &stop{state: messages.TaskState_TASK_STATE_FAILED, reason: err.Error()})
				k.endUnstarted(t, t.stop.state, t.stop.reason)
				k.settle() // a stray may have been spared for its sake
				return
			}
			t.pid, t.start, t.output = child.pid, child.start, child.output
			k.running[t.pid] = t
			k.tether(t)
			k.publish(t, &messages.TaskStatus{
				Task: t.key.Ref(), State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: startedAt.UnixNano(),
			})
			if exit, early := reaped[t.pid]; early {
				t.stop = nil
				k.mainExited(t, exit)
				k.settle()
			} else if t.stop != nil {
				k.signalStop(t, t.stop)
			}
		})
	}
}

func (k *keeper) dequeue() (*task, *wire.Launch) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for {
		for len(k.queue) == 0 {
			k.queued.Wait()
		}
		t := k.queue[0]
		k.queue[0], k.queue = nil, k.queue[1:]
		if _, leased := k.lease.holders[t]; leased {
			k.enforceLease() // it may have run out while the task waited
		}
		if launch := t.launch; launch != nil {
			t.launch, t.born = nil, host.Now()
			k.starting[t] = struct{}{}
			return t, launch
		}
	}
}

type child struct {
	pid    int
	start  uint64
	output *output
}

// spawn starts a task's main process. Its error is the reason that the user sees.
func (k *keeper) spawn(key layout.Key, launch *wire.Launch) (child, error) {
	if len(launch.Argv) == 0 {
		return child{}, errors.New("cannot start: the command is empty")
	}
	argv := make([]string, len(launch.Argv))
	for i, arg := range launch.Argv {
		argv[i] = string(arg)
	}
	fail := func(err error) (child, error) {
		return child{}, fmt.Errorf("cannot start %q: %w", wire.Text(argv[0], maxName), err)
	}
	dir, err := k.startDir(key, string(launch.Dir))
	if err != nil {
		return fail(err)
	}
	env, path := environment(launch.Env, markOf(k.instance, key))
	program, err := findProgram(argv[0], dir, path)
	if err != nil {
		return fail(err)
	}
	out, ends, err := k.newOutput(key, launch.Attempt)
	if err != nil {
		return fail(err)
	}
	pid, err := syscall.ForkExec(program, argv, &syscall.ProcAttr{
		Dir: dir, Env: env,
		Files: []uintptr{k.stdin.Fd(), uintptr(ends[0]), uintptr(ends[1])},
		Sys:   host.NewGroup(launch.OnExpiry != nil),
	})
	unix.Close(ends[0])
	unix.Close(ends[1])
	if err != nil {
		out.close()
		return fail(explain(err, resolve(dir, program)))
	}
	out.pump()
	process, _ := host.Find(pid) // it may be gone already
	return child{pid, process.Start, out}, nil
}

// startDir makes the task's own directory, and returns the one that it starts in. A relative one is
// made too, since nothing else could have.
func (k *keeper) startDir(key layout.Key, wanted string) (string, error) {
	if err := k.dir.MakeTask(key); err != nil {
		return "", fmt.Errorf("cannot make the task's directory: %w", bare(err))
	}
	dir := k.dir.Task(key)
	var err error
	switch {
	case wanted == "":
	case filepath.IsAbs(wanted):
		dir, err = wanted, unix.Access(wanted+"/.", unix.X_OK)
	case filepath.IsLocal(wanted):
		dir = filepath.Join(dir, wanted)
		err = os.MkdirAll(dir, 0o700)
	default:
		err = errors.New("it leads out of the task's directory; give an absolute path")
	}
	if err != nil {
		return "", fmt.Errorf("working directory %q: %w", wire.Text(wanted, maxName), bare(err))
	}
	return dir, nil
}

// bare drops the operation and path from an error.
func bare(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// environment keeps the last value of each name, adds the task's mark, and finds its PATH.
func environment(pairs [][]byte, mark string) (env []string, path string) {
	env, path = append(make([]string, 0, len(pairs)+1), markVariable+"="+mark), defaultPath
	seen := map[string]bool{markVariable: true}
	for _, raw := range slices.Backward(pairs) {
		pair := string(raw)
		name, value, _ := strings.Cut(pair, "=")
		if seen[name] {
			continue
		}
		seen[name], env = true, append(env, pair)
		if name == "PATH" {
			path = value
		}
	}
	slices.Reverse(env)
	return env, path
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
		if problem = unix.Access(candidate, unix.X_OK); problem == nil {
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
	case errors.Is(err, syscall.EINVAL):
		return fmt.Errorf("%w; arguments and variables cannot contain a zero byte", err)
	}
	return err
}
