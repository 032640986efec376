package keeper

import (
	"errors"
	"strconv"
	"syscall"

	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

func limitsOf(limits *wire.Limits) messages.Limits {
	return messages.Limits{
		CPUMillis: limits.GetCpuMillis(), MemoryBytes: limits.GetMemoryBytes(), Processes: limits.GetProcesses(),
	}
}

// groupPrefix begins the names of a keeper's cgroups.
func groupPrefix(instance string) string { return "troupe-" + instance + "-" }

// groupOf returns nil on a node that has no cgroups.
func (k *keeper) groupOf(key layout.Key) *cgroup.Group {
	tree, err := k.cgroups()
	if err != nil {
		return nil
	}
	k.hasGroups.Store(true)
	return tree.Group(groupPrefix(k.instance) + strconv.FormatUint(key.ID, 10))
}

// relimit gives a running task the limits that it was last asked to have. A task that uses more than its new limit on
// memory keeps the old one, and waits in overLimit until it fits.
func (k *keeper) relimit(t *task) {
	_, waited := k.overLimit[t]
	delete(k.overLimit, t)
	if t.habitat == nil || !t.active() || t.habitat.limits == t.limits {
		return
	}
	before, next := t.habitat.limits, *t.habitat
	next.limits = t.limits
	if next.group == nil {
		next.group = k.groupOf(t.key)
	}
	t.habitat = &next
	if next.group == nil {
		return
	}
	err := next.group.Limit(t.limits, func() []int { return k.processesOf(t) })
	if errors.Is(err, cgroup.ErrMemoryInUse) {
		next.limits.MemoryBytes = before.MemoryBytes
		k.overLimit[t] = struct{}{}
		if !waited {
			k.log.Warn("a task uses more than its new memory limit, and keeps the old one until it fits", "task", t.key.ID)
		}
	} else if err != nil {
		reason := "it cannot take on its new limits as it runs: " + wire.Text(err.Error(), maxName)
		k.stop(t, t.ownStop(messages.TaskState_TASK_STATE_STOPPED, reason))
	}
}

func (k *keeper) processesOf(t *task) (pids []int) {
	for _, f := range t.families {
		for _, p := range k.members(f) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// restoreLimits follows the start of an agent, for which systemd may have turned off the controllers.
func (k *keeper) restoreLimits() {
	tree, err := k.cgroups()
	if err != nil || !tree.WasReset() {
		return
	}
	for _, t := range k.held {
		if t.habitat == nil || t.habitat.group == nil || !t.active() {
			continue
		}
		if err := t.habitat.group.Limit(t.habitat.limits, nil); err != nil {
			k.log.Warn("cannot give a task its limits again", "task", t.key.ID, "error", err)
		}
	}
}

// checkMemory stops the tasks that run on though the kernel has killed one of their processes.
func (k *keeper) checkMemory() {
	for t := range k.overLimit {
		k.relimit(t)
	}
	if len(k.families) == 0 || !k.hasGroups.Load() {
		return
	}
	kills, counted := cgroup.MachineKills()
	if counted && kills == k.memoryKills {
		return
	}
	k.memoryKills = kills
	for _, t := range k.held {
		if t.active() && t.habitat != nil && t.habitat.group != nil && t.habitat.group.OutOfMemory() {
			k.stop(t, t.ownStop(messages.TaskState_TASK_STATE_FAILED, ""))
		}
	}
}

// blameMemory changes the result of a task that lost a process for want of memory. Its work cannot be trusted, even if
// its main process did not notice. One that was interrupted stays so, and runs again anyway.
func (t *task) blameMemory(status *messages.TaskStatus, limit int64) {
	const partly = "one of its processes was killed: "
	cause := "out of memory"
	if limit > 0 {
		cause += ", with a limit of " + units.Bytes(limit)
	}
	if status.State == messages.TaskState_TASK_STATE_SUCCEEDED {
		status.State = messages.TaskState_TASK_STATE_FAILED
	}
	switch {
	case status.GetExitCode() == 128+int32(syscall.SIGKILL) && t.stop == nil:
		status.Reason = "killed: " + cause
	case status.Reason == "":
		status.Reason = partly + cause
	default:
		status.Reason += ", after " + partly + cause
	}
}
