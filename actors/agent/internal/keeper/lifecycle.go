package keeper

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/messages"
)

// minHookTime is what hooks get once the main process has ended, however short the grace.
const minHookTime = 5 * time.Second

// sidecarBackoff delays the restarts of a sidecar. It starts over once the sidecar has run for as long as its cap.
var sidecarBackoff = backoff.Policy{First: 100 * time.Millisecond, Cap: 30 * time.Second}

// lifecycle runs the hooks, sidecars and main process of a task in order, from a goroutine of its own. The task is
// active until that has finished. The methods are called without the keeper's lock.
type lifecycle struct {
	k    *keeper
	task *task
	// The keeper closes stopping once the task has a stop request, and killed once it may run nothing more.
	stopping, killed chan struct{}

	// The fields below belong to the goroutine.
	launch *wire.Launch
	box    *sandbox
	// policy has the signal and grace for its processes. graceEnd is zero until the grace has begun.
	policy   stopRequest
	graceEnd time.Time
	// decisive is the process that gives the task its exit code. override, if set, gives the state and the reason.
	decisive *procTree
	override *stopRequest
	// ownExit is set if the result is due to an exit that nobody asked for.
	ownExit exitTime
	// stopSidecars is closed when the sidecars are to stop.
	stopSidecars chan struct{}
	sidecars     sync.WaitGroup
}

func (k *keeper) newLifecycle(t *task, launch *wire.Launch) *lifecycle {
	return &lifecycle{
		k: k, task: t, launch: launch, policy: t.policy,
		stopping: make(chan struct{}), killed: make(chan struct{}), stopSidecars: make(chan struct{}),
	}
}

func (l *lifecycle) wasKilled() bool { return l != nil && closed(l.killed) }

func (l *lifecycle) run() {
	k, t := l.k, l.task
	startedAt := time.Now().UnixNano()
	var err error
	if l.box, err = k.newSandbox(t.key, l.launch); err != nil {
		k.locked(func() { k.failStart(t, err) })
		return
	}
	l.launch.Files = nil // they are written, and may be large
	k.locked(func() {
		t.sandbox = l.box
		if t.stop != nil {
			t.stopWaitingForRoom()
		}
		t.cleanup = cleanupOf(l.launch, l.box)
		k.publishState(t, messages.TaskState_TASK_STATE_STARTING, startedAt)
		k.applyLimits(t)
	})

	ok := l.runPreStart()
	if ok {
		ok = l.startSidecars()
	}
	if ok {
		l.runMain()
	}
	deadline := l.beginGrace()
	k.locked(func() { k.stopMainAndExecs(t, l.policy.signal, deadline) })
	l.awaitStopping(deadline)
	close(l.stopSidecars)
	l.sidecars.Wait()
	l.runPostStop()
}

// runPostStop runs the post_stop hooks, and hands the task back to the keeper to end it.
func (l *lifecycle) runPostStop() {
	deadline := l.hookDeadline()
	l.runIgnoringFailure(l.launch.Lifecycle.PostStop, deadline)
	l.awaitStopping(deadline)
	l.box.output.closeWriters()
	l.k.locked(func() {
		if l.decisive != nil {
			l.task.exit = &l.decisive.exit
		}
		l.task.stop = l.override
		l.task.ownExit = l.ownExit
		l.k.beginEnding(l.task)
		l.k.checkEnding()
	})
}

func (l *lifecycle) hookDeadline() time.Time { return time.Now().Add(max(l.policy.grace, minHookTime)) }

// beginGrace begins the grace unless it has begun, and returns its end.
func (l *lifecycle) beginGrace() time.Time {
	if l.graceEnd.IsZero() {
		l.k.locked(func() { l.policy = l.task.stopPolicy() })
		l.graceEnd = time.Now().Add(l.policy.grace)
	}
	return l.graceEnd
}

func (l *lifecycle) start(command *wire.Command) (*procTree, error) {
	return l.k.startTree(l.task, command, l.box.stdio, role{})
}

// acceptStop reports whether there is a request to stop the task, and if so makes it the task's result.
func (l *lifecycle) acceptStop() bool {
	if !closed(l.stopping) {
		return false
	}
	l.k.locked(func() { l.override = l.task.stop })
	return true
}

// fail fails the task because of a command, unless it is being stopped anyway. The tree is nil if that did not start.
func (l *lifecycle) fail(command *wire.Command, tree *procTree, problem string) {
	if l.acceptStop() {
		return
	}
	if command.Name != "" {
		problem = command.Name + ": " + problem
	}
	l.override = &stopRequest{state: messages.TaskState_TASK_STATE_FAILED, reason: wire.Text(problem, wire.MaxText)}
	if tree != nil {
		l.ownExit = tree.exitTime
	}
}

// warn adds a line to the task's standard error. That cannot fail, since the keeper holds the pipe's other end.
func (l *lifecycle) warn(command *wire.Command, problem string) {
	fmt.Fprintf(l.box.stdio[2], "troupe: %s: %s\n", command.Name, problem)
}

// stop signals a tree, which is killed at the deadline.
func (l *lifecycle) stop(tree *procTree, deadline time.Time) {
	l.k.locked(func() { l.k.stopTree(tree, l.policy.signal, deadline) })
}

