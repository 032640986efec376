package client

import (
	"fmt"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

// NewLaunch converts the parts of a launch that mean the same for every driver. It adds no mounts, and no variables
// but the launch's own.
func NewLaunch(launch driver.Launch) *wire.Launch {
	template := launch.Spec.GetTemplate()
	policy := toStop(nil, driver.Stop{
		Signal: template.GetStop().GetSignal(), Grace: template.GetStop().GetGrace().AsDuration(),
	})
	out := &wire.Launch{
		Task: launch.Task, Attempt: launch.Attempt, Instance: wire.Text(launch.Instance, wire.MaxText),
		Argv: wire.Bytes(launch.Argv), Env: wire.Bytes(launch.Env), Dir: []byte(launch.Dir), User: template.GetUser(),
		Lifecycle:  toLifecycle(launch, policy),
		Attachment: template.GetAttachment(),
		Job:        launch.Spec.IsJob(), Iteration: launch.Record.GetIteration(),
		HasOutputs:   len(template.GetOutputs()) > 0,
		Confidential: len(launch.Secrets) > 0, SecretEnv: len(template.GetSecretEnv()) > 0,
	}
	if template.GetStop().GetGrace() != nil {
		out.Policy = policy
	}
	if limit := launch.Seats; limit != nil {
		out.Seats = &wire.SeatLimit{
			Revision: limit.Revision, Count: limit.Count, Version: limit.Version, Behind: limit.Behind,
		}
	}
	if launch.OnExpiry != nil {
		out.OnExpiry = toStop(nil, *launch.OnExpiry)
	}
	if template != nil {
		own := template.Limits()
		out.Limits = &wire.Limits{CpuMillis: own.CPUMillis, MemoryBytes: own.MemoryBytes, Processes: own.Processes}
	}
	for _, f := range launch.Files {
		file := &wire.File{Name: f.Name, Content: f.Content, Mode: uint32(f.Mode), Secret: f.Secret}
		out.Files = append(out.Files, file)
	}
	return out
}

// toLifecycle returns nil for a task that has no hooks and no sidecars.
func toLifecycle(launch driver.Launch, policy *wire.Stop) *wire.Lifecycle {
	hooks := launch.Hooks
	if len(hooks.PreStart)+len(hooks.PostStart)+len(hooks.Stop)+len(hooks.PostStop)+len(launch.Sidecars) == 0 {
		return nil
	}
	lifecycle := &wire.Lifecycle{
		PreStart: toHooks("pre_start", hooks.PreStart), PostStart: toHooks("post_start", hooks.PostStart),
		Stop: toHooks("stop", hooks.Stop), PostStop: toHooks("post_stop", hooks.PostStop), Policy: policy,
	}
	for _, sidecar := range launch.Sidecars {
		lifecycle.Sidecars = append(lifecycle.Sidecars, &wire.Command{
			Name: "sidecar " + wire.Text(sidecar.Name, wire.MaxText),
			Argv: wire.Bytes(sidecar.Argv), Env: wire.Bytes(sidecar.Env),
		})
	}
	return lifecycle
}

func toHooks(kind string, argvs [][]string) (commands []*wire.Command) {
	for i, argv := range argvs {
		name := kind + " hook"
		if len(argvs) > 1 {
			name = fmt.Sprint(name, " ", i+1)
		}
		commands = append(commands, &wire.Command{Name: name, Argv: wire.Bytes(argv)})
	}
	return commands
}

func toStop(task *messages.TaskRef, stop driver.Stop) *wire.Stop {
	return &wire.Stop{
		Task: task, Signal: wire.Text(stop.Signal, wire.MaxText), GraceNanos: int64(stop.Grace),
		State: stop.State, Reason: wire.Text(stop.Reason, wire.MaxText),
	}
}
