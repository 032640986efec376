package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/process/internal/host"
	"github.com/troupe/troupe/actors/agent/process/internal/wire"
	"github.com/troupe/troupe/messages"
)

const (
	// A sidecar that exits is started again after a pause, which doubles between these until it has
	// run for as long as the second.
	firstRest, longestRest = 100 * time.Millisecond, 30 * time.Second
	// leastPatience is what hooks get once the main process has ended, however short the grace.
	leastPatience = 5 * time.Second
)

// ensemble is set for a task that has hooks or sidecars. All its processes are aides of one conductor,
// and it is active until that has finished.
type ensemble struct {
	// stopping is closed once the task has a stop, and killed once it may run nothing more.
	stopping, killed chan struct{}
	// unheard is set if it ended before any process had an exit code to give it.
	unheard bool
}

func (e *ensemble) wasKilled() bool { return e != nil && closed(e.killed) }

type conductor struct {
	*keeper
	*ensemble
	task  *task
	score *wire.Score
	files wire.Stdio
	// policy is how processes are stopped. It is the request, once there is one.
	policy stop
	// verdict, if set, is reported in place of the exit of last.
	verdict *stop
	last    *aide
	// over is closed when the sidecars are to stop.
	over     chan struct{}
	sidecars sync.WaitGroup
}

// conduct is the life of a task that has hooks or sidecars.
func (k *keeper) conduct(t *task, launch *wire.Launch) {
	startedAt := time.Now().UnixNano()
	h, out, files, err := k.prepare(t.key, launch)
	if err != nil {
		k.locked(func() { k.failStart(t, err) })
		return
	}
	out.pump()
	k.locked(func() {
		t.habitat, t.output = h, out
		k.publish(t, &messages.TaskStatus{Task: t.key.Ref(), State: messages.TaskState_TASK_STATE_STARTING, StartedAt: startedAt})
		k.relimit(t)
	})

	c := &conductor{
		keeper: k, ensemble: t.ensemble, task: t, score: launch.Score, files: files,
		policy: *stopOf(cmp.Or(launch.Score.Policy, &wire.Stop{})), over: make(chan struct{}),
	}
	if c.runPreStart() && c.startSidecars() {
		c.runMain(&wire.Command{Argv: launch.Argv})
	}
	close(c.over)
	c.sidecars.Wait()
	c.runLenient(c.score.PostStop, c.patience())

	unix.Close(files[1])
	unix.Close(files[2])
	k.locked(func() {
		var exit syscall.WaitStatus
		if t.stop, c.unheard = c.verdict, c.last == nil; c.last != nil {
			exit = c.last.exit
		}
		k.wrapUp(t, exit)
		k.settle()
	})
}

func (c *conductor) patience() time.Time { return time.Now().Add(max(c.policy.grace, leastPatience)) }

func (c *conductor) start(command *wire.Command) (*aide, error) {
	return c.startAide(c.task, command, c.files, false)
}

// heed takes up the request to stop, if there is one.
func (c *conductor) heed() bool {
	if !closed(c.stopping) {
		return false
	}
	c.locked(func() { c.policy = *c.task.stop })
	c.verdict = &c.policy
	return true
}

// fail gives the task its verdict, unless it is being stopped anyway.
func (c *conductor) fail(command *wire.Command, problem string) {
	if c.heed() {
		return
	}
	if command.Name != "" {
		problem = command.Name + ": " + problem
	}
	c.verdict = &stop{state: messages.TaskState_TASK_STATE_FAILED, reason: wire.Text(problem, maxReason)}
}

// note adds a line to the task's standard error.
func (c *conductor) note(command *wire.Command, problem string) {
	_, _ = unix.Write(c.files[2], fmt.Appendf(nil, "troupe: %s: %s\n", command.Name, problem)) // the keeper holds the other end
}

