package fakedriver

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// Directories are those of a node's tasks. They hold no files, but know what has been done to each, and complain of
// what would leave a real task without its inputs or lose its outputs.
type Directories struct {
	complain func(format string, args ...any)
	tasks    map[uint64]*directory
}

type directory struct {
	hasInputs, running, tidied bool
	// hasOutputs is set once a task with outputs has started.
	hasOutputs bool
}

// NewDirectories returns those of one node, which outlive its agents.
func NewDirectories(complain func(format string, args ...any)) *Directories {
	return &Directories{complain: complain, tasks: map[uint64]*directory{}}
}

func (d *Directories) of(task uint64) *directory {
	if d.tasks[task] == nil {
		d.tasks[task] = &directory{}
	}
	return d.tasks[task]
}

// Watch adds to a witness that the directories learn of each process.
func (d *Directories) Watch(witness Witness) Witness {
	return func(launch driver.Launch) func(string, *driver.Stop) {
		ended, template := witness(launch), launch.Spec.Template
		if !template.HasFiles() {
			return ended
		}
		dir := d.of(launch.Task.Id)
		if !dir.hasInputs {
			d.complain("task %d starts without its inputs", launch.Task.Id)
		}
		dir.running, dir.tidied, dir.hasOutputs = true, false, len(template.Outputs) > 0
		return func(result string, stop *driver.Stop) {
			dir.running = false
			ended(result, stop)
		}
	}
}

// Transfer stands for moving a task's files. It may take simulated time, and fail.
type Transfer func(ctx context.Context, task uint64) error

// Stager is the [driver.Stager] of one agent.
type Stager struct {
	// TidyError is what Tidy returns once it has done its work.
	TidyError error

	dirs         *Directories
	fetch, store Transfer
	staged       map[uint64]bool
}

// NewStager returns that of an agent that has just started.
func (d *Directories) NewStager(fetch, store Transfer) *Stager {
	return &Stager{dirs: d, fetch: fetch, store: store, staged: map[uint64]bool{}}
}

// OutputsOf returns the tree that a Stager gives for a task's outputs.
func OutputsOf(task uint64) []byte {
	sum := sha256.Sum256(fmt.Append(nil, "outputs of ", task))
	return sum[:]
}

// Serves implements [driver.Stager].
func (*Stager) Serves(name string) bool { return name != messages.ActorDriver }

// Stage implements [driver.Stager].
func (s *Stager) Stage(ctx context.Context, task *messages.Task, _ *messages.ServiceSpec) error {
	if s.staged[task.Id] {
		return nil
	}
	if err := s.fetch(ctx, task.Id); err != nil {
		return err
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	dir := s.dirs.of(task.Id)
	if dir.running || dir.hasOutputs {
		s.dirs.complain("the inputs of task %d are put over what it has made", task.Id)
	}
	dir.hasInputs = true
	s.staged[task.Id] = true
	return nil
}

// Tidy implements [driver.Stager].
func (s *Stager) Tidy(ctx context.Context, end *messages.TaskStatus, _ *messages.TaskTemplate) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	dir := s.dirs.of(end.Task.Id)
	if dir.running {
		s.dirs.complain("the inputs of task %d are taken away while it runs", end.Task.Id)
	}
	dir.hasInputs, dir.tidied = false, true
	delete(s.staged, end.Task.Id)
	return s.TidyError
}

// Collect implements [driver.Stager].
func (s *Stager) Collect(ctx context.Context, end *messages.TaskStatus, _ *messages.TaskTemplate) ([]byte, error) {
	if dir := s.dirs.of(end.Task.Id); !dir.tidied || !dir.hasOutputs {
		s.dirs.complain("the outputs of task %d are collected too early", end.Task.Id)
	}
	if err := s.store(ctx, end.Task.Id); err != nil {
		return nil, err
	}
	return OutputsOf(end.Task.Id), nil
}
