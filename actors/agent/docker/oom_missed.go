package docker

import (
	"sync"

	"github.com/troupe/troupe/actors/agent/internal/cgroup"
)

// killCheck notices a kill for memory that a container's cgroup took with it when it was removed. The machine goes on
// counting that. If it has counted a kill since the container's own count was last seen at zero, and no other container
// is known to have had it, it may have been this one's. The zero value notices nothing.
type killCheck struct {
	mu sync.Mutex
	// unexplained counts the machine's kills that nobody accounts for. It is nil when there is nothing to check.
	unexplained func() int64
	// before is that count when the container had had no kill.
	before int64
}

// unexplainedKills counts the machine's kills for memory, less those that were seen in the driver's containers.
func (d *Driver) unexplainedKills() int64 {
	all, _ := cgroup.MachineOOMKills()
	return int64(all) - d.killsSeen.Load()
}

// begin is called before the container starts.
func (c *killCheck) begin(unexplained func() int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unexplained = unexplained
	c.before = unexplained()
}

// look reports whether the container's own cgroup has counted a kill. If its count is zero, the container is cleared
// of the machine's kills so far, and of all if it has ended too.
func (c *killCheck) look(own cgroup.Dir, ended bool) (killed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unexplained == nil {
		return own.OutOfMemory()
	}
	unexplained := c.unexplained()
	kills, exists := own.OOMKills()
	if exists && kills == 0 {
		c.before = unexplained
		if ended {
			c.unexplained = nil
		}
	}
	return kills > 0
}

// mayHaveMissed is called once the container has ended.
func (c *killCheck) mayHaveMissed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unexplained != nil && c.unexplained() > c.before
}
