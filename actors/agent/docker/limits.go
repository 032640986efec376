package docker

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// allMemory stands for no limit, which the engine has no way to be told.
const allMemory = 1 << 60

func limitsOf(template *messages.TaskTemplate) (limits engine.Limits) {
	own := template.Limits()
	limits.Memory, limits.MemorySwap, limits.PidsLimit = own.MemoryBytes, own.MemoryBytes, own.Processes
	if limits.PidsLimit > 0 && usesShell(template) {
		// supervise.sh is not one of the task's.
		limits.PidsLimit++
	}
	if millis := own.CPUMillis; millis > 0 {
		const period, leastQuota = 100_000, 1000
		limits.CPUPeriod, limits.CPUQuota = period, max(millis*period/1000, leastQuota)
	}
	return limits
}

// changeable returns the limits to give a container that runs. It spells out those that are dropped, since
// the engine keeps any that an update leaves out. It never lowers memory, for which the kernel may kill at once.
func changeable(old, next engine.Limits) engine.Limits {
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

// want asks for other limits, if they are news.
func (t *task) want(limits engine.Limits) {
	t.guard.Lock()
	defer t.guard.Unlock()
	if t.wanted != limits && t.record.Result == nil {
		t.wanted = limits
		notify(t.resized)
	}
}

// firstLimits returns those that a new container is to have, and records them.
func (t *task) firstLimits() engine.Limits {
	t.guard.Lock()
	defer t.guard.Unlock()
	t.record.Limits = t.wanted
	return t.wanted
}

// resize gives a running container what it safely can of the limits that are wanted.
func (t *task) resize(ctx context.Context, id string, out *output) {
	t.guard.Lock()
	old, wanted := t.record.Limits, t.wanted
	t.guard.Unlock()
	next := changeable(old, wanted)
	if wanted.Memory != 0 && wanted.Memory != next.Memory {
		out.notice("its lower limit of " + units.Bytes(wanted.Memory) + " of memory applies from its next start")
	}
	if next == old {
		return
	}
	var warnings []string
	_, err := t.persist(ctx, func() (err error) {
		warnings, err = t.engine.Update(ctx, id, next)
		return err
	})
	if err != nil {
		if ctx.Err() == nil {
			out.notice("it keeps its old limits until its next start: " + err.Error())
		}
		return
	}
	t.passOn(warnings, out)
	t.guard.Lock()
	defer t.guard.Unlock()
	t.record.Limits = next
	t.saveOrWarn()
}

// unenforced names those of the limits that the engine cannot enforce.
func unenforced(info *engine.Info, limits engine.Limits) (names []string) {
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

// passOn puts the engine's warnings in the task's log, and those about limits in the driver's caveat too.
func (t *task) passOn(warnings []string, out *output) {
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

// Caveat implements [driver.CaveatReporter]. It says which limits the engine does not enforce, once that has answered.
func (d *Driver) Caveat() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.info == nil {
		return ""
	}
	names := unenforced(d.info, engine.Limits{Memory: 1, CPUQuota: 1, PidsLimit: 1})
	switch {
	case len(names) == 3:
		return "no limits are enforced: " + cannotLimit(names)
	case len(names) > 0:
		return "some limits are not enforced: " + cannotLimit(names)
	case len(d.limitWarnings) > 0:
		return "some limits are not enforced: " + strings.Join(d.limitWarnings, " ")
	}
	return ""
}

// engineInfo returns what the engine can do. It asks once for each run of the engine, which it also names.
func (d *Driver) engineInfo(ctx context.Context) (*engine.Info, string, error) {
	run, err := d.engine.Ping(ctx)
	if err != nil {
		return nil, "", err
	}
	d.mu.Lock()
	known, current := d.info, d.infoRun == run
	d.mu.Unlock()
	if known != nil && current {
		return known, run, nil
	}
	info, err := d.engine.Info(ctx)
	if engine.Unreached(err) {
		return nil, "", err
	}
	if err != nil {
		// A proxy in front of the engine may refuse this one call. Its warnings still tell of limits that it drops.
		info = engine.Info{MemoryLimit: true, PidsLimit: true, CPUCfsQuota: true}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.info, d.infoRun, d.limitWarnings = &info, run, nil
	return &info, run, nil
}
