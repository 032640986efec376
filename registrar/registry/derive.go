package registry

import (
	"cmp"
	"hash/fnv"
	"strconv"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	nodeScope = "node"
	poolScope = "pool"
)

func (s *Snapshot) deriveService(old, next *plumbing.Service) {
	s.derivePublished(old, next)
	if old != nil {
		s.serviceIDs.unset(name{old.Namespace, old.Name}, old.Id)
	}
	if next != nil && !next.Removed {
		s.serviceIDs.set(name{next.Namespace, next.Name}, next.Id)
	}
	if old.GetRemoved() || next.GetRemoved() {
		departing := next
		if !next.GetRemoved() {
			departing = nil
		}
		s.departing.set(key{a: cmp.Or(next, old).Id}, departing)
	}
	if old.GetSlotLimit() != next.GetSlotLimit() {
		s.recountProgress(cmp.Or(next, old).Id, next.GetSlotLimit())
	}
}

func providerName(p *plumbing.Provider) name {
	if p.GetNode() != nil {
		return name{nodeScope, p.Name}
	}
	return name{poolScope, p.Name}
}

func keyOf(p *plumbing.Provider) name {
	return name{p.GetNode().GetKey(), strconv.FormatUint(p.Id, 10)}
}

func (s *Snapshot) deriveProvider(old, next *plumbing.Provider) {
	s.deriveUnbound(old, next)
	if old != nil {
		s.providerIDs.unset(providerName(old), old.Id)
		s.nodeKeys.set(keyOf(old), 0)
	}
	if next != nil && !next.GetNode().GetRemoved() {
		s.providerIDs.set(providerName(next), next.Id)
	}
	if next.GetNode() != nil {
		s.nodeKeys.set(keyOf(next), next.Id)
	}
	if either := cmp.Or(next, old); either.GetNode() != nil {
		at := key{a: either.Id}
		room := s.rooms.get(at)
		room.SetProvider(next)
		s.rooms.set(at, room)
	}
}

func (s *Snapshot) deriveTask(old, next *messages.Task) {
	s.deriveTally(old, next)

	wasOn, isOn := old.GetNode() != 0, next.GetNode() != 0
	wasLive, isLive := old != nil && old.Live(), next != nil && next.Live()
	wasStaying, isStaying := wasLive && old.Staying(), isLive && next.Staying()
	// A live task's devices and ports never change, and it is given grants only if it has none.
	sameHold := wasLive == isLive && (!isLive || fit.HeldBy(old) == fit.HeldBy(next) && len(old.Grants) == len(next.Grants))
	if wasOn == isOn && wasStaying == isStaying && sameHold {
		return
	}
	// A task never moves, so whichever of the two has a node names it.
	task := next
	if !isOn {
		task = old
	}
	switch node, entry := (key{a: task.Node}), (resident{task.Id, task.Service, task.Slot}); {
	case isOn && !wasOn:
		s.rosters.set(node, s.rosters.get(node).with(entry))
	case wasOn && !isOn:
		s.rosters.set(node, s.rosters.get(node).without(entry))
	}

	at := key{a: task.Service, b: task.Node}
	presence := s.presence.get(at)
	presence.Records += count(isOn) - count(wasOn)
	presence.Live += count(isLive) - count(wasLive)
	presence.Staying += count(isStaying) - count(wasStaying)
	s.presence.set(at, presence)

	if wasLive && !sameHold {
		s.occupy(old, -1)
	}
	if isLive && !sameHold {
		s.occupy(next, 1)
	}
}

// occupy adds what a task holds to its node and pools, or with a sign of -1 takes it away.
func (s *Snapshot) occupy(task *messages.Task, sign int64) {
	at := key{a: task.Node}
	room := s.rooms.get(at)
	room.CountTask(task, sign)
	s.rooms.set(at, room)

	for _, grant := range task.Grants {
		if grant.Voter != "" {
			continue
		}
		pool := name{text: grant.Pool}
		s.held.set(pool, s.held.get(pool)+sign)
		if sign > 0 {
			s.holders.set(name{grant.Pool, grant.Value}, task.Id)
		} else {
			s.holders.unset(name{grant.Pool, grant.Value}, task.Id)
		}
	}
}

func (s *Snapshot) deriveReceipt(old, next *plumbing.Receipt) {
	age := func(r *plumbing.Receipt) key {
		hash := fnv.New64a()
		hash.Write([]byte(r.RequestId))
		return key{a: uint64(r.At), b: hash.Sum64()}
	}
	if old != nil {
		s.receiptAges.unset(age(old), old)
	}
	if next != nil {
		s.receiptAges.set(age(next), next)
	}
}

func count(yes bool) int64 {
	if yes {
		return 1
	}
	return 0
}
