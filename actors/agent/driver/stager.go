package driver

import (
	"context"
	"errors"

	"github.com/troupe/troupe/messages"
)

// Stager moves files into and out of the directories of tasks. It is for Troupe's own daemons, and may gain methods.
//
// It is safe for concurrent use, and each call may be repeated, also by a later agent. A call is worth repeating after
// any error but a [StagingFailure].
type Stager interface {
	// Serves reports whether the tasks of the named driver have a directory that it can use. It does not block.
	Serves(driver string) bool

	// Stage puts a task's inputs in its directory. It does nothing if it has done so already, and Tidy has not been
	// called since.
	Stage(ctx context.Context, task *messages.Task, spec *messages.ServiceSpec) error

	// Tidy takes out of the directory of an ended task what was put there and is unchanged, unless its outputs name
	// that exactly. It removes the directory if that leaves it empty. A [StagingFailure] means that the
	// outputs cannot be trusted. After any other error they can still be collected.
	Tidy(ctx context.Context, end *messages.TaskStatus, template *messages.TaskTemplate) error

	// Collect stores the outputs of a task that has been tidied, and returns their file tree.
	Collect(ctx context.Context, end *messages.TaskStatus, template *messages.TaskTemplate) ([]byte, error)
}

// StagingFailure is an error of a Stager that waiting would not mend. It ends the task.
type StagingFailure struct {
	Err error
	// Lost is set if the task is not to blame, and so spends no attempt.
	Lost bool
}

func (f *StagingFailure) Error() string { return f.Err.Error() }

func (f *StagingFailure) Unwrap() error { return f.Err }

// AsStagingFailure returns the failure that an error wraps, or nil.
func AsStagingFailure(err error) *StagingFailure {
	failure, _ := errors.AsType[*StagingFailure](err)
	return failure
}
