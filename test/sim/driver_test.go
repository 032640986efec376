package sim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
)

// stopTime is how long a pretended task takes to stop. It then exits with 0.
const stopTime = 50 * time.Millisecond

// fakeDriver pretends to run scripts of these words:
//
//	takes=D    ends after about that long; without it, runs until stopped
//	fails=N    exits with 1 in the slots that are multiples of N
//	until=N    but only in attempts below N
//	lingers=D  takes that long to stop
type fakeDriver struct {
	world   *sim.World
	ledger  *ledger
	boots   int
	held    map[uint64]*process
	outputs map[uint64]*messages.TaskRef
	// broken makes every task fail as it starts.
	broken bool
	// lease is when the node's lease ends.
	lease time.Time
}

type process struct {
	run     *run
	status  *messages.TaskStatus
	report  func(*messages.TaskStatus)
	cancel  func()
	stop    *driver.Stop
	expiry  *driver.Stop
	lingers time.Duration
}

func newFakeDriver(world *sim.World, ledger *ledger) *fakeDriver {
	return &fakeDriver{world: world, ledger: ledger, held: map[uint64]*process{}, outputs: map[uint64]*messages.TaskRef{}}
}

func (d *fakeDriver) Instance() string { return fmt.Sprint("boot-", d.boots) }

func (d *fakeDriver) Open(context.Context) (known []driver.Known, _ error) {
	for _, id := range slices.Sorted(maps.Keys(d.outputs)) {
		known = append(known, driver.Known{Task: d.outputs[id], Held: d.held[id] != nil})
	}
	return known, nil
}

// reboot ends every process, and forgets them.
func (d *fakeDriver) reboot() {
	for _, p := range d.held {
		d.kill(p)
	}
	clear(d.held)
	d.boots++
}

func (d *fakeDriver) kill(p *process) {
	if p != nil && !p.status.State.Ended() {
		p.cancel()
		d.ledger.end(p.run, "killed")
	}
}

func (d *fakeDriver) Run(ctx context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	p := d.held[launch.Task.Id]
	if p == nil {
		p = &process{status: &messages.TaskStatus{Task: launch.Task, State: messages.TaskState_TASK_STATE_LOST}}
		d.held[launch.Task.Id], d.outputs[launch.Task.Id] = p, launch.Task
		if launch.OnExpiry != nil && !d.world.Now().Before(d.lease) {
			p.status.State = launch.OnExpiry.State
		} else if launch.Instance == d.Instance() {
			d.start(p, launch)
		}
	}
	p.report, p.expiry = report, launch.OnExpiry
	report(p.status)
	return nil
}

func pairs(words []string) map[string]string {
	values := map[string]string{}
	for _, word := range words {
		name, value, _ := strings.Cut(word, "=")
		values[name] = value
	}
	return values
}

func (d *fakeDriver) start(p *process, launch driver.Launch) {
	p.run = d.ledger.begin(launch)
	p.status = &messages.TaskStatus{Task: launch.Task, State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: d.world.Now().UnixNano()}
	p.cancel = func() {}

	if d.broken {
		p.cancel = d.world.AfterFunc(time.Millisecond, func() { d.exit(p, 1) })
		return
	}
	script := pairs(strings.Fields(launch.Argv[2]))
	p.lingers, _ = time.ParseDuration(script["lingers"])
	takes, err := time.ParseDuration(script["takes"])
	if err != nil {
		return
	}
	var code int32
	every, _ := strconv.ParseUint(script["fails"], 10, 64)
	until, _ := strconv.ParseUint(script["until"], 10, 32)
	if every != 0 && launch.Task.Slot%every == 0 && (until == 0 || launch.Attempt < uint32(until)) {
		code = 1
	}
	// Some tasks end together, and some do not.
	p.cancel = d.world.AfterFunc(takes+takes*time.Duration(d.world.Random()%3)/4, func() { d.exit(p, code) })
}

func (d *fakeDriver) exit(p *process, code int32) {
	p.status = &messages.TaskStatus{
		Task: p.status.Task, State: messages.TaskState_TASK_STATE_SUCCEEDED,
		StartedAt: p.status.StartedAt, EndedAt: d.world.Now().UnixNano(), ExitCode: proto.Int32(code),
	}
	result := "ok"
	switch {
	case p.stop != nil:
		p.status.State, p.status.Reason, result = p.stop.State, p.stop.Reason, "stopped"
	case code != 0:
		p.status.State, p.status.Reason, result = messages.TaskState_TASK_STATE_FAILED, "exit code 1", "failed"
	}
	d.ledger.end(p.run, result)
	p.report(p.status)
}

