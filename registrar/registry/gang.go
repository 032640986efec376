package registry

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

// A gang's slots are numbered from 0 without gaps, since any change to them begins a new iteration.
// Its tasks are created together, and only when all of the last have ended, so its active tasks are
// always those of one round.

// GangPlacement returns a gang as it was last placed.
func (s *Snapshot) GangPlacement(service uint64) *messages.GangPlacement {
	return gangTable.Get(s.db, key{a: service})
}

func (s *Snapshot) activeTasks(service uint64) []*messages.Task {
	return slices.DeleteFunc(slices.Collect(s.Tasks(service, 0)), (*messages.Task).Ended)
}

func (w *Writer) recordGangPlacement(gang *ServiceView) {
	members := w.live.activeTasks(gang.Id)
	placed := &messages.GangPlacement{Service: gang.Id, Ports: members[0].Ports}
	for _, member := range members {
		node := w.live.Provider(member.Node)
		placed.Hosts = append(placed.Hosts, cmp.Or(node.GetNode().Address, node.Name))
	}
	gangTable.Put(w.tx, placed)
}

// recordGangEnd finishes all the slots together: when the last member succeeds, or the first does not.
func (w *Writer) recordGangEnd(gang *ServiceView, task *messages.Task) {
	if w.live.GangPlacement(gang.Id).GetBroken() && task.Node != 0 {
		w.completeResult(task)
		return
	}
	if finishes(task, gang.Spec) {
		for slot := uint64(0); gang.Current.Active() == 0 && slot < gang.Slots; slot++ {
			attemptsTable.Delete(w.tx, w.live.Attempts(gang.Id, slot))
			w.finishSlot(gang, slot, succeeded, w.live.LastTask(gang.Id, slot))
		}
		return
	}

	w.breakGang(gang, task)
	w.recordSlotEnd(gang, task)
	outcome := w.live.SlotOutcome(gang.Id, task.Slot)
	attempts := w.live.Attempts(gang.Id, task.Slot)
	for slot := range gang.Slots {
		if outcome != noOutcome && slot != task.Slot {
			w.finishSlot(gang, slot, outcome, w.live.LastTask(gang.Id, slot))
		}
		if attempts != nil && slot != task.Slot {
			w.setAttempts(gang.Id, slot, attempts)
		}
	}
}

// breakGang stops the rest of a gang, one of whose members has ended without succeeding.
func (w *Writer) breakGang(gang *ServiceView, task *messages.Task) {
	if placed := proto.CloneOf(w.live.GangPlacement(gang.Id)); placed != nil {
		placed.Broken = true
		gangTable.Put(w.tx, placed)
	}
	w.stopGang(gang.Service, fmt.Sprintf("%s of its gang ended: %s", describe.Slot(task), describe.End(task)))
}

// stopGangOf stops the rest of the gang, if any, of a task that has just been told to stop.
func (w *Writer) stopGangOf(task *messages.Task, reason string) {
	if service := w.live.Service(task.Service); task.LiveAndWanted() && w.live.Spec(service).Gang {
		w.stopGang(service, fmt.Sprintf("%s of its gang was told to stop: %s", describe.Slot(task), reason))
	}
}

func (w *Writer) stopGang(gang *plumbing.Service, cause string) {
	stopped := 0
	for _, member := range w.live.activeTasks(gang.Id) {
		if member.Desired != desireStop {
			w.stopTask(member, cause)
			stopped++
		}
	}
	if stopped > 0 {
		w.eventOf(gang, "gang.stopped", "%d more told to stop, because %s", stopped, cause)
	}
}
