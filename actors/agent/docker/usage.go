package docker

import (
	"context"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/actors/agent/internal/host"
)

const (
	// The time between two looks at what a container uses is a share of its age, within these bounds.
	minLook, maxLook = 10 * time.Millisecond, 5 * time.Second
	shareOfAge       = 4
)

// measure counts what a running container uses, if its cgroup can be seen from here. The engine removes that within
// milliseconds of the container's end, so the last look is taken as soon as its first process has exited.
func (t *task) measure(ctx context.Context, pid int) {
	state := t.snapshot()
	dir, cpu := state.cgroup, cgroup.CPUDirOf(pid, state.record.Container)
	if dir == "" {
		return
	}
	exited := host.WhenExited(ctx, pid)
	for began := time.Now(); ; {
		t.used.SetCPU(cpu.CPUTime())
		t.used.AddSample(dir.PIDs())
		t.lookForKill(false)
		select {
		case <-time.After(min(max(time.Since(began)/shareOfAge, minLook), maxLook)):
		case <-ctx.Done():
			return
		case <-exited:
			t.lookForKill(true)
			t.used.SetCPU(cpu.CPUTime())
			return
		}
	}
}