func (d *fakeDriver) Stop(_ context.Context, task *messages.TaskRef, stop driver.Stop) error {
	if p := d.held[task.Id]; p != nil && p.stop == nil && !p.status.State.Ended() {
		p.cancel()
		p.stop, p.cancel = &stop, d.world.AfterFunc(max(stopTime, min(p.lingers, stop.Grace)), func() { d.exit(p, 0) })
	}
	return nil
}

// Renew enforces the lease on the world's clock, whatever becomes of the agent.
func (d *fakeDriver) Renew(_ context.Context, until time.Time) error {
	d.lease = until
	d.world.AfterFunc(until.Sub(d.world.Now()), func() {
		for _, id := range slices.Sorted(maps.Keys(d.held)) {
			if p := d.held[id]; p.expiry != nil && d.lease.Equal(until) {
				_ = d.Stop(context.Background(), p.status.Task, *p.expiry)
			}
		}
	})
	return nil
}

// crash ends every running task with exit code 1.
func (d *fakeDriver) crash() {
	for _, id := range slices.Sorted(maps.Keys(d.held)) {
		if p := d.held[id]; !p.status.State.Ended() {
			p.cancel()
			d.exit(p, 1)
		}
	}
}

func (d *fakeDriver) Forget(_ context.Context, tasks []*messages.TaskRef) error {
	for _, task := range tasks {
		if p := d.held[task.Id]; p != nil && p.status.State.Ended() {
			delete(d.held, task.Id)
		}
	}
	return nil
}

func (d *fakeDriver) Prune(_ context.Context, tasks []*messages.TaskRef) error {
	for _, task := range tasks {
		d.kill(d.held[task.Id])
		delete(d.held, task.Id)
		delete(d.outputs, task.Id)
	}
	return nil
}

func (d *fakeDriver) Logs(*messages.LogQuery) driver.LogReader { return silence{} }

// silence is the output of pretended tasks.
type silence struct{}

func (silence) Next(context.Context) (*messages.LogBatch, error) {
	return &messages.LogBatch{Done: true}, nil
}
func (silence) Finish() {}
func (silence) Close()  {}

// ledger is what really ran, on any node. It shares nothing with the product's own accounts.
type ledger struct {
	t       *testing.T
	runs    []*run
	started map[[2]uint64]bool
	// running and most count tasks by service, and holders by granted value.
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

func newLedger(t *testing.T) *ledger {
	return &ledger{t: t, started: map[[2]uint64]bool{}, running: map[string]int{}, most: map[string]int{}, holders: map[string]int{}}
}

func (l *ledger) begin(launch driver.Launch) *run {
	// A restart in place is the same task with a higher attempt.
	start := [2]uint64{launch.Task.Id, uint64(launch.Attempt)}
	if l.started[start] {
		l.t.Errorf("task %v was started twice", launch.Task)
	}
	l.started[start] = true
	r := &run{env: pairs(launch.Env), result: "running"}
	l.runs = append(l.runs, r)
	l.running[r.service()]++
	l.most[r.service()] = max(l.most[r.service()], l.running[r.service()])
	for _, value := range r.claims() {
		if l.holders[value]++; l.holders[value] > 1 {
			l.t.Errorf("two tasks run with %s", value)
		}
	}
	if l.check != nil {
		l.check(r)
	}
	return r
}

func (l *ledger) end(r *run, result string) {
	r.result = result
	l.running[r.service()]--
	for _, value := range r.claims() {
		l.holders[value]--
	}
}

// of lists a service's runs as slot/attempt:result, in order of text.
func (l *ledger) of(service string) []string {
	var lines []string
	for _, r := range l.runs {
		if r.service() == service {
			lines = append(lines, r.env["TROUPE_SLOT"]+"/"+r.env["TROUPE_ATTEMPT"]+":"+r.result)
		}
	}
	slices.Sort(lines)
	return lines
}

func (l *ledger) text(service string) string { return strings.Join(l.of(service), " ") }

// order lists the services of all runs, as they started.
func (l *ledger) order() string {
	var names []string
	for _, r := range l.runs {
		names = append(names, r.service())
	}
	return strings.Join(names, " ")
}
