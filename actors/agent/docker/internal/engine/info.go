package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// eventsTime bounds a look at past events, which holds up the end of a task.
const eventsTime = 10 * time.Second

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
		return get[Info](ctx, c, "/info", nil)
	}
	// Its imitation of Docker's answer looks for controllers only where version 1 of cgroups has them.
	own, err := get[struct {
		Host struct{ CgroupControllers []string }
	}](ctx, c, "/libpod/info", nil)
	has := func(controller string) bool { return slices.Contains(own.Host.CgroupControllers, controller) }
	return Info{MemoryLimit: has("memory"), PidsLimit: has("pids"), CPUCfsQuota: has("cpu"), LiveRestoreEnabled: true}, err
}

// StoppedByUser reports whether Podman was asked to stop or signal a container. An old version never says so.
func (c *Client) StoppedByUser(ctx context.Context, id string) (bool, error) {
	found, err := get[struct{ State struct{ StoppedByUser bool } }](ctx, c, "/libpod/containers/"+id+"/json", nil)
	return found.State.StoppedByUser, err
}

// Prepare has Podman make a container's cgroup and first process, which waits for Start.
func (c *Client) Prepare(ctx context.Context, id string) error {
	return c.order(ctx, http.MethodPost, "/libpod/containers/"+id+"/init", nil)
}

// SignalsSent returns the numbers of those that Docker was asked to send to a container. It remembers
// only its last few hundred events, and none from before it started.
func (c *Client) SignalsSent(ctx context.Context, id string, since time.Time) ([]int, error) {
	kills, err := c.events(ctx, id, "kill", since)
	var signals []int
	for _, kill := range kills {
		if number, err := strconv.Atoi(kill.Actor.Attributes["signal"]); err == nil {
			signals = append(signals, number)
		}
	}
	return signals, err
}

type event struct {
	Actor struct{ Attributes map[string]string }
}

// events returns a container's past events of one kind.
func (c *Client) events(ctx context.Context, id, kind string, since time.Time) ([]event, error) {
	ctx, cancel := context.WithTimeout(ctx, eventsTime)
	defer cancel()
	filter, _ := json.Marshal(map[string][]string{"container": {id}, "event": {kind}}) // Text always encodes.
	query := url.Values{"filters": {string(filter)}, "since": {timestamp(since)}, "until": {timestamp(time.Now())}}
	answer, err := c.open(ctx, http.MethodGet, "/events", query, nil, nil)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	var all []event
	for decoder := json.NewDecoder(answer); ; {
		var next event
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return all, nil
		case err != nil:
			return all, err
		}
		all = append(all, next)
	}
}
