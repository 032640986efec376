package actordriver

import (
	"cmp"
	"errors"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	never          = math.MaxInt64
	maxReasonBytes = 1024

	running = messages.TaskState_TASK_STATE_RUNNING
	failed  = messages.TaskState_TASK_STATE_FAILED
	stopped = messages.TaskState_TASK_STATE_STOPPED
)

var errUnreported = errors.New("its actor has not reported that it is healthy")

// task is one actor, from before it is spawned until it is forgotten.
type task struct {
	driver  *Driver
	ref     *messages.TaskRef
	attempt uint32
	job     bool
	// kind is nil if the node lacks it.
	kind *hosted.Kind
	// hungAfter is how long the actor may stay in one message. There is no limit unless it is positive.
	hungAfter time.Duration
	progress  progress
	// fenced is set once the actor's reports are ignored.
	fenced     atomic.Bool
	stopPolicy atomic.Pointer[stopPolicy]
	// deadline is when the actor is given no more messages, counted from the driver's origin.
	deadline atomic.Int64
	// health points to what the actor last reported of its health, which is nil if that is good.
	health atomic.Pointer[error]
	// start is kept until the actor has had it.
	start *messages.ActorStart

	mu     sync.Mutex
	report func(*messages.TaskStatus)
	// status is nil, and so is pid, until the actor has started.
	status *messages.TaskStatus
	pid    *actor.PID
	// outcome is what will be reported once the actor has stopped. The first stands.
	outcome *outcome
	// stopTimer is nil until it has been told to stop. Its timer stops the actor by force, and after that abandons it.
	stopTimer func()
	finishing bool
	// children are the actor's own, by ID.
	children map[string]*actor.PID
}

// stopPolicy says how a task is stopped without a call to Stop: when its lease runs out, or the driver is closed.
type stopPolicy struct {
	onExpiry *driver.Stop
	grace    time.Duration
}

type outcome struct {
	state     messages.TaskState
	reason    string
	exitCode  *int32
	abandoned bool
}

func newTask(d *Driver, kind *hosted.Kind, launch driver.Launch, report func(*messages.TaskStatus)) *task {
	t := &task{driver: d, ref: launch.Task, attempt: launch.Attempt, job: launch.Spec.IsJob(), kind: kind}
	if kind != nil && !t.job {
		t.hungAfter = kind.HungAfter
	}
	t.health.Store(&errUnreported)
	t.deadline.Store(never)
	t.adopt(launch, report)
	return t
}

func startOf(launch driver.Launch, node string) *messages.ActorStart {
	spec, task := launch.Spec, launch.Record
	start := &messages.ActorStart{
		Namespace: spec.Namespace, Service: spec.Name, Slot: launch.Task.Slot, Item: task.GetItem(), Node: node,
		Attempt: launch.Attempt, Iteration: task.GetIteration(), Fence: launch.Task.Id, Ports: launch.Ports,
		Config: spec.Template.Actor.Config, Grants: task.GetGrants(), Devices: task.GetDevices(),
		GangPlacement: task.GetGangPlacement(), Job: spec.IsJob(),
	}
	if spec.OnDemand() {
		start.Shards = spec.GetCount()
	}
	for _, pair := range launch.Env {
		name, value, _ := strings.Cut(pair, "=")
		if _, plain := spec.Template.Env[name]; plain || spec.Template.SecretEnv[name] != "" {
			if start.Env == nil {
				start.Env = make(map[string]string)
			}
			start.Env[name] = value
		}
	}
	return start
}

