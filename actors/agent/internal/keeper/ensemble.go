package keeper

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

const (
	// A sidecar that exits is started again after a pause, which doubles between these until it has
	// run for as long as the second.
	firstRest, longestRest = 100 * time.Millisecond, 30 * time.Second
	// leastPatience is what hooks get once the main process has ended, however short the grace.
	leastPatience = 5 * time.Second
)

// ensemble is set for a task that has hooks or sidecars. One conductor starts and stops them,
// and the task is active until that has finished.
type ensemble struct {
	// stopping is closed once the task has a stop, and killed once it may run nothing more.
	stopping, killed chan struct{}
	// unheard is set if it ended before any process had an exit code to give it.
	unheard bool
}

func newEnsemble() *ensemble {
	return &ensemble{stopping: make(chan struct{}), killed: make(chan struct{})}
}

func (e *ensemble) wasKilled() bool { return e != nil && closed(e.killed) }

type conductor struct {
	*keeper
	*ensemble
	task  *task
	score *wire.Lifecycle
	files wire.Stdio
	// policy is how processes are stopped. It is the request, once there is one.
	policy stop
	// deadline is the end of the grace, once that has begun.
	deadline time.Time
	// verdict, if set, is reported in place of the exit of last.
	verdict *stop
	last    *family
	// ending is set if the result is due to an exit that nobody asked for.
	ending ending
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
		t.habitat, t.output, t.cleanup = h, out, cleanupOf(launch, h)
		k.publish(t, &messages.TaskStatus{Task: t.key.Ref(), State: messages.TaskState_TASK_STATE_STARTING, StartedAt: startedAt})
		k.relimit(t)
	})

	c := k.newConductor(t, launch.Lifecycle, files)
	if c.runPreStart() && c.startSidecars() {
		c.runMain(&wire.Command{Argv: launch.Argv})
	}
	c.stopProcesses()
	close(c.over)
	c.sidecars.Wait()
	c.conclude()
}

func (k *keeper) newConductor(t *task, score *wire.Lifecycle, files wire.Stdio) *conductor {
	c := &conductor{keeper: k, ensemble: t.ensemble, task: t, score: score, files: files, over: make(chan struct{})}
	k.locked(func() { c.policy = t.policy })
	return c
}

// conclude runs the post_stop hooks, and ends the task.
func (c *conductor) conclude() {
	deadline := c.patience()
	c.runLenient(c.score.PostStop, deadline)
	c.awaitStopping(deadline)
	unix.Close(c.files[1])
	unix.Close(c.files[2])
	c.locked(func() {
		var exit syscall.WaitStatus
		if c.last != nil {
			exit = c.last.exit
		}
		c.task.stop, c.task.ending, c.unheard = c.verdict, c.ending, c.last == nil
		c.wrapUp(c.task, exit)
		c.settle()
	})
}

func (c *conductor) patience() time.Time { return time.Now().Add(max(c.policy.grace, leastPatience)) }

// graceEnd begins the grace, unless it has begun.
func (c *conductor) graceEnd() time.Time {
	if c.deadline.IsZero() {
		c.locked(func() { c.policy = c.task.stopPolicy() })
		c.deadline = time.Now().Add(c.policy.grace)
	}
	return c.deadline
}

func (c *conductor) start(command *wire.Command) (*family, error) {
	return c.startFamily(c.task, command, c.files, role{})
}

// heed takes up the request to stop, if there is one.
func (c *conductor) heed() bool {
	if !closed(c.stopping) {
		return false
	}
	c.locked(func() { c.verdict = c.task.stop })
	return true
}

// fail gives the task its verdict, unless it is being stopped anyway. The family is nil for what could not start.
func (c *conductor) fail(command *wire.Command, f *family, problem string) {
	if c.heed() {
		return
	}
	if command.Name != "" {
		problem = command.Name + ": " + problem
	}
	c.verdict = &stop{state: messages.TaskState_TASK_STATE_FAILED, reason: wire.Text(problem, maxReason)}
	if f != nil {
		c.ending = f.ending
	}
}

// note adds a line to the task's standard error.
func (c *conductor) note(command *wire.Command, problem string) {
	_, _ = unix.Write(c.files[2], fmt.Appendf(nil, "troupe: %s: %s\n", command.Name, problem)) // the keeper holds the other end
}

