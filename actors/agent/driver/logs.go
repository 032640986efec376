package driver

import (
	"context"
	"errors"

	"github.com/troupe/troupe/messages"
)

// Describer is a Driver whose tasks are actors.
type Describer interface {
	// Describe says which kinds it runs and where their actors are, without blocking. That never changes.
	Describe() *messages.ActorHost
}

// NoLogs returns the reader of a driver whose tasks have no output. It is done at once, even when following.
func NoLogs() LogReader { return noLogs{} }

type noLogs struct{}

func (noLogs) Next(context.Context) (*messages.LogBatch, error) {
	return &messages.LogBatch{Done: true}, nil
}

func (noLogs) Finish() {}
func (noLogs) Close()  {}

// Checker is a Driver whose tasks say themselves whether they are healthy.
type Checker interface {
	// Check says why a task is not, or returns nil.
	Check(ctx context.Context, task *messages.TaskRef) error
}

// Check implements [Checker].
func (r *Router) Check(ctx context.Context, task *messages.TaskRef) error {
	if checker, able := r.owner(task).(Checker); able {
		return checker.Check(ctx, task)
	}
	return errors.New("the task's driver cannot tell whether it is healthy")
}
