package process

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

// TaskDir returns the absolute path of a task's own directory.
func (d *Driver) TaskDir(task *messages.TaskRef) string { return d.dir.Task(layout.KeyOf(task)) }

// Caveat implements [driver.CaveatReporter]. It says which limits tasks cannot be held to, and why. The keeper enforces them,
// and may be in another cgroup than this process. It also says if the keeper is too old for volumes.
func (d *Driver) Caveat() string {
	d.mu.Lock()
	keeper := d.keeper
	d.mu.Unlock()
	if keeper != nil && !keeper.Outdated {
		return keeper.Caveat
	}
	tree, err := cgroup.Find()
	if keeper == nil {
		return cgroup.Caveat(tree, err)
	}
	const noVolumes = "processes cannot have volumes: " + outdatedKeeper
	if err == nil {
		tree, err = cgroup.FindOwn(keeper.KeeperPID())
		if err != nil {
			return "no limits are enforced, and " + noVolumes
		}
	}
	if limits := cgroup.Caveat(tree, err); limits != "" {
		return noVolumes + "; " + limits
	}
	return noVolumes
}

func (d *Driver) toLaunch(launch driver.Launch) *wire.Launch {
	template := launch.Spec.GetTemplate()
	run := &wire.Launch{
		Task: launch.Task, Attempt: launch.Attempt, Instance: wire.Text(launch.Instance, maxText),
		Argv: toBytes(launch.Argv), Dir: []byte(launch.Dir), User: cmp.Or(template.GetUser(), d.config.User),
		Lifecycle: toScore(launch), Confidential: len(launch.Secrets) > 0, SecretEnv: len(template.GetSecretEnv()) > 0,
		Mounts: d.toMounts(launch),
	}
	if policy := template.GetStop(); policy.GetGrace() != nil {
		run.Policy = toStop(nil, driver.Stop{Signal: policy.Signal, Grace: policy.Grace.AsDuration()})
	}
	base := d.config.Env
	if run.User != "" {
		// The keeper gives the task its user's own.
		base = slices.DeleteFunc(slices.Clone(base), func(pair string) bool {
			return strings.HasPrefix(pair, "HOME=") || strings.HasPrefix(pair, "USER=")
		})
		run.ParentDirs = toBytes(d.config.ParentDirs)
		if template.HasVolumes() {
			run.ParentDirs = append(run.ParentDirs, []byte(d.config.Volumes))
		}
	}
	run.Env = toBytes(slices.Concat(base, launch.Env))
	if launch.OnExpiry != nil {
		run.OnExpiry = toStop(nil, *launch.OnExpiry)
	}
	if template != nil {
		limits := template.Limits()
		run.Limits = &wire.Limits{CpuMillis: limits.CPUMillis, MemoryBytes: limits.MemoryBytes, Processes: limits.Processes}
	}
	for _, file := range launch.Files {
		run.Files = append(run.Files, &wire.File{Name: file.Name, Content: file.Content, Mode: uint32(file.Mode), Secret: file.Secret})
	}
	return run
}

// toScore returns nil for a task that is only its main process.
func toScore(launch driver.Launch) *wire.Lifecycle {
	hooks := launch.Hooks
	if len(hooks.PreStart)+len(hooks.PostStart)+len(hooks.Stop)+len(hooks.PostStop)+len(launch.Sidecars) == 0 {
		return nil
	}
	named := func(point string, argvs [][]string) (commands []*wire.Command) {
		for i, argv := range argvs {
			name := point + " hook"
			if len(argvs) > 1 {
				name = fmt.Sprint(name, " ", i+1)
			}
			commands = append(commands, &wire.Command{Name: name, Argv: toBytes(argv)})
		}
		return commands
	}
	policy := launch.Spec.GetTemplate().GetStop()
	score := &wire.Lifecycle{
		PreStart: named("pre_start", hooks.PreStart), PostStart: named("post_start", hooks.PostStart),
		Stop: named("stop", hooks.Stop), PostStop: named("post_stop", hooks.PostStop),
		Policy: toStop(nil, driver.Stop{Signal: policy.GetSignal(), Grace: policy.GetGrace().AsDuration()}),
	}
	for _, sidecar := range launch.Sidecars {
		score.Sidecars = append(score.Sidecars, &wire.Command{
			Name: "sidecar " + wire.Text(sidecar.Name, maxText), Argv: toBytes(sidecar.Argv), Env: toBytes(sidecar.Env),
		})
	}
	return score
}

func toBytes(texts []string) [][]byte {
	all := make([][]byte, len(texts))
	for i, text := range texts {
		all[i] = []byte(text)
	}
	return all
}