// halt signals a family, which is killed at the deadline.
func (c *conductor) halt(f *family, deadline time.Time) {
	c.locked(func() { c.stopFamily(f, c.policy.signal, deadline) })
}

// await waits until a family is gone. It kills it at the deadline.
func (c *conductor) await(f *family, deadline time.Time) {
	select {
	case <-f.gone:
	case <-time.After(time.Until(deadline)):
		c.locked(func() { c.kill(f) })
		<-f.gone
	}
}

// stopProcesses stops the main process and the execs, and waits for those and for any hook that is being stopped.
func (c *conductor) stopProcesses() {
	deadline := c.graceEnd()
	c.locked(func() { c.keeper.stopProcesses(c.task, c.policy.signal, deadline) })
	c.awaitStopping(deadline)
}

// awaitStopping waits for the families that have been signalled.
func (c *conductor) awaitStopping(deadline time.Time) {
	var stopping []*family
	c.locked(func() {
		for _, f := range c.task.families {
			if f.stopping() {
				stopping = append(stopping, f)
			}
		}
	})
	for _, f := range stopping {
		c.await(f, deadline)
	}
}

func (c *conductor) runPreStart() bool {
	for _, hook := range c.score.PreStart {
		if c.heed() {
			return false
		}
		f, err := c.start(hook)
		if err != nil {
			c.fail(hook, nil, err.Error())
			return false
		}
		select {
		case <-f.gone:
		case <-c.stopping:
			c.halt(f, c.graceEnd())
			<-f.gone
		}
		if code, problem := describeExit(f.exit); code != 0 {
			c.last = f
			c.fail(hook, f, problem)
			return false
		}
	}
	return !c.heed()
}

func (c *conductor) runMain(command *wire.Command) {
	t := c.task
	main, err := c.startFamily(t, command, c.files, role{isMain: true})
	if err != nil {
		c.fail(command, nil, err.Error())
		return
	}
	c.last = main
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
		if c.verdict == nil {
			c.ending = main.ending
		}
		return
	}
	if c.verdict == nil {
		c.heed()
	}
	c.runLenient(c.score.Stop, c.graceEnd())
}

func (c *conductor) runPostStart(main *family) bool {
	for _, hook := range c.score.PostStart {
		code, problem := int32(1), ""
		f, err := c.start(hook)
		if err != nil {
			problem = err.Error()
		} else {
			select {
			case <-f.gone:
			case <-main.done:
				c.await(f, c.patience())
			case <-c.stopping:
				c.halt(f, c.graceEnd())
				c.heed()
				return false
			}
			code, problem = describeExit(f.exit)
		}
		if code != 0 {
			// If the main process has failed, that is why the hook did.
			if !main.exited() || main.exit == 0 {
				c.fail(hook, f, problem)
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
		f, err := c.start(hook)
		if err != nil {
			c.note(hook, err.Error())
			continue
		}
		// What the hook leaves behind is stopped beside what follows it, and so takes none of its time.
		select {
		case <-f.done:
		case <-time.After(time.Until(deadline)):
			c.await(f, deadline)
		}
		c.halt(f, deadline)
		if code, problem := describeExit(f.exit); code != 0 {
			c.note(hook, problem)
		}
	}
}

func (c *conductor) startSidecars() bool {
	for _, sidecar := range c.score.Sidecars {
		f, err := c.start(sidecar)
		if err != nil {
			c.fail(sidecar, nil, err.Error())
			return false
		}
		c.sidecars.Go(func() { c.tend(sidecar, f) })
	}
	return true
}

// tend keeps a sidecar running until the main process has ended.
func (c *conductor) tend(sidecar *wire.Command, f *family) {
	var err error
	for rest := firstRest; ; rest = min(2*rest, longestRest) {
		if err == nil {
			select {
			case <-c.over:
				c.halt(f, time.Now().Add(c.policy.grace))
				<-f.gone
				return
			case <-f.gone:
			}
			if f.ending.at.Sub(f.began) > longestRest {
				rest = firstRest
			}
			_, problem := describeExit(f.exit)
			err = errors.New(problem)
		}
		select {
		case <-c.over:
			return
		case <-time.After(rest):
		}
		c.note(sidecar, err.Error()+"; starting it again")
		f, err = c.start(sidecar)
	}
}
