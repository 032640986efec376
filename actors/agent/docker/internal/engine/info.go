package engine

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// eventsTimeout bounds a look at past events, which holds up the end of a task.
const eventsTimeout = 10 * time.Second

// Info is what an engine can do on its machine.
type Info struct {
	MemoryLimit, PidsLimit bool
	CPUCfsQuota            bool `json:"CpuCfsQuota"`
	// LiveRestoreEnabled is set if containers run on while the engine is stopped.
	LiveRestoreEnabled bool
}

// Podman reports whether the engine is Podman. That is known once it has answered.
func (c *Client) Podman() bool { return c.PodmanSince(0, 0) }

// PodmanSince reports whether the engine is Podman of at least this version.
func (c *Client) PodmanSince(major, minor int) bool {
	version, _ := c.podman.Load().(string)
	own := make([]int, 2)
	_, err := fmt.Sscanf(version, "%d.%d", &own[0], &own[1])
	return err == nil && slices.Compare(own, []int{major, minor}) >= 0
}

// Info describes the engine.
func (c *Client) Info(ctx context.Context) (Info, error) {
	if !c.Podman() {
		return call[Info](ctx, c, request{path: "/info"})
	}
	// Podman's Docker-compatible answer looks for controllers only where version 1 of cgroups has them.
	type libpodInfo struct {
		Host struct{ CgroupControllers []string }
	}
	own, err := call[libpodInfo](ctx, c, request{path: "/libpod/info"})
	has := func(controller string) bool { return slices.Contains(own.Host.CgroupControllers, controller) }
	info := Info{MemoryLimit: has("memory"), PidsLimit: has("pids"), CPUCfsQuota: has("cpu"), LiveRestoreEnabled: true}
	return info, err
}

// StoppedByUser reports whether Podman was asked to stop or signal a container. An old version never says so.
func (c *Client) StoppedByUser(ctx context.Context, id string) (bool, error) {
	type inspection struct{ State struct{ StoppedByUser bool } }
	found, err := call[inspection](ctx, c, request{path: "/libpod/containers/" + id + "/json"})
	return found.State.StoppedByUser, err
}

// Init has Podman make a container's cgroup and first process, which waits for Start.
func (c *Client) Init(ctx context.Context, id string) error {
	return c.do(ctx, post("/libpod/containers/"+id+"/init", nil, nil), nil)
}

// SignalsSent returns the numbers of those that Docker was asked to send to a container. It remembers
// only its last few hundred events, and none from before it started.
func (c *Client) SignalsSent(ctx context.Context, id string, since time.Time) ([]int, error) {
	ctx, cancel := context.WithTimeout(ctx, eventsTimeout)
	defer cancel()
	query := filters{"container": {id}, "event": {"kill"}}.query()
	query.Set("since", timestamp(since))
	query.Set("until", timestamp(time.Now()))
	type event struct {
		Actor struct{ Attributes map[string]string }
	}
	var signals []int
	err := streamJSON(ctx, c, request{path: "/events", query: query}, func(kill event) error {
		if number, err := strconv.Atoi(kill.Actor.Attributes["signal"]); err == nil {
			signals = append(signals, number)
		}
		return nil
	})
	return signals, err
}
