// Package builtin is what Troupe's own drivers can do beyond package driver.
package builtin

import (
	"context"

	"github.com/troupe/troupe/messages"
)

// TaskDirProvider is the driver of processes, which gives each task a directory of the node.
type TaskDirProvider interface {
	// TaskDir returns the absolute path of a task's own directory, without blocking.
	TaskDir(task *messages.TaskRef) string
}

// ActorHost is the driver whose tasks are actors.
type ActorHost interface {
	// Describe says which kinds it runs and where their actors are, without blocking. That never changes.
	Describe() *messages.ActorHost
}

// HealthChecker is a driver whose tasks say themselves whether they are healthy.
type HealthChecker interface {
	// Check says why a task is not, or returns nil.
	Check(ctx context.Context, task *messages.TaskRef) error
}

// VolumeLister is a driver whose tasks can mount volumes that Troupe did not make. It is also a driver.Prober.
type VolumeLister interface {
	// ExternalVolumes returns their names. The agent asks after each probe that has passed.
	ExternalVolumes(ctx context.Context) ([]string, error)
}

// VolumeRefuser is a process driver that at times cannot give tasks their volumes. It is also a driver.Prober.
type VolumeRefuser interface {
	// RefusesVolumes does not block. The agent asks at its start, and after each probe.
	RefusesVolumes() bool
}

// ExecTimer is a driver that can keep to the Timeout of an Exec. If it gives no answer in that time, it is the driver
// that hangs and not the command.
type ExecTimer interface {
	EnforcesExecTimeout(task *messages.TaskRef) bool
}

// SeatKeeper is a driver that can keep to the Seats of a launch, as package seats describes.
type SeatKeeper interface {
	// KeepsSeats reports whether it does so for the tasks of a template. It does not block.
	KeepsSeats(template *messages.TaskTemplate) bool
}
