// Package attach gives the one task of a run this process's standard input, or its terminal.
package attach

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

const (
	// reattachDelay is the pause before a session that was lost is begun again.
	reattachDelay = 200 * time.Millisecond
	// drainTime is how long a terminal's last output is waited for, once its task is known to have ended.
	drainTime   = 10 * time.Second
	stopTimeout = 3 * time.Second
)

// Job is one that has a single slot, and an attachment in its template.
type Job struct {
	Client          *api.Client
	ID              uint64
	Namespace, Name string
	// User is recorded as having stopped it, if it must be stopped.
	User string
}

// state is what has become of the job. Once it has ended, result is nil if its slot did not finish.
type state struct {
	status *messages.ServiceStatus
	live   *messages.LiveTask
	result *messages.SlotResult
	ended  bool
}

// watch calls done whenever the job may have changed, until that returns true.
func (j Job) watch(ctx context.Context, done func(state) bool) error {
	var failure error
	err := query.Watch(ctx, j.Client, []uint64{j.ID}, func(statuses []*messages.ServiceStatus) bool {
		if len(statuses) == 0 {
			return done(state{ended: true})
		}
		listed, err := j.Client.ListResults(ctx, &messages.ListResultsRequest{Service: j.ID, MaxLive: 1})
		if code := connect.CodeOf(err); err != nil {
			if code != connect.CodeUnavailable && code != connect.CodeNotFound {
				failure = err
			}
			return failure != nil
		}
		now := state{status: statuses[0], ended: listed.Ended}
		for _, task := range listed.Live {
			now.live = task
		}
		for _, result := range listed.Results {
			now.result = result
		}
		return done(now)
	})
	return errors.Join(err, failure)
}

// stop stops the job, even if ctx has ended. If it cannot, the task's node ends it for want of a client.
func (j Job) stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	stop := &messages.Action{Namespace: j.Namespace, Name: j.Name, Verb: messages.Verb_VERB_STOP}
	_, _ = j.Client.Act(ctx, &messages.ActRequest{AppliedBy: j.User, Actions: []*messages.Action{stop}})
}

// session is a goroutine that is attached to one task.
type session struct {
	task, node uint64
	cancel     context.CancelFunc
	done       chan struct{}
	err        error
}

func begin(ctx context.Context, task, node uint64, attach func(context.Context) error) *session {
	s := &session{task: task, node: node, done: make(chan struct{})}
	ctx, s.cancel = context.WithCancel(ctx)
	go func() {
		defer close(s.done)
		if err := attach(ctx); ctx.Err() == nil {
			s.err = err
		}
	}()
	return s
}

func (s *session) isOf(task, node uint64) bool { return s != nil && s.task == task && s.node == node }

// end returns the error that the session has met, if any. The session may be nil.
func (s *session) end() error {
	if s == nil {
		return nil
	}
	s.cancel()
	<-s.done
	return s.err
}

// await gives the session some time to end by itself.
func (s *session) await(limit time.Duration) error {
	if s != nil {
		select {
		case <-s.done:
		case <-time.After(limit):
		}
	}
	return s.end()
}

// Feed gives the input to each task of the job in turn, until ctx ends. It returns an error if the last of them could
// not be given an input that has data.
func (j Job) Feed(ctx context.Context, input *Input) error {
	defer input.finish()
	var current *session
	var failure error
	err := j.watch(ctx, func(now state) bool {
		task := now.live
		if task.GetNode() == 0 || current.isOf(task.Task, task.Node) {
			return now.ended
		}
		_ = current.end() // Only the last task counts.
		if !input.isWhole() {
			failure = errNotKept
			j.stop(ctx)
			return true
		}
		current = begin(ctx, task.Task, task.Node, func(ctx context.Context) error { return j.feed(ctx, task, input) })
		return false
	})
	if ctx.Err() == nil && failure == nil {
		failure = err
	}
	if err := current.end(); failure == nil && input.HasData() {
		failure = err
	}
	if failure != nil {
		return fmt.Errorf("cannot give %s its input: %s", j.Name, exit.Message(failure))
	}
	return nil
}

// feed attaches to a task again if the session is lost, as when an agent restarts. The node refuses that if the task
// has had some input already, and itself fails the task if it needs more.
func (j Job) feed(ctx context.Context, task *messages.LiveTask, input *Input) error {
	for again := false; ; again = true {
		reading, stopReading := context.WithCancel(ctx)
		streams := api.ExecStreams{Stdin: &reader{Input: input, ctx: reading}, InputRead: input.noteRead}
		err := j.Client.Attach(ctx, task.Node, &messages.AttachedTask{Service: j.ID, Task: task.Task}, streams)
		stopReading()
		switch code := connect.CodeOf(err); {
		case code == connect.CodeFailedPrecondition && again:
			return nil
		case code != connect.CodeNotFound:
			return err
		case !input.isWhole() || !retry.Sleep(ctx, reattachDelay):
			return nil
		}
	}
}

// Terminal is this process's side of a task's terminal.
type Terminal struct {
	Request *messages.TerminalRequest
	// Open is called once there is a task to attach to. The function that it returns is called when that is over.
	Open func(ctx context.Context) (_ api.ExecStreams, restore func(), _ error)
	// Waiting is called with the job's status until then. An error gives the job up.
	Waiting func(*messages.ServiceStatus) error
}

// Interact gives the job's task a terminal, and returns how the task ended. If it returns an error instead, as it does
// when ctx ends, it has stopped the job.
func (j Job) Interact(ctx context.Context, terminal Terminal) (*messages.SlotResult, error) {
	watching, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var current *session
	var result *messages.SlotResult
	attach := func(task, node uint64) {
		current = begin(ctx, task, node, func(ctx context.Context) error {
			err := j.interact(ctx, task, node, terminal)
			if err != nil && ctx.Err() == nil {
				fail(err)
			}
			return err
		})
	}
	err := j.watch(watching, func(now state) bool {
		result = now.result
		switch task := now.live; {
		case result != nil && result.ExitCode != nil && current == nil:
			// It was over before it was seen to run, and what it wrote waits on its node.
			attach(result.Task, result.Node)
		case result != nil || now.ended:
		case current != nil && (task == nil || !current.isOf(task.Task, task.Node)):
			fail(errors.New("the task was lost, or was moved from its node: `troupe tasks " + j.Name + "` says why"))
		case current == nil && task != nil && now.status.Running > 0:
			attach(task.Task, task.Node)
		case current == nil:
			if err := terminal.Waiting(now.status); err != nil {
				fail(err)
			}
		}
		return result != nil || now.ended
	})
	switch {
	case err == nil && result != nil && result.ExitCode != nil:
		return result, current.await(drainTime)
	case err == nil && result != nil:
		_ = current.end() // The result says more.
		return result, nil
	case err == nil:
		err = errors.New(j.Name + " was stopped or removed")
	case watching.Err() != nil:
		err = context.Cause(watching)
	}
	_ = current.end() // It is the same error, or a lesser one.
	j.stop(ctx)
	return nil, err
}

func (j Job) interact(ctx context.Context, task, node uint64, terminal Terminal) error {
	streams, restore, err := terminal.Open(ctx)
	if err != nil {
		return err
	}
	defer restore()
	target := &messages.AttachedTask{Service: j.ID, Task: task, Terminal: terminal.Request}
	return j.Client.Attach(ctx, node, target, streams)
}