// await waits until a tree is gone. It kills the tree at the deadline.
func (l *lifecycle) await(tree *procTree, deadline time.Time) {
	select {
	case <-tree.gone:
	case <-time.After(time.Until(deadline)):
		l.k.locked(func() { l.k.killTree(tree) })
		<-tree.gone
	}
}

// awaitStopping waits for the trees that have been signalled.
func (l *lifecycle) awaitStopping(deadline time.Time) {
	var trees []*procTree
	l.k.locked(func() {
		trees = slices.DeleteFunc(slices.Clone(l.task.trees), func(tree *procTree) bool { return !tree.stopping() })
	})
	for _, tree := range trees {
		l.await(tree, deadline)
	}
}

// runPreStart reports whether the task is to go on.
func (l *lifecycle) runPreStart() bool {
	for _, hook := range l.launch.Lifecycle.PreStart {
		if l.acceptStop() {
			return false
		}
		tree, err := l.start(hook)
		if err != nil {
			l.fail(hook, nil, err.Error())
			return false
		}
		select {
		case <-tree.gone:
		case <-l.stopping:
			l.stop(tree, l.beginGrace())
			<-tree.gone
		}
		if code, problem := describeExit(tree.exit); code != 0 {
			l.decisive = tree
			l.fail(hook, tree, problem)
			return false
		}
	}
	return !l.acceptStop()
}

// runMain returns when the main process has exited, or when it is to be stopped and its stop hooks have run.
func (l *lifecycle) runMain() {
	command := &wire.Command{Argv: l.launch.Argv}
	main, err := l.k.startTree(l.task, command, l.box.stdio, role{isMain: true})
	if err != nil {
		l.fail(command, nil, err.Error())
		return
	}
	l.decisive = main
	if ok := l.runPostStart(main); ok {
		l.k.locked(func() { l.k.publishState(l.task, messages.TaskState_TASK_STATE_RUNNING, l.task.status.StartedAt) })
		select {
		case <-main.leaderDone:
		case <-l.stopping:
		}
	}
	// A process that has exited by itself keeps its own result.
	if main.exited() {
		if l.override == nil {
			l.ownExit = main.exitTime
			l.awaitLeftovers(main)
		}
		return
	}
	if l.override == nil {
		l.acceptStop()
	}
	l.runIgnoringFailure(l.launch.Lifecycle.Stop, l.beginGrace())
}

// awaitLeftovers keeps the sidecars running until what a job's command has left is gone. The keeper stops that in time.
func (l *lifecycle) awaitLeftovers(main *procTree) {
	if l.launch.Job && main.exit == 0 {
		select {
		case <-main.gone:
		case <-l.stopping:
		}
	}
}

// runPostStart reports whether all the post_start hooks have succeeded.
func (l *lifecycle) runPostStart(main *procTree) bool {
	for _, hook := range l.launch.Lifecycle.PostStart {
		tree, err := l.start(hook)
		if err == nil {
			select {
			case <-tree.gone:
			case <-main.leaderDone:
				l.await(tree, l.hookDeadline())
			case <-l.stopping:
				l.stop(tree, l.beginGrace())
				l.acceptStop()
				return false
			}
			err = tree.exitError()
		}
		if err != nil {
			// If the main process has failed, that is the cause and the hook's failure is only an effect.
			if !main.exited() || main.exit == 0 {
				l.fail(hook, tree, err.Error())
			}
			return false
		}
	}
	return true
}

// runIgnoringFailure runs hooks until a deadline. One that fails only adds a line to the task's output.
func (l *lifecycle) runIgnoringFailure(hooks []*wire.Command, deadline time.Time) {
	for _, hook := range hooks {
		if l.wasKilled() {
			return
		}
		if !time.Now().Before(deadline) {
			l.warn(hook, "the grace left no time to run it")
			continue
		}
		tree, err := l.start(hook)
		if err == nil {
			// The next hook does not wait for the processes that this one leaves. They are stopped meanwhile.
			select {
			case <-tree.leaderDone:
			case <-time.After(time.Until(deadline)):
				l.await(tree, deadline)
			}
			l.stop(tree, deadline)
			err = tree.exitError()
		}
		if err != nil {
			l.warn(hook, err.Error())
		}
	}
}

// startSidecars reports whether they have all started.
func (l *lifecycle) startSidecars() bool {
	for _, sidecar := range l.launch.Lifecycle.Sidecars {
		tree, err := l.start(sidecar)
		if err != nil {
			l.fail(sidecar, nil, err.Error())
			return false
		}
		l.sidecars.Go(func() { l.superviseSidecar(sidecar, tree) })
	}
	return true
}

// superviseSidecar restarts a sidecar whenever it exits, until the sidecars are to stop.
func (l *lifecycle) superviseSidecar(sidecar *wire.Command, tree *procTree) {
	var err error
	for failures := 0; ; failures++ {
		if err == nil {
			select {
			case <-l.stopSidecars:
				l.stop(tree, time.Now().Add(l.policy.grace))
				<-tree.gone
				return
			case <-tree.gone:
			}
			if tree.exitTime.at.Sub(tree.startedAt) > sidecarBackoff.Cap {
				failures = 0
			}
			_, problem := describeExit(tree.exit)
			err = errors.New(problem)
		}
		select {
		case <-l.stopSidecars:
			return
		case <-time.After(sidecarBackoff.Exact(failures)):
		}
		l.warn(sidecar, err.Error()+"; starting it again")
		tree, err = l.start(sidecar)
	}
}
