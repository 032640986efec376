package keeper

import (
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seats"
	"github.com/troupe/troupe/messages"
)

// awaitSeat has a task wait until fewer tasks of its job run than its launch allows. Package seats has the rules.
func (k *keeper) awaitSeat(t *task, given *wire.SeatLimit) {
	limit := &plumbing.SeatLimit{
		Revision: given.Revision, Count: given.Count, Version: given.Version, Behind: given.Behind,
	}
	k.admitAll(k.seats.Add(t, t.key.Ref(), limit))
	k.checkSeatsLater()
}

func (k *keeper) holds(task *messages.TaskRef) bool { return k.held[layout.KeyOf(task)] != nil }

func (k *keeper) admitAll(tasks []*task) {
	for _, t := range tasks {
		k.admit(t)
	}
}

func (k *keeper) checkSeatsLater() {
	if k.seatCheckScheduled || k.seats.Waiting() == 0 {
		return
	}
	k.seatCheckScheduled = true
	k.after(seats.CheckInterval, func() {
		k.seatCheckScheduled = false
		k.returnToClient(k.seats.TakeOverdue())
		k.checkSeatsLater()
	})
}

// returnToClient lets go of tasks that have not started, as if they had never been launched.
func (k *keeper) returnToClient(tasks []*task) {
	for _, t := range tasks {
		delete(k.held, t.key)
		t.status = seats.Returned(t.key.Ref())
		k.announce(t)
		close(t.done)
		k.live--
		k.exitIfDone()
	}
}
