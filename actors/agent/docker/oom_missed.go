package docker

import (
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/actors/agent/internal/cgroup"
)

// killCheck notices a kill for memory that a container's cgroup took with it when it was removed. The cgroup above all
// containers goes on counting that. If it has counted a kill since the container's own count was last seen at zero, and
// no other container is known to have had it, it may have been this one's. The zero value notices nothing.
type killCheck struct {
	mu          sync.Mutex
	own, parent cgroup.Dir
	// explained counts the kills that were seen in the driver's containers. It is nil when there is nothing to check.
	explained *atomic.Int64
	// before is what unexplained returned when the container had had no kill.
	before int64
}

// begin is called before the container starts. Its ID is in the name of its cgroup, or of one above that.
func (c *killCheck) begin(own cgroup.Dir, id string, explained *atomic.Int64) {
	above, _, found := strings.Cut(string(own), id)
	if _, exists := own.OOMKills(); !found || !exists {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.own, c.parent = own, cgroup.Dir(filepath.Dir(above))
	c.explained = explained
	c.before = c.unexplained()
}

func (c *killCheck) unexplained() int64 {
	all, _ := c.parent.OOMKills()
	return int64(all) - c.explained.Load()
}

// look clears the container of the kills so far if its own count is zero, and of all if it has ended too.
func (c *killCheck) look(ended bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.explained == nil {
		return
	}
	unexplained := c.unexplained()
	if kills, exists := c.own.OOMKills(); !exists || kills > 0 {
		return
	}
	c.before = unexplained
	if ended {
		c.explained = nil
	}
}

// mayHaveMissed is called once the container has ended.
func (c *killCheck) mayHaveMissed() bool {
	c.look(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.explained != nil && c.unexplained() > c.before
}
