// Package driver is what an agent needs of whatever runs its tasks.
//
// A driver holds a task from Run until Forget, and never starts it twice in that time. What it
// holds may outlive the agent, which then calls Run again to learn what became of it.
//
// A host implements Driver, and any of Leaser, Execer, Prober and CaveatReporter. Forwarder, Network
// and Stager are for Troupe's own daemons, and may gain methods.
package driver

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Driver runs tasks. It is safe for concurrent use. An error from any method but Logs means that the
// driver could not be reached, and the call may be repeated.
type Driver interface {
	// Open readies the driver, and lists the tasks that it holds or has output of. It is called
	// again whenever the agent's actors restart.
	Open(ctx context.Context) ([]Known, error)

	// Instance names the driver's memory of what it has started. It changes when that is lost, as
	// in a reboot. It does not block, and is not empty once Open has succeeded.
	Instance() string

	// Run starts a task unless it is held already, and calls report with its present status and
	// each later one, in place of any function given before. A task that cannot start is reported
	// as failed. One that is not held, and whose launch names another instance, may have run
	// already: it is reported as lost and not started. Report must not block.
	Run(ctx context.Context, launch Launch, report func(*messages.TaskStatus)) error

	// Stop begins to stop a task, if it is held and has not ended. The first request stands.
	Stop(ctx context.Context, task *messages.TaskRef, stop Stop) error

	// Forget lets go of ended tasks, and keeps their output. A task that is run again after that
	// adds to its output, and has the same directory.
	Forget(ctx context.Context, tasks []*messages.TaskRef) error

	// Prune removes every trace of tasks, but what an OutputKeeper keeps. It kills any that still run.
	Prune(ctx context.Context, tasks []*messages.TaskRef) error

	// Logs returns a reader, without blocking.
	Logs(query *messages.LogQuery) LogReader
}

// Leaser is a Driver that can run tasks that hold a lease.
type Leaser interface {
	// Renew moves the end of the node's lease to a time with a monotonic reading. When that passes,
	// every leased task is stopped, even if the agent is dead or frozen by then.
	Renew(ctx context.Context, until time.Time) error
}

// Execer is a Driver that can run commands inside its tasks.
type Execer interface {
	// Exec runs a command as a running task's user, with its environment, directory and limits, and
	// returns the exit code. The command is ended when ctx is, or when the task ends.
	Exec(ctx context.Context, task *messages.TaskRef, exec Exec) (int, error)
}

// Prober is a Driver that depends on something that may come and go, such as a container engine.
type Prober interface {
	// Probe says why the driver cannot start tasks now, or returns nil. The agent asks every few
	// seconds, and its node takes tasks for the driver only while the answer is nil.
	Probe(ctx context.Context) error
}

// CaveatReporter is a Driver that may be unable to do all that a spec asks.
type CaveatReporter interface {
	// Caveat says what it cannot do on this machine, or nothing. Its node shows the answer. The agent asks
	// as it starts, and a Prober again after each probe.
	Caveat() string
}

// Exec is a command to run inside a task. Any of its streams may be nil.
type Exec struct {
	Argv           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal, if set, gives the command a terminal, whose output all goes to Stdout.
	Terminal *Terminal
	// Timeout is set for a health check. A driver that has seen the command run for so long ends it,
	// and returns ErrTimedOut.
	Timeout time.Duration
}

var (
	// ErrTimedOut is the error of an Exec whose command was seen to run past its Timeout.
	ErrTimedOut = errors.New("the command ran past its timeout")
	// ErrUnavailable is wrapped by the error of an Exec that failed for the driver's own trouble, such as a
	// keeper or an engine that does not answer. It says nothing of the task.
	ErrUnavailable = errors.New("the driver is unavailable")
)

// Terminal describes the terminal of an Exec.
type Terminal struct {
	// Name is the value of TERM.
	Name string
	Size Size
	// Resized delivers each later size.
	Resized <-chan Size
}

// Size is that of a terminal, in characters.
type Size struct{ Columns, Rows uint16 }

// Known is a task that a driver has some trace of.
type Known struct {
	Task *messages.TaskRef
	// Held is false once the task has been forgotten.
	Held bool
}

// Launch is a task to run, with its variables already replaced.
type Launch struct {
	Task    *messages.TaskRef
	Attempt uint32
	// Instance is the one that the agent's journal names for the task. If empty, it is the present one.
	Instance string
	// Argv is the program and its arguments. A program without a slash is looked for on the task's PATH.
	Argv []string
	// Env holds NAME=value pairs, which go on top of what the driver gives every task.
	Env []string
	// Dir is where the task starts. If it is empty or relative, it starts from the task's own directory.
	Dir string
	// OnExpiry is set for a task that holds a lease, and says how to stop it when that runs out.
	// Without a current lease it is not started, and is reported with that state and reason.
	OnExpiry *Stop
	// Files are written before the task starts. Like Env, they may hold secrets.
	Files []File
	// Spec is the service's, for all that the fields above do not say. It must not be changed.
	Spec *messages.ServiceSpec
	// Record is the task as it was assigned, with its item and its grants. It must not be changed.
	Record *messages.Task
	// Ports are the ports of the node that the task holds.
	Ports []*messages.Port
	// Volumes are those that its mounts name, and those of its image that its slot keeps.
	Volumes []*messages.Volume
	// Secrets holds the values of those that the spec names. It is empty if the task may only be adopted.
	Secrets map[string][]byte
	// Hooks and Sidecars are the spec's, with their variables replaced.
	Hooks    Hooks
	Sidecars []Sidecar
	// Seats is set only for Troupe's own drivers.
	Seats *plumbing.SeatLimit
}

// Hooks holds the commands for each point in a task's life, each as a program and its arguments.
type Hooks struct{ PreStart, PostStart, Stop, PostStop [][]string }

// Sidecar is a process that runs for as long as the task's main one.
type Sidecar struct {
	Name string
	// Env goes on top of the task's.
	Argv, Env []string
}

// File is a file of a task, with any secret filled in.
type File struct {
	// Name is relative to the task's directory. In a container it may be absolute.
	Name    string
	Content []byte
	Mode    fs.FileMode
	// Secret is set if it must not stay on disk once the task has ended.
	Secret bool
}

// Stop says how to stop a task, and what to report of it.
type Stop struct {
	// Signal is a name such as TERM. For a container it may be empty, which is the image's own.
	// KILL follows after Grace.
	Signal string
	Grace  time.Duration
	// State and Reason are reported for a task that was still running when the signal was sent,
	// whatever its exit code.
	State  messages.TaskState
	Reason string
}

// LogReader reads the output that a query selects. Finish and Close may be called while Next waits.
type LogReader interface {
	// Next returns the next lines, about 256 KiB at most, and each task's in order. When following,
	// it waits for some, and returns an empty batch if ctx ends first.
	Next(ctx context.Context) (*messages.LogBatch, error)
	// Finish stops following: the reader is done once it has returned all that was written by now.
	Finish()
	// Close frees the reader.
	Close()
}

// NoLogs returns the reader of a driver whose tasks have no output. It is done at once, even when following.
func NoLogs() LogReader { return noLogs{} }

type noLogs struct{}

func (noLogs) Next(context.Context) (*messages.LogBatch, error) {
	return &messages.LogBatch{Done: true}, nil
}

func (noLogs) Finish() {}
func (noLogs) Close()  {}
