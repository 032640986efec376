package registry

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A gang's slots are numbered from 0 without gaps, since any change to them begins a new iteration.
// Its tasks are created together, and only when all of the last have ended, so its active tasks are
// always those of one round.

// GangPlacement returns a gang as it was last placed.
func (s *Snapshot) GangPlacement(service uint64) *messages.GangPlacement {
	return s.musters.get(key{a: service})
}

func (s *Snapshot) activeTasks(service uint64) []*messages.Task {
	return slices.DeleteFunc(slices.Collect(s.Tasks(service, 0)), (*messages.Task).Ended)
}

// muster records where a gang has just been placed.
func (w *Writer) muster(gang *ServiceView) {
	members := w.live.activeTasks(gang.Id)
	muster := &messages.GangPlacement{Service: gang.Id, Ports: members[0].Ports}
	for _, member := range members {
		node := w.live.NodeResources(member.Node).Provider
		muster.Hosts = append(muster.Hosts, cmp.Or(node.GetNode().Address, node.Name))
	}
	w.musters.put(muster)
}

// settleGang settles all the slots together: with the last member to succeed, or the first not to.
func (w *Writer) settleGang(gang *ServiceView, task *messages.Task) {
	muster := w.live.GangPlacement(gang.Id)
	if muster.GetBroken() && task.Node != 0 {
		return
	}
	if gang.finishedBy(task) {
		for slot := uint64(0); gang.Current.Active() == 0 && slot < gang.Slots; slot++ {
			w.attempts.delete(w.live.Attempts(gang.Id, slot))
			w.markSlot(gang.Id, slot, succeeded)
		}
		return
	}

	w.breakGang(gang, task)
	w.settleSlot(gang, task)
	outcome, attempts := w.live.SlotOutcome(gang.Id, task.Slot), w.live.Attempts(gang.Id, task.Slot)
	for slot := range gang.Slots {
		w.markSlot(gang.Id, slot, outcome)
		if attempts != nil && slot != task.Slot {
			same := proto.CloneOf(attempts)
			same.Slot = slot
			w.attempts.put(same)
		}
	}
}

// breakGang stops the rest of a gang, one of whose members has ended without succeeding.
func (w *Writer) breakGang(gang *ServiceView, task *messages.Task) {
	if muster := proto.CloneOf(w.live.GangPlacement(gang.Id)); muster != nil {
		muster.Broken = true
		w.musters.put(muster)
	}
	w.stopGang(gang.Service, fmt.Sprintf("%s of its gang ended: %s", slotName(task), cmp.Or(task.Reason, "exit code 0")))
}

// stopGangOf stops the rest of the gang, if any, of a task that has just been told to stop.
func (w *Writer) stopGangOf(task *messages.Task, reason string) {
	if service := w.live.Service(task.Service); task.Staying() && w.live.Spec(service).Gang {
		w.stopGang(service, fmt.Sprintf("%s of its gang was told to stop: %s", slotName(task), reason))
	}
}

func (w *Writer) stopGang(gang *plumbing.Service, cause string) {
	others := slices.DeleteFunc(w.live.activeTasks(gang.Id), func(member *messages.Task) bool { return member.Desired == desireStop })
	for _, member := range others {
		w.stopTask(member, cause)
	}
	if len(others) > 0 {
		w.event("gang.stopped", gang.Namespace, gang.Name, "%d more told to stop, because %s", len(others), cause)
	}
}
