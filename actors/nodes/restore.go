package nodes

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// returnTime is the most that an agent which is running needs to find a restored server.
	returnTime = 15 * time.Second
	// beatsToTell is the time that a node which has just been admitted gets to tell of its leftover tasks.
	beatsToTell = 2
)

// adoptVolumes drops the link if it cannot store them, since the next link is asked for them again.
func (n *nodes) adoptVolumes(c *kit.Context, s *session, list *plumbing.VolumeList) {
	adopt := &plumbing.AdoptVolumes{Node: s.node, Volumes: list.GetVolumes(), Last: list.GetLast()}
	n.registry.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_AdoptVolumes{AdoptVolumes: adopt}}, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			n.drop(c, s, outcome.Failure.Message)
		}
	})
}

// awaitRestore ends a restore, if there is one. It waits a while even if all the nodes of the
// backup have returned, since others may have joined after it.
func (n *nodes) awaitRestore(c *kit.Context, snapshot *registry.Snapshot) {
	n.restore.Cancel()
	if snapshot.Meta().GetRestoring() {
		n.restore = c.After(min(n.timeout, returnTime), func() { n.endRestore(c) })
	}
}

func (n *nodes) endRestore(c *kit.Context) {
	snapshot := n.registry.Snapshot()
	if !snapshot.Meta().GetRestoring() {
		return
	}
	n.restore = c.After(n.beat(), func() { n.endRestore(c) })
	for room := range snapshot.AllNodeResources() {
		if room.Reachable && !n.caughtUp(c, room) {
			return
		}
	}
	n.registry.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_EndRestore{EndRestore: true}}, func(*plumbing.Outcome) {})
}

// caughtUp reports whether a node has listed its volumes, and runs no task that the backup does not know.
func (n *nodes) caughtUp(c *kit.Context, room registry.NodeResources) bool {
	s := n.byNode[room.ID]
	if s == nil || s.leftovers || room.Provider.GetNode().VolumesUnlisted {
		return false
	}
	return c.Now().Sub(s.admitted) >= beatsToTell*n.beat()
}