// halt sends a signal unless that is zero, and waits for the exit. It kills at the deadline.
func (c *conductor) halt(a *aide, signal syscall.Signal, deadline time.Time) {
	if signal != 0 {
		c.locked(func() {
			a.signal(signal)
			a.signal(syscall.SIGCONT) // a suspended process could not act on it
		})
	}
	select {
	case <-a.done:
	case <-c.killed:
	case <-time.After(time.Until(deadline)):
	}
	c.locked(func() { a.signal(syscall.SIGKILL) })
	<-a.done
}

func (c *conductor) runPreStart() bool {
	for _, hook := range c.score.PreStart {
		if c.heed() {
			return false
		}
		a, err := c.start(hook)
		if err != nil {
			c.fail(hook, err.Error())
			return false
		}
		select {
		case <-a.done:
		case <-c.stopping:
			c.heed()
			c.halt(a, c.policy.signal, time.Now().Add(c.policy.grace))
		}
		if code, problem := describeExit(a.exit); code != 0 {
			c.last = a
			c.fail(hook, problem)
			return false
		}
	}
	return !c.heed()
}

func (c *conductor) runMain(command *wire.Command) {
	main, err := c.start(command)
	if err != nil {
		c.fail(command, err.Error())
		return
	}
	c.last = main
	t := c.task
	process, _ := host.Find(main.pid) // it may be gone already
	c.locked(func() {
		t.pid, t.start = main.pid, process.Start
		c.record(t.record())
	})
	if c.runPostStart(main) {
		c.locked(func() {
			c.publish(t, &messages.TaskStatus{Task: t.key.Ref(), State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: t.status.StartedAt})
		})
		select {
		case <-main.done:
		case <-c.stopping:
		}
	}
	// A process that has ended by itself keeps its own result.
	if main.exited() {
		return
	}
	if c.verdict == nil {
		c.heed()
	}
	deadline := time.Now().Add(c.policy.grace)
	c.runLenient(c.score.Stop, deadline)
	c.halt(main, c.policy.signal, deadline)
}

func (c *conductor) runPostStart(main *aide) bool {
	for _, hook := range c.score.PostStart {
		code, problem := int32(1), ""
		if a, err := c.start(hook); err != nil {
			problem = err.Error()
		} else {
			select {
			case <-a.done:
			case <-main.done:
				c.halt(a, 0, c.patience())
			case <-c.stopping:
				c.halt(a, 0, time.Now())
			}
			code, problem = describeExit(a.exit)
		}
		if code != 0 {
			// If the main process has failed, that is why the hook did.
			if !main.exited() || main.exit == 0 {
				c.fail(hook, problem)
			}
			return false
		}
	}
	return true
}

// runLenient runs hooks whose failure changes nothing, until a deadline.
func (c *conductor) runLenient(hooks []*wire.Command, deadline time.Time) {
	for _, hook := range hooks {
		if c.wasKilled() {
			return
		}
		if !time.Now().Before(deadline) {
			c.note(hook, "the grace left no time to run it")
			continue
		}
		a, err := c.start(hook)
		if err != nil {
			c.note(hook, err.Error())
			continue
		}
		c.halt(a, 0, deadline)
		if code, problem := describeExit(a.exit); code != 0 {
			c.note(hook, problem)
		}
	}
}

func (c *conductor) startSidecars() bool {
	for _, sidecar := range c.score.Sidecars {
		a, err := c.start(sidecar)
		if err != nil {
			c.fail(sidecar, err.Error())
			return false
		}
		c.sidecars.Go(func() { c.tend(sidecar, a) })
	}
	return true
}

// tend keeps a sidecar running until the main process has ended.
func (c *conductor) tend(sidecar *wire.Command, a *aide) {
	var err error
	for rest := firstRest; ; rest = min(2*rest, longestRest) {
		if err == nil {
			began := time.Now()
			select {
			case <-c.over:
				c.halt(a, c.policy.signal, time.Now().Add(c.policy.grace))
				return
			case <-a.done:
			}
			if time.Since(began) > longestRest {
				rest = firstRest
			}
			_, problem := describeExit(a.exit)
			err = errors.New(problem)
		}
		select {
		case <-c.over:
			return
		case <-time.After(rest):
		}
		c.note(sidecar, err.Error()+"; starting it again")
		a, err = c.start(sidecar)
	}
}
