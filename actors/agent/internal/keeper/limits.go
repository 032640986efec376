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

// cgroupPrefix begins the names of a keeper's cgroups.
func cgroupPrefix(instance string) string { return "troupe-" + instance + "-" }

// cgroupFor returns a new cgroup for a task, or nil on a node that has none. It does not need the lock.
func (k *keeper) cgroupFor(key layout.Key) *cgroup.Group {
	tree, err := k.cgroups()
	if err != nil {
		return nil
	}
	k.hasGroups.Store(true)
	return tree.Group(cgroupPrefix(k.instance) + strconv.FormatUint(key.ID, 10))
}

// activeCgroup returns the cgroup of a task that is active and has one, and otherwise nil.
func (t *task) activeCgroup() *cgroup.Group {
	if t.sandbox == nil || !t.active() {
		return nil
	}
	return t.sandbox.group
}

// applyLimits gives a running task the limits that it was last asked to have. A task that uses more than its new limit
// on memory keeps the old one, and waits in overLimit until it fits.
func (k *keeper) applyLimits(t *task) {
	_, wasOver := k.overLimit[t]
	delete(k.overLimit, t)
	if t.sandbox == nil || !t.active() || t.sandbox.limits == t.limits {
		return
	}
	oldMemory := t.sandbox.limits.MemoryBytes
	box := *t.sandbox
	t.sandbox = &box
	box.limits = t.limits
	if box.group == nil {
		box.group = k.cgroupFor(t.key)
	}
	if box.group == nil {
		return
	}
	err := box.group.Limit(t.limits, func() []int { return k.pidsOf(t) })
	if errors.Is(err, cgroup.ErrMemoryInUse) {
		box.limits.MemoryBytes = oldMemory
		k.overLimit[t] = struct{}{}
		if !wasOver {
			k.log.Warn("a task uses more than its new memory limit, and keeps the old one until it fits",
				"task", t.key.ID)
		}
	} else if err != nil {
		reason := "it cannot take on its new limits as it runs: " + wire.Text(err.Error(), maxName)
		k.stop(t, t.ownStop(messages.TaskState_TASK_STATE_STOPPED, reason))
	}
}

func (k *keeper) pidsOf(t *task) (pids []int) {
	for _, tree := range t.trees {
		for _, p := range k.members(tree) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// restoreLimits is called when an agent connects. systemd may have turned off the controllers when it started that.
func (k *keeper) restoreLimits() {
	tree, err := k.cgroups()
	if err != nil || !tree.WasReset() {
		return
	}
	for _, t := range k.held {
		if group := t.activeCgroup(); group != nil {
			if err := group.Limit(t.sandbox.limits, nil); err != nil {
				k.log.Warn("cannot give a task its limits again", "task", t.key.ID, "error", err)
			}
		}
	}
}

// checkMemory retries the limits in overLimit, and stops the tasks of which the kernel has killed a process for memory.
func (k *keeper) checkMemory() {
	for t := range k.overLimit {
		k.applyLimits(t)
	}
	if len(k.trees) == 0 || !k.hasGroups.Load() {
		return
	}
	kills, counted := cgroup.MachineOOMKills()
	if counted && kills == k.oomKills {
		return
	}
	k.oomKills = kills
	for _, t := range k.held {
		if group := t.activeCgroup(); group != nil && group.OutOfMemory() {
			k.stop(t, t.ownStop(messages.TaskState_TASK_STATE_FAILED, ""))
		}
	}
}

// reportOutOfMemory changes the result of a task of which a process was killed for memory. Its work cannot be trusted,
// even if its main process did not notice. A task that was interrupted keeps that state, since it runs again anyway.
func (t *task) reportOutOfMemory(status *messages.TaskStatus, limit int64) {
	const partly = "one of its processes was killed: "
	status.Result.OutOfMemory = true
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
