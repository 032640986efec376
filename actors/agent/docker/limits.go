package docker

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// allMemory stands for no limit, which the engine has no way to be told.
const allMemory = 1 << 60

func limitsOf(template *messages.TaskTemplate) engine.Limits {
	own := template.Limits()
	limits := engine.Limits{Memory: own.MemoryBytes, MemorySwap: own.MemoryBytes, PidsLimit: own.Processes}
	if limits.PidsLimit > 0 && usesShell(template) {
		// supervise.sh must not count against the task's limit.
		limits.PidsLimit++
	}
	if own.CPUMillis > 0 {
		limits.CPUPeriod, limits.CPUQuota = cgroup.CPUPeriod, cgroup.CPUQuota(own.CPUMillis)
	}
	return limits
}

// limitsForUpdate returns the limits to give a running container. Those that are dropped get explicit values, since
// the engine keeps any that an update leaves out. It never lowers memory, for which the kernel may kill at once.
func limitsForUpdate(old, next engine.Limits) engine.Limits {
	switch {
	case old.Memory != 0 && next.Memory == 0:
		next.Memory, next.MemorySwap = allMemory, allMemory
	case old.Memory == 0 || next.Memory < old.Memory:
		next.Memory, next.MemorySwap = old.Memory, old.MemorySwap
	}
	if old.CPUQuota != 0 && next.CPUQuota == 0 {
		next.CPUQuota = -1
	}
	if old.PidsLimit != 0 && next.PidsLimit == 0 {
		next.PidsLimit = -1
	}
	return next
}

// setWantedLimits asks for the container to be given other limits.
func (t *task) setWantedLimits(limits engine.Limits) {
	t.taskMu.Lock()
	defer t.taskMu.Unlock()
	if t.wantedLimits != limits && t.record.Result == nil {
		t.wantedLimits = limits
		notify(t.limitsChanged)
	}
}

// initialLimits returns those that a new container is to have, and records them.
func (t *task) initialLimits() engine.Limits {
	t.update(func() { t.record.Limits = t.wantedLimits })
	return t.snapshot().record.Limits
}

// updateLimits gives a running container what it safely can of the limits that are wanted.
func (t *task) updateLimits(ctx context.Context, id string, out *output) {
	state := t.snapshot()
	old, wanted := state.record.Limits, state.wantedLimits
	next := limitsForUpdate(old, wanted)
	if wanted.Memory != 0 && wanted.Memory != next.Memory {
		out.notice("its lower limit of " + units.Bytes(wanted.Memory) + " of memory applies from its next start")
	}
	if next == old {
		return
	}
	warnings, _, err := retryWhileAway(ctx, t, func() ([]string, error) { return t.engine.Update(ctx, id, next) })
	if err != nil {
		if ctx.Err() == nil {
			out.notice("it keeps its old limits until its next start: " + err.Error())
		}
		return
	}
	t.reportWarnings(warnings, out)
	t.updateAndSave(func() { t.record.Limits = next })
}

// unenforced names those of the limits that the engine cannot enforce.
func unenforced(info engine.Info, limits engine.Limits) (names []string) {
	if limits.Memory > 0 && !info.MemoryLimit {
		names = append(names, "memory")
	}
	if limits.CPUQuota > 0 && !info.CPUCfsQuota {
		names = append(names, "CPU")
	}
	if limits.PidsLimit > 0 && !info.PidsLimit {
		names = append(names, "processes")
	}
	return names
}

func cannotLimit(names []string) string {
	return fmt.Sprintf("the container engine cannot limit %s on this machine", strings.Join(names, " or "))
}

// reportWarnings puts the engine's warnings in the task's log, and those about limits in the driver's caveat too.
func (t *task) reportWarnings(warnings []string, out *output) {
	for _, warning := range warnings {
		out.notice("the container engine warns: " + warning)
		lower := strings.ToLower(warning)
		if !strings.Contains(lower, "limit") && !strings.Contains(lower, "discarded") {
			continue
		}
		t.mu.Lock()
		const most = 4
		if !slices.Contains(t.limitWarnings, warning) && len(t.limitWarnings) < most {
			t.limitWarnings = append(t.limitWarnings, warning)
		}
		t.mu.Unlock()
	}
}

// Caveat implements [driver.CaveatReporter]. It says which limits the engine does not enforce, if that is known.
func (d *Driver) Caveat() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.info == nil {
		return ""
	}
	names := unenforced(d.info.Info, engine.Limits{Memory: 1, CPUQuota: 1, PidsLimit: 1})
	switch {
	case len(names) == 3:
		return plumbing.NoLimitsEnforced + ": " + cannotLimit(names)
	case len(names) > 0:
		return plumbing.SomeLimitsNotEnforced + ": " + cannotLimit(names)
	case len(d.limitWarnings) > 0:
		return plumbing.SomeLimitsNotEnforced + ": " + strings.Join(d.limitWarnings, " ")
	}
	return ""
}

type engineInfo struct {
	engine.Info
	// run names this run of the engine. It differs after a restart.
	run string
}

// engineInfo returns what the engine can do. It pings the engine each time, and asks for the rest once in each run.
func (d *Driver) engineInfo(ctx context.Context) (known *engineInfo, _ error) {
	run, err := d.engine.Ping(ctx)
	if err != nil {
		return nil, err
	}
	d.locked(func() { known = d.info })
	if known != nil && known.run == run {
		return known, nil
	}
	info, err := d.engine.Info(ctx)
	if engine.IsUnreachable(err) {
		return nil, err
	}
	if err != nil {
		// A proxy in front of the engine may refuse this one call. The warnings still tell of limits that are dropped.
		info = engine.Info{MemoryLimit: true, PidsLimit: true, CPUCfsQuota: true}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.info = &engineInfo{info, run}
	d.limitWarnings = nil
	return d.info, nil
}
