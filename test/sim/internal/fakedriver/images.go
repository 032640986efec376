package fakedriver

import (
	"context"
	"slices"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

const (
	// ImageWithVolume is the one image that declares a volume.
	ImageWithVolume = "database"
	// ImageVolumePath is the path of that volume.
	ImageVolumePath = "/var/data"
)

// Runner is the methods of a fake driver.
type Runner interface {
	driver.Driver
	driver.Execer
	driver.Leaser
	driver.OutputKeeper
}

// Images makes a driver wait for the volume of an image, as the driver of containers does. It forgets everything when
// its agent restarts.
type Images struct {
	Runner
	waiting map[uint64]*waiter
}

// waiter is a task that has not been passed to the wrapped driver yet.
type waiter struct {
	status *messages.TaskStatus
	report func(*messages.TaskStatus)
}

// WithImages wraps a driver.
func WithImages(runner Runner) *Images {
	return &Images{Runner: runner, waiting: map[uint64]*waiter{}}
}

// keepsImageVolume reports whether a template's tasks keep the volume that their image declares.
func keepsImageVolume(template *messages.TaskTemplate) bool {
	container := template.GetContainer()
	covered := slices.ContainsFunc(container.GetMounts(), func(mount *messages.Mount) bool {
		return mount.Target == ImageVolumePath
	})
	return container.GetImage() == ImageWithVolume && !container.ScratchImageVolumes && !covered
}

// Run implements [driver.Driver].
func (d *Images) Run(ctx context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	w := d.waiting[launch.Task.Id]
	given := slices.ContainsFunc(launch.Volumes, func(volume *messages.Volume) bool {
		return volume.ImagePath == ImageVolumePath
	})
	lacks := keepsImageVolume(launch.Spec.GetTemplate()) && !given
	switch {
	case w == nil && lacks && launch.Instance == d.Instance():
		w = &waiter{status: &messages.TaskStatus{
			Task: launch.Task, State: messages.TaskState_TASK_STATE_STARTING,
			ImageVolumes: []*messages.Volume{{ImagePath: ImageVolumePath}},
		}}
		d.waiting[launch.Task.Id] = w
	case w == nil:
		return d.Runner.Run(ctx, launch, report)
	case given && !w.status.State.Ended() && launch.Instance == d.Instance():
		delete(d.waiting, launch.Task.Id)
		return d.Runner.Run(ctx, launch, report)
	}
	w.report = report
	report(w.status)
	return nil
}

// Stop implements [driver.Driver].
func (d *Images) Stop(ctx context.Context, task *messages.TaskRef, stop driver.Stop) error {
	w := d.waiting[task.Id]
	if w == nil {
		return d.Runner.Stop(ctx, task, stop)
	}
	if !w.status.State.Ended() {
		w.status = &messages.TaskStatus{Task: task, State: stop.State, Reason: stop.Reason}
		w.report(w.status)
	}
	return nil
}
