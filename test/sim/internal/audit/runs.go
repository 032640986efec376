package audit

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

// run is a process that really ran.
type run struct {
	task    *task
	attempt uint32
	machine string
	claims  []string
	// result is empty while the process runs. condemned is set if its agent stopped it as a failure.
	result       string
	condemned    bool
	began, ended time.Duration
	// interrupted is set if an earlier agent was stopping it for a shutdown, and died before it had ended.
	interrupted bool
	healthResults
}

func (r *run) String() string {
	return fmt.Sprintf("%s, attempt %d, from %.3fs: %s", r.task, r.attempt, r.began.Seconds(),
		cmp.Or(r.result, "running"))
}

// overran reports whether a run that has ended outlasted its timeout by more than so much.
func (r *run) overran(slack time.Duration) bool {
	timeout := r.task.spec.Template.Timeout.AsDuration()
	return timeout > 0 && r.ended-r.began > timeout+slack
}

// counts reports whether the cluster still counts the run, and has not given up on it.
func (r *run) counts() bool {
	return r.task.record.State != lost && !r.task.mistaken && (!r.task.gone || r.task.record.State > running)
}

// Start describes a process that a driver is asked to start.
type Start struct {
	Machine string
	Task    uint64
	Attempt uint32
	// Claims has the variables that give it its values of pools.
	Claims []string
	// Secret is the value of its SecretVariable.
	Secret string
}

// Started is called as each process starts. It returns the function to call when the process ends, with its result and,
// if the agent stopped it, the state that the agent asked to have reported. Beside the driver's results there are two
// for a process that no agent stopped: "expired" when its lease ran out, and "signalled" when its machine shut down.
func (a *Audit) Started(start Start) (ended func(result string, verdict messages.TaskState)) {
	t := a.tasks[start.Task]
	if t == nil || t.node == nil || t.node.name != start.Machine || !t.released {
		a.Fail(Durability, "%s starts task %d, which the registry does not have there to run",
			start.Machine, start.Task)
		return func(string, messages.TaskState) {}
	}
	r := &run{task: t, attempt: start.Attempt, machine: start.Machine, claims: start.Claims, began: a.Now()}
	a.Seen["runs"]++
	a.note("%s starts", t)
	if last := t.lastRun(); last != nil {
		a.Seen["restarts in place"]++
		if t.service.job() || last.result == "" || last.attempt >= r.attempt {
			a.Fail(Slots, "a task starts twice: %v, and before it %v", r, last)
		}
	}
	t.runs, a.running = append(t.runs, r), append(a.running, r)
	a.checkSecret(t, start.Secret)
	a.checkNeighbours(r)
	a.checkPeers(r)
	a.checkSeats(t)
	a.checkOverlap(r)
	return func(result string, verdict messages.TaskState) {
		r.result, r.condemned, r.ended = result, verdict == failed, a.Now()
		a.running = slices.DeleteFunc(a.running, func(other *run) bool { return other == r })
		a.note("%s ends: %s", t, result)
		a.checkRunEnd(r)
	}
}

// checkNeighbours checks a new run against the others on its node. Lost tasks count too, since a node that returns must
// start nothing that collides with them.
func (a *Audit) checkNeighbours(r *run) {
	var there []*task
	for _, other := range a.running {
		if other.machine == r.machine {
			there = append(there, other.task)
			if other.task.disowned {
				a.Seen["starts beside a lost task"]++
			}
		}
	}
	// A node may come back with less than it has been given, and a task's new resources take a while to reach it.
	left := roomOn(r.task.node, there)
	left.cpu += r.task.node.mostCPU - r.task.node.record.Resources.GetCpuMillis()
	for _, t := range there {
		left.cpu += t.spec.Template.Resources.CpuMillis - t.leastCPU
	}
	if excess := left.overcommitted(r.task); excess != "" {
		a.Fail(Capacity, "%s starts, and %s really uses %s, among %v", r.task, r.machine, excess, there)
	}
}

// sameWork reports whether two tasks do the same work in the eyes of a user, who knows only names, items and slot
// numbers.
func (t *task) sameWork(other *task) bool {
	ours, theirs := t.record, other.record
	return t.service.record.Name == other.service.record.Name && ours.Item == theirs.Item &&
		(ours.Item != "" || ours.Slot == theirs.Slot)
}

// checkPeers compares a new run with those on every node.
func (a *Audit) checkPeers(r *run) {
	t := r.task
	atOnce, limit, limited := 0, uint32(0), true
	for _, other := range a.running {
		theirs := other.task
		if other != r && t.sameWork(theirs) && t.spec.Template.Leased && theirs.spec.Template.Leased {
			a.Fail(Leases, "a slot with a lease runs twice: %v, and %v", r, other)
		}
		if !r.counts() || !other.counts() {
			continue
		}
		if other != r && slices.ContainsFunc(r.claims, func(claim string) bool {
			return slices.Contains(other.claims, claim)
		}) {
			a.Fail(Capacity, "two run with one value of a pool: %v with %v, and %v with %v", r, r.claims, other,
				other.claims)
		}
		if theirs.service == t.service {
			atOnce, limit, limited = atOnce+1, max(limit, theirs.limit), limited && theirs.limit > 0
		}
	}
	if limited && atOnce > int(limit) {
		a.Fail(Concurrency, "%s starts, and %d really run with a concurrency of %d", t, atOnce, limit)
	}
	if s := t.service; s.job() && t.current() && r.counts() && s.slot(t.record.Slot).succeeded {
		a.Fail(Slots, "%s starts in a slot that has succeeded", t)
	}
}

func (a *Audit) checkRunEnd(r *run) {
	t, m := r.task, a.machine(r.machine)
	template := t.spec.Template
	unwanted := t.record.Desired == wantStop || t.ended() || t.disowned || t.node.gone || t.node.record.Removed
	timedOut := r.condemned && (r.overran(-time.Millisecond) || m.jumpedSince(r.began))
	switch {
	case r.result == "stopped" && r.condemned && a.sick(r):
		a.Seen["runs stopped as sick"]++
	case r.result == "stopped" && !r.condemned && (a.shuttingDown[r.machine] || r.interrupted),
		r.result == "signalled":
		a.Seen["runs ended by a shutdown"]++
	case r.result == "stopped" && !unwanted && !timedOut:
		a.Fail(Undisturbed, "an agent stopped what was still wanted: %v", r)
	case r.result == "killed" && !unwanted && m.rebooted != a.Now():
		a.Fail(Undisturbed, "an agent killed what was still wanted: %v", r)
	case r.result == "expired" && !unwanted:
		a.checkExpiry(r)
	}
	// An agent that is down cannot stop it in time, and must do so when it returns.
	const reaction = 3 * time.Second
	slack := template.Stop.Grace.AsDuration() + reaction + m.troubledFor(r.began, r.ended)
	if r.overran(slack) && !m.jumpedSince(r.began) {
		a.Fail(Outcomes, "a run was let go on long after its timeout: %v", r)
	}
	if r.overran(0) {
		a.Seen["timeouts"]++
	}
}
