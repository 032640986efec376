package fakedriver

import (
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/seats"
	"github.com/troupe/troupe/messages"
)

// KeepsSeats tells the agent that a launch may have a limit.
func (d *Driver) KeepsSeats(*messages.TaskTemplate) bool { return true }

func (d *Driver) holds(task *messages.TaskRef) bool { return d.held[task.Id] != nil }

func (d *Driver) awaitSeat(p *process, launch driver.Launch) {
	p.waiting = &launch
	p.status = &messages.TaskStatus{Task: launch.Task, State: messages.TaskState_TASK_STATE_ASSIGNED}
	d.startAll(d.seats.Add(p, launch.Task, launch.Seats))
	d.checkSeatsLater()
}

func (d *Driver) startAll(seated []*process) {
	for _, p := range seated {
		launch := *p.waiting
		p.waiting = nil
		d.start(p, launch)
		p.report(p.status)
	}
}

func (d *Driver) checkSeatsLater() {
	if d.checksSeats || d.seats.Waiting() == 0 {
		return
	}
	d.checksSeats = true
	d.clock.AfterFunc(seats.CheckInterval, func() {
		d.checksSeats = false
		d.returnAll(d.seats.TakeOverdue())
		d.checkSeatsLater()
	})
}

func (d *Driver) returnAll(unstarted []*process) {
	for _, p := range unstarted {
		delete(d.held, p.status.Task.Id)
		delete(d.outputs, p.status.Task.Id)
		p.report(seats.Returned(p.status.Task))
	}
}

// endUnstarted ends a task that waits for a seat.
func (d *Driver) endUnstarted(p *process, state messages.TaskState, reason string) {
	p.waiting = nil
	p.status = &messages.TaskStatus{Task: p.status.Task, State: state, Reason: reason}
	p.report(p.status)
	d.startAll(d.seats.Remove(p))
}

// endAllUnstarted ends the tasks that wait for seats, before those that have the seats are ended.
func (d *Driver) endAllUnstarted(state messages.TaskState, reason string) {
	for d.seats.Waiting() > 0 {
		for _, p := range d.seats.TakeOverdue() {
			d.endUnstarted(p, state, reason)
		}
	}
}
