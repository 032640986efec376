package agent

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A server hands a node a job's short tasks ahead of time (registry/ahead.go). They are journaled as they arrive, and
// then wait for their turn in a lane. So when one ends, the next starts with no round trip or sync in between.
//
// A lane runs no more tasks at once than it has seats. A task that has not had its turn has surely not started, and
// is given back whenever anything is amiss: a server then offers its slot again, with no attempt spent.

const (
	// maxTurnWait is how long a task waits for its turn. After that, another node or another job may do better.
	maxTurnWait = time.Second
	// maxFailuresInARow ends a lane, since the fault may be this node's.
	maxFailuresInARow = 16
	// reportDelay is how long the statuses of a lane that has enough to do may wait for each other.
	reportDelay = 50 * time.Millisecond
)

// lane is the tasks of one job that can use the same seats. It lasts while any of them was handed ahead.
type lane struct {
	// like is the task that began it.
	like *messages.Task
	// members is in the order of their slots.
	members []*record
	// waiting counts those that await their turn, as of the last flush.
	waiting, failuresInARow int
	expiry                  *kit.Pending
	// duration is a moving average of its tasks' own times, or zero if the next may be long.
	duration time.Duration
}

// laneSeat is a task's part in a lane.
type laneSeat struct {
	lane     *lane
	joinedAt time.Time
	// hadTurn is set once the driver may have the task, and withdrawn once it is to be given back.
	hadTurn, withdrawn bool
	// withdrawnLate is set if it would have been withdrawn, but has had its turn.
	withdrawnLate bool
	// seatLimit is that of its launch, if any. returns counts the times that the driver has returned it.
	seatLimit *plumbing.SeatLimit
	returns   uint32
	// mayOnlyAdopt is set if an earlier run of this actor journaled the task. Its turn may have come then, so only the
	// driver knows whether it has started.
	mayOnlyAdopt bool
}

func (r *record) awaitsTurn() bool { return r.lane != nil && !r.hadTurn && !r.ended() }

// closed reports whether the lane has given tasks back, or may have reached its job's max_failures, and no server has
// stored that yet. Tasks that arrive meanwhile were sent in ignorance.
func (l *lane) closed() bool {
	return slices.ContainsFunc(l.members, func(r *record) bool { return !r.unassigned && r.closesLane() })
}

func (r *record) closesLane() bool {
	return r.withdrawn || r.status.GetState() == stateFailed && r.revision.GetSpec().GetMaxFailures() > 0
}

// joinLanes puts tasks that have been assigned or recovered in their lanes.
func (t *tasks) joinLanes(c *kit.Context, records []*record) {
	var recalled []*lane
	for _, l := range t.lanes {
		if l.closed() {
			recalled = append(recalled, l)
		}
	}
	for _, r := range records {
		l := t.laneFor(c, r.task)
		if l == nil {
			r.lane = nil
			continue
		}
		l.add(c, r)
		// A task that is to stop may be making room for another, which the rest must not delay.
		if (r.task.Recalled || r.task.Desired == desiredStop) && !slices.Contains(recalled, l) {
			recalled = append(recalled, l)
		}
	}
	for _, l := range recalled {
		l.withdraw()
	}
}

// laneFor returns a task's lane, or nil. It begins one for a task that was handed ahead.
func (t *tasks) laneFor(c *kit.Context, task *messages.Task) *lane {
	for _, l := range t.lanes {
		if plumbing.SameSeat(l.like, task) {
			return l
		}
	}
	if !task.Ahead {
		return nil
	}
	l := &lane{like: task}
	t.lanes = append(t.lanes, l)
	for _, r := range t.records.Scan {
		if plumbing.SameSeat(task, r.task) {
			l.add(c, r)
		}
	}
	return l
}

func (l *lane) add(c *kit.Context, r *record) {
	if r.lane == l {
		return
	}
	r.lane, r.joinedAt = l, c.Now()
	instructed := r.sent != nil || r.runner != nil || r.inBatch
	recovered := r.phase != unwritten && !r.startedHere
	r.mayOnlyAdopt = r.mayOnlyAdopt || recovered && !instructed && !r.adopted
	r.hadTurn = r.hadTurn || instructed || recovered
	bySlot := func(member *record, slot uint64) int { return cmp.Compare(member.task.Slot, slot) }
	at, _ := slices.BinarySearchFunc(l.members, r.task.Slot, bySlot)
	l.members = slices.Insert(l.members, at, r)
}

// withdraw marks the tasks that are to be given back.
func (l *lane) withdraw() {
	for _, r := range l.members {
		// One that is held waits for its victims, and not for the lane.
		switch {
		case r.lane != l || r.task.Desired != desiredRun:
		case r.awaitsTurn():
			r.withdrawn = true
		default:
			r.withdrawnLate = true
		}
	}
}