func (t *task) adopt(launch driver.Launch, report func(*messages.TaskStatus)) {
	// An agent that has lost its journal knows less of the task than was said before.
	if launch.Spec != nil || t.stopPolicy.Load() == nil {
		grace := launch.Spec.GetTemplate().GetStop().GetGrace().AsDuration()
		t.stopPolicy.Store(&stopPolicy{onExpiry: launch.OnExpiry, grace: grace})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.report = report
	if t.status != nil {
		report(t.status)
	}
}

// started reports to the agent that the actor runs. It returns false instead if the actor was told to stop first.
func (t *task) started(pid *actor.PID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pid = pid
	if t.outcome != nil {
		return false
	}
	t.status = &messages.TaskStatus{Task: t.ref, State: running, StartedAt: t.driver.runtime.Now().UnixNano()}
	t.report(t.status)
	return true
}

// stop tells the actor to stop, and stops it by force once its grace, counted from the given time, is over.
func (t *task) stop(stop driver.Stop, from time.Duration) {
	deadline := from + stop.Grace
	t.mu.Lock()
	first, pid, left := t.outcome == nil, t.pid, max(deadline-t.driver.now(), 0)
	if first {
		t.outcome = &outcome{state: stop.State, reason: stop.Reason}
	}
	if int64(deadline) < t.deadline.Load() {
		t.deadline.Store(int64(deadline))
		t.cancelTimer()
		t.stopTimer = t.driver.runtime.AfterFunc(left, func() { t.finish(outcome{}) })
	}
	t.mu.Unlock()
	if first && pid != nil {
		t.driver.system.Root.Send(pid, &messages.ActorStop{Reason: stop.Reason, Grace: durationpb.New(left)})
	}
}

// finish stops the actor now, and abandons it if it has not stopped by the end of its grace.
func (t *task) finish(end outcome) {
	t.mu.Lock()
	t.outcome = cmp.Or(t.outcome, &end)
	deadline := t.deadline.Swap(0)
	if !t.finishing {
		t.finishing = true
		now, grace := t.driver.now(), t.stopPolicy.Load().grace
		if deadline != never {
			grace = time.Duration(deadline) - now
		}
		t.cancelTimer()
		t.stopTimer = t.driver.runtime.AfterFunc(max(grace, minStopTime), func() { t.abandon(now) })
	}
	pid := t.pid
	t.pid = nil
	t.mu.Unlock()
	if pid != nil {
		t.driver.system.Root.Stop(pid)
	}
}

func (t *task) fail(reason string, exitCode int32) {
	t.finish(outcome{state: failed, reason: reason, exitCode: &exitCode})
}

// refuse ends a task that has no actor.
func (t *task) refuse(state messages.TaskState, reason string) {
	t.finish(outcome{state: state, reason: reason})
	t.ended()
}

// release stops an actor that the agent has let go of.
func (t *task) release() {
	t.finish(outcome{state: stopped, reason: "it is no longer assigned to this node"})
	// The lock waits for a print that is under way, which must not outlast a Prune.
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fenced.Store(true)
}

// print adds to the task's output.
func (t *task) print(stream messages.LogStream, text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.fenced.Load() {
		t.driver.output.add(t, t.driver.runtime.Now().UnixNano(), stream, text)
	}
}

// ended reports the end, now that the actor has stopped or was abandoned.
func (t *task) ended() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.status.GetState().Ended() {
		return
	}
	t.outcome = cmp.Or(t.outcome, &outcome{
		state: failed, reason: "its actor stopped without reporting that it was done", exitCode: proto.Int32(1),
	})
	t.deadline.Store(0)
	t.fenced.Store(true)
	t.cancelTimer()
	t.pid, t.children, t.finishing = nil, nil, true
	t.status = &messages.TaskStatus{
		Task: t.ref, State: t.outcome.state, Reason: truncateReason(t.outcome.reason), ExitCode: t.outcome.exitCode,
		StartedAt: t.status.GetStartedAt(), EndedAt: t.driver.runtime.Now().UnixNano(),
		MayStillRun: t.outcome.abandoned,
	}
	t.report(t.status)
	t.driver.live.Done()
}

func (t *task) cancelTimer() {
	if t.stopTimer != nil {
		t.stopTimer()
	}
}

// truncateReason makes a reason that an actor gave fit to be stored and sent.
func truncateReason(reason string) string { return units.Truncate(reason, maxReasonBytes) }
