package driver

import (
	"context"

	"github.com/troupe/troupe/messages"
)

// OutputKeeper is a Driver that keeps all that a job's tasks write, byte for byte, until it is told to let it go. Its
// Prune leaves alone that output, the directories of those tasks, and the output of services, which it rotates itself.
// It is for Troupe's own drivers, and may gain methods.
type OutputKeeper interface {
	// ReadOutput answers a request. One that waits returns what there is when ctx ends. All of a task's output can be
	// read by the time its end is reported. Output that is gone or damaged is no error, but a chunk with a problem.
	// An error that is not a *messages.Failure means that the call may be repeated.
	ReadOutput(ctx context.Context, request *messages.ReadOutputRequest) (*messages.ReadOutputResponse, error)

	// ServicesWithOutput returns the IDs of the jobs and services of which it has output or other files, in order.
	ServicesWithOutput(ctx context.Context) ([]uint64, error)

	// ExpireOutput deletes the output and the directories of a service's tasks whose IDs are below a bound. None of
	// them is held. The bound is math.MaxUint64 for a service that has been removed.
	ExpireOutput(ctx context.Context, service, below uint64) error
}
