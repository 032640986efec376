package audit

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// leasedRun is a cluster in which one task with a lease has run for a minute, and is still wanted.
type leasedRun struct {
	*Audit
	now time.Duration
	run *run
}

func newLeasedRun() *leasedRun {
	l := &leasedRun{now: time.Minute}
	l.Audit = New(Config{Now: func() time.Duration { return l.now }, NodeTimeout: 15 * time.Second})
	template := &messages.TaskTemplate{Leased: true, Stop: &messages.StopPolicy{Grace: durationpb.New(time.Second)}}
	l.run = &run{machine: "n1", task: &task{
		record:  &messages.Task{Id: 1, State: running, Desired: wantRun},
		spec:    &messages.ServiceSpec{Template: template},
		service: &service{record: &plumbing.Service{Name: "only"}},
		node:    &node{name: "n1", record: &plumbing.Node{}},
	}}
	l.running = []*run{l.run}
	return l
}

// trouble lets so much time pass, and then ends what had begun.
func (l *leasedRun) trouble(over func(), length time.Duration) {
	l.now += length
	over()
}

func (l *leasedRun) end(result string) {
	l.run.result, l.run.ended = result, l.now
	l.checkRunEnd(l.run)
}

func TestALeaseExcusesOnlyAStopThatTroubleExplains(t *testing.T) {
	for name, test := range map[string]struct {
		history func(*leasedRun)
		want    string
	}{
		"its node was cut off": {func(l *leasedRun) {
			l.trouble(l.Troubled("n1"), 15*time.Second)
			l.end("expired")
		}, ""},
		"the servers were down": {func(l *leasedRun) {
			l.trouble(l.ServersTroubled(), 15*time.Second)
			l.end("expired")
		}, ""},
		"its machine shut down": {func(l *leasedRun) {
			l.ShuttingDown("n1")
			l.end("stopped")
		}, ""},
		"its agent restarted during the shutdown": {func(l *leasedRun) {
			l.ShuttingDown("n1")
			l.Booted("n1")
			l.end("stopped")
		}, ""},
		"its agent restarted with no shutdown": {func(l *leasedRun) {
			l.Booted("n1")
			l.end("stopped")
		}, "an agent stopped what was still wanted"},
		"nothing was wrong": {func(l *leasedRun) { l.end("expired") }, "a lease ran out after only 0s of trouble"},
		"the trouble was short": {func(l *leasedRun) {
			l.trouble(l.Troubled("n1"), time.Second)
			l.end("expired")
		}, "a lease ran out after only 1s of trouble"},
		"the trouble was long ago": {func(l *leasedRun) {
			l.trouble(l.Troubled("n1"), 10*time.Second)
			l.now += time.Minute
			l.end("expired")
		}, "a lease ran out after only 0s of trouble"},
		"the trouble was another node's": {func(l *leasedRun) {
			l.trouble(l.Troubled("n2"), 15*time.Second)
			l.end("expired")
		}, "a lease ran out after only 0s of trouble"},
		"its agent stopped it": {func(l *leasedRun) {
			l.trouble(l.Troubled("n1"), 15*time.Second)
			l.end("stopped")
		}, "an agent stopped what was still wanted"},
	} {
		l := newLeasedRun()
		test.history(l)
		found := l.Violation
		if (found == nil) != (test.want == "") || found != nil && !strings.Contains(found.Text, test.want) {
			t.Errorf("%s: got %v, want %q", name, found, test.want)
		}
	}
}

func TestOnlyATasksOwnEndMaySpendAnAttempt(t *testing.T) {
	for state, allowed := range map[messages.TaskState]bool{failed: true, lost: false, stopped: false} {
		l := newLeasedRun()
		l.run.task.record.State = state
		l.changed = []*task{l.run.task}
		l.checkAttempts(&plumbing.Objects{Attempts: []*plumbing.Attempts{{Runs: 1, Spent: 1}}}, nil)
		if (l.Violation == nil) != allowed {
			t.Errorf("an attempt is spent on a task that is %s, and the audit says %v", word(state), l.Violation)
		}
	}
}
