package nodes

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// reconnectTime is the most that an agent which is running needs to find a restored server.
	reconnectTime = 15 * time.Second
	// reportingHeartbeats is the time that a node which has just been admitted gets to report its unwanted tasks.
	reportingHeartbeats = 2
)

// awaitRestore ends a restore, if there is one. It waits a while even if all the nodes of the backup have returned,
// since others may have joined after it.
func (n *nodes) awaitRestore(c *kit.Context, snapshot *registry.Snapshot) {
	n.restoreCheck.Cancel()
	if snapshot.Meta().GetRestoring() {
		n.restoreCheck = c.After(min(n.timeout, reconnectTime), func() { n.endRestore(c) })
	}
}

// endRestore does so once every reachable node has listed its volumes, and runs no task that the backup does not know.
func (n *nodes) endRestore(c *kit.Context) {
	snapshot, interval := n.registry.Snapshot(), n.heartbeatInterval()
	if !snapshot.Meta().GetRestoring() {
		return
	}
	n.restoreCheck = c.After(interval, func() { n.endRestore(c) })
	for node := range snapshot.AllNodeResources() {
		s := n.byNode[node.ID]
		reported := s != nil && !s.hasUnwanted && c.Now().Sub(s.admitted) >= reportingHeartbeats*interval
		if node.Reachable && (!reported || node.Provider.GetNode().VolumesUnlisted) {
			return
		}
	}
	operation := &plumbing.Operation{Kind: &plumbing.Operation_EndRestore{EndRestore: true}}
	n.registry.Submit(c, operation, func(*plumbing.Outcome) {})
}
