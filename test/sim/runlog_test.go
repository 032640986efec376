package sim

import (
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// runLog records what really ran, on any node. It shares nothing with the product's own accounts.
type runLog struct {
	t       *testing.T
	runs    []*run
	started map[[2]uint64]bool
	// running counts the tasks of each service that run now, and most is the peak of that. holders counts the tasks
	// that hold each granted value.
	running, most, holders map[string]int
	// check, if set, is called with each run as it starts.
	check func(*run)
}

type run struct {
	env    map[string]string
	result string
}

func (r *run) service() string { return r.env["TROUPE_SERVICE"] }

func (r *run) node() string { return r.env["TROUPE_NODE"] }

func (r *run) claims() (values []string) {
	for name, value := range r.env {
		if strings.HasPrefix(name, "TROUPE_CLAIM_") {
			values = append(values, name+"="+value)
		}
		if strings.HasPrefix(name, "TROUPE_PORT_") {
			values = append(values, "port "+value+" of "+r.node())
		}
	}
	return values
}

func newRunLog(t *testing.T) *runLog {
	return &runLog{
		t: t, started: map[[2]uint64]bool{}, running: map[string]int{}, most: map[string]int{},
		holders: map[string]int{},
	}
}

func (l *runLog) begin(launch driver.Launch) (ended func(string, *driver.Stop)) {
	// A restart in place is the same task with a higher attempt.
	start := [2]uint64{launch.Task.Id, uint64(launch.Attempt)}
	if l.started[start] {
		l.t.Errorf("task %v was started twice", launch.Task)
	}
	l.started[start] = true
	r := &run{env: fakedriver.Pairs(launch.Env), result: "running"}
	l.runs = append(l.runs, r)
	l.running[r.service()]++
	l.most[r.service()] = max(l.most[r.service()], l.running[r.service()])
	for _, value := range r.claims() {
		l.holders[value]++
		if l.holders[value] > 1 {
			l.t.Errorf("two tasks run with %s", value)
		}
	}
	if l.check != nil {
		l.check(r)
	}
	return func(result string, _ *driver.Stop) { l.end(r, result) }
}

func (l *runLog) end(r *run, result string) {
	r.result = result
	l.running[r.service()]--
	for _, value := range r.claims() {
		l.holders[value]--
	}
}

// of lists a service's runs as slot/attempt:result, sorted as text.
func (l *runLog) of(service string) []string {
	var lines []string
	for _, r := range l.runs {
		if r.service() == service {
			lines = append(lines, r.env["TROUPE_SLOT"]+"/"+r.env["TROUPE_ATTEMPT"]+":"+r.result)
		}
	}
	slices.Sort(lines)
	return lines
}

func (l *runLog) text(service string) string { return strings.Join(l.of(service), " ") }

// order lists the services of all runs, as they started.
func (l *runLog) order() string {
	var names []string
	for _, r := range l.runs {
		names = append(names, r.service())
	}
	return strings.Join(names, " ")
}
