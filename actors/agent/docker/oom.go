package docker

import (
	"context"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/internal/units"
)

// An engine says only at a container's end whether a process of it was killed for memory, and can miss that. So the
// driver watches the container's cgroup too, and supervise.sh looks at it from inside.

// setCgroup begins to watch the cgroup of the container. Only the first that is found counts.
func (t *task) setCgroup(dir cgroup.Dir) {
	t.taskMu.Lock()
	first := t.cgroup == "" && dir != ""
	if first {
		t.cgroup = dir
	}
	t.taskMu.Unlock()
	if first {
		t.inBackground(func() { t.watchMemory(dir) })
	}
}

// startContainer starts a container. One with a limit on memory is watched from before its first instruction, since it
// may run out of memory and end before the engine has answered.
func (t *task) startContainer(id string) error {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	limited := t.snapshot().record.Limits.Memory != 0
	if limited {
		t.kills.begin(t.unexplainedKills)
	}
	if limited && !t.engine.Podman() {
		go func() { t.setCgroup(awaitDockerCgroup(ctx, id)) }()
	} else if limited {
		// If this fails, the container is watched once it runs.
		if err := t.engine.Init(ctx, id); err == nil {
			found, _ := t.engine.Inspect(ctx, id)
			t.setCgroup(cgroup.DirOf(found.State.Pid, id))
		}
	}
	return t.engine.Start(ctx, id)
}

// awaitDockerCgroup looks where Docker makes a container's cgroup v2 by default, until the context ends.
func awaitDockerCgroup(ctx context.Context, id string) cgroup.Dir {
	for retry.Sleep(ctx, 5*time.Millisecond) {
		for _, path := range []string{"system.slice/docker-" + id + ".scope", "docker/" + id} {
			if dir := cgroup.Dir(cgroup.Root + "/" + path); dir.Has("memory.events") {
				return dir
			}
		}
	}
	return ""
}

func (t *task) watchMemory(dir cgroup.Dir) {
	if dir.AwaitOutOfMemory(t.ctx) {
		t.failForMemory()
	}
}

// lookForKill reads the count of the container's cgroup, if that is still there.
func (t *task) lookForKill(ended bool) {
	if t.kills.look(t.snapshot().cgroup, ended) {
		t.failForMemory()
	}
}

// failForMemory records that the kernel has killed a process of the container for memory, and kills the rest.
func (t *task) failForMemory() {
	t.taskMu.Lock()
	r := t.record
	if r.OutOfMemory {
		t.taskMu.Unlock()
		return
	}
	t.killsSeen.Add(1)
	if r.Result == nil {
		t.record.OutOfMemory = true
		t.saveOrWarn()
	}
	t.taskMu.Unlock()
	if r.Result == nil && r.Stop == nil {
		t.inBackground(func() { t.signal(t.ctx, r.Container, "KILL") })
	}
}

func memoryReason(limits engine.Limits) string {
	if limits.Memory == 0 || limits.Memory == allMemory {
		return "killed because its node ran out of memory"
	}
	return "killed for using more than its " + units.Bytes(limits.Memory) + " of memory"
}
