package nodes

import (
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
)

// A node keeps output until it is told that it has expired. Nothing is stored of what it has been told: on each link
// the agent lists the services of which it has output, and its assignments show which it may get more of.

// noteOutput records that a session's node may have output of a service.
func (s *session) noteOutput(service uint64) {
	if s.hasOutput == nil {
		s.hasOutput = map[uint64]bool{}
	}
	s.hasOutput[service] = true
}

// answerStoredOutput tells a node which of the output that it has listed has expired already.
func (n *nodes) answerStoredOutput(c *kit.Context, s *session, stored *plumbing.StoredOutput) {
	snapshot := n.registry.Snapshot()
	for _, service := range stored.GetServices() {
		s.noteOutput(service)
		n.addExpiry(s, service, snapshot.OutputExpiredBelow(service))
	}
	n.sendQueued(c)
}

// addExpiries adds what a commit has expired or removed to the next frames of the nodes that may have its output.
func (n *nodes) addExpiries(snapshot *registry.Snapshot, effects *plumbing.Effects) {
	tell := func(service, below uint64) {
		for _, s := range n.byLink.Scan {
			n.addExpiry(s, service, below)
		}
	}
	for _, service := range effects.Put.Services {
		if service.OutputExpiredBelow > n.expiredBelow[service.Id] {
			n.expiredBelow[service.Id] = service.OutputExpiredBelow
			tell(service.Id, service.OutputExpiredBelow)
		}
	}
	for _, service := range effects.Deleted.Services {
		delete(n.expiredBelow, service.Id)
		tell(service.Id, snapshot.OutputExpiredBelow(service.Id))
		for _, s := range n.byLink.Scan {
			delete(s.hasOutput, service.Id)
		}
	}
}

func (n *nodes) addExpiry(s *session, service, below uint64) {
	if below == 0 || !s.hasOutput[service] || s.version == 0 {
		return
	}
	if s.unsent == nil {
		s.unsent = &plumbing.Assignments{From: s.version, To: s.version}
		n.pacer.queue = append(n.pacer.queue, s)
	}
	s.unsent.Expired = append(s.unsent.Expired, &plumbing.OutputExpiry{Service: service, BelowTask: below})
}