// giveBack ends a task that has not had its turn.
func (t *tasks) giveBack(c *kit.Context, r *record) {
	if r.phase == unwritten && (!r.confirmed || t.duplicate.checking()) {
		return
	}
	if r.returns > 0 {
		// A call that was repeated may have given it to the driver again, so only the driver can say.
		r.hadTurn, r.mayOnlyAdopt = true, true
		t.instruct(c, r, false)
		return
	}
	t.observe(c, r, r.newStatus(stateStopped, plumbing.ReasonGivenBack))
}

// noteEnd is called as a member ends.
func (l *lane) noteEnd(r *record) {
	switch r.status.State {
	case stateSucceeded:
		l.failuresInARow = 0
		l.noteDuration(time.Duration(r.status.EndedAt - r.status.StartedAt))
	case stateFailed:
		l.duration = 0
		l.failuresInARow++
		if r.closesLane() || l.failuresInARow >= maxFailuresInARow {
			l.withdraw()
		}
	}
}

// advanceLanes gives tasks their turns, and ends the lanes that are no longer needed.
func (t *tasks) advanceLanes(c *kit.Context) {
	t.lanes = slices.DeleteFunc(t.lanes, func(l *lane) bool {
		gone := func(r *record) bool { return r.lane != l || r.unassigned && !r.mayRun() }
		l.members = slices.DeleteFunc(l.members, gone)
		if slices.ContainsFunc(l.members, func(r *record) bool { return r.task.Ahead }) {
			t.advanceLane(c, l)
			return false
		}
		// Each task that is left holds a seat of its own.
		l.expiry.Cancel()
		for _, r := range l.members {
			r.lane = nil
			t.resume(c, r)
		}
		return true
	})
}

func (t *tasks) advanceLane(c *kit.Context, l *lane) {
	// Without a server the seats may have been given up on. Unwanted tasks may be using what they stand for.
	if !t.synced || t.unwanted.count > 0 {
		l.withdraw()
	}
	seats, taken := 0, 0
	for _, r := range l.members {
		if !r.unassigned && !r.task.Queued && r.task.Desired == desiredRun {
			seats++
		}
		if r.hadTurn && !r.ended() {
			taken++
		}
	}
	limit := t.seatLimit(l, seats)
	free := seats - taken + l.earlyTurns(limit)
	l.waiting = 0
	var onItsWay *record
	for _, r := range l.members {
		switch {
		case !r.awaitsTurn() || r.unassigned || r.task.Desired != desiredRun:
		case r.withdrawn:
			t.advance(c, r)
		case free > 0 && l.waiting == 0 && r.phase == journaled:
			free--
			r.hadTurn, r.seatLimit = true, limitBehind(limit, onItsWay)
			t.advance(c, r)
		default:
			l.waiting++
		}
		if r.seatLimit != nil && r.status == nil {
			onItsWay = r
		}
	}
	if l.waiting > 0 && !l.expiry.Waiting() {
		t.checkTurnWait(c, l)
	}
}

// checkTurnWait gives back the whole queue once any task has waited too long, since the rest must not start before it.
func (t *tasks) checkTurnWait(c *kit.Context, l *lane) {
	var longest time.Duration
	for _, r := range l.members {
		if r.awaitsTurn() && !r.withdrawn && r.task.Desired == desiredRun {
			longest = max(longest, c.Now().Sub(r.joinedAt))
		}
	}
	if longest >= maxTurnWait {
		l.withdraw()
		t.flush(c)
		return
	}
	// The flush checks again, if any still wait.
	l.expiry = c.After(maxTurnWait-longest, func() { t.flush(c) })
}

func (t *tasks) reportNowOrSoon(c *kit.Context) {
	switch {
	case len(t.unreported) == 0:
	case !t.reportCanWait():
		t.reportStatuses(c)
	case !t.reportTimer.Waiting():
		t.reportTimer = c.After(reportDelay, func() { t.reportStatuses(c) })
	}
}

// reportCanWait reports whether every status that is to be sent is routine news from a lane, and the lanes have work
// for a while yet. Each report costs two commits of the registry and one of the journal.
func (t *tasks) reportCanWait() bool {
	if t.routine != len(t.unreported) {
		return false
	}
	waiting := 0
	for _, l := range t.lanes {
		waiting += l.waiting
	}
	return 2*t.routine < waiting
}

// reportFromLane adds a member's status to those that are to be sent, in place of the one before if that still is.
func (t *tasks) reportFromLane(before, status *messages.TaskStatus) {
	if isRoutine(status) {
		t.routine++
	}
	if isRoutine(before) {
		if at := slices.Index(t.unreported, before); at >= 0 {
			t.unreported = slices.Delete(t.unreported, at, at+1)
			t.routine--
		}
	}
	t.unreported = append(t.unreported, status)
}

func isRoutine(status *messages.TaskStatus) bool {
	state := status.GetState()
	return (state == stateStarting || state == stateRunning || state == stateSucceeded) && len(status.ImageVolumes) == 0
}
