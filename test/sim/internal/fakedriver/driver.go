// Package fakedriver is a driver for simulated nodes. It runs no process, and ends each task at the simulated time that
// the task's script gives.
package fakedriver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/seats"
	"github.com/troupe/troupe/messages"
)

// stopTime is how long a fake task takes to stop. It then exits with 0.
const stopTime = 50 * time.Millisecond

// Clock is a node's time and its source of randomness.
type Clock interface {
	Now() time.Time
	AfterFunc(delay time.Duration, fire func()) (stop func())
	Random() uint64
}

// Witness is called as each process starts. It returns the function to call when the process ends, with "ok", "failed",
// "stopped" or "killed", and with the request to stop if there was one.
type Witness func(driver.Launch) (ended func(result string, stop *driver.Stop))

// Driver fakes tasks whose commands are scripts of these words:
//
//	takes=D    ends after about that long; without it, runs until stopped
//	fails=N    exits with 1 in the slots that are multiples of N
//	until=N    but only in attempts below N
//	lingers=D  takes that long to stop
type Driver struct {
	// Broken makes every task fail as it starts.
	Broken bool
	// Name distinguishes this driver's instances from those of the driver of a copied data directory.
	Name string
	// Writing is nil if tasks write nothing.
	Writing *Writing

	clock   Clock
	witness Witness
	boots   int
	held    map[uint64]*process
	outputs map[uint64]*messages.TaskRef
	kept    keptOutput
	// lease is when the node's lease ends.
	lease time.Time
	// checksSeats is set while a timer waits for tasks to be overdue.
	seats       seats.Gate[*process]
	checksSeats bool
}

type process struct {
	ended   func(result string, stop *driver.Stop)
	status  *messages.TaskStatus
	report  func(*messages.TaskStatus)
	cancel  func()
	stop    *driver.Stop
	expiry  *driver.Stop
	lingers time.Duration
	// waiting is set until it has a seat.
	waiting *driver.Launch
	output  *writer
}

// New returns the driver of one node.
func New(clock Clock, witness Witness) *Driver {
	d := &Driver{
		clock: clock, witness: witness, held: map[uint64]*process{}, outputs: map[uint64]*messages.TaskRef{},
		kept: keptOutput{chunks: map[uint64][]*messages.OutputChunk{}},
	}
	d.seats.Holds = d.holds
	return d
}

// Held counts the tasks that have not been forgotten.
func (d *Driver) Held() int { return len(d.held) }

// Outputs counts the tasks that have not been pruned.
func (d *Driver) Outputs() int { return len(d.outputs) }

// Instance implements [driver.Driver].
func (d *Driver) Instance() string { return fmt.Sprint(d.Name, "boot-", d.boots) }

// Open implements [driver.Driver].
func (d *Driver) Open(context.Context) (known []driver.Known, _ error) {
	for _, id := range slices.Sorted(maps.Keys(d.outputs)) {
		known = append(known, driver.Known{Task: d.outputs[id], Held: d.held[id] != nil})
	}
	return known, nil
}

// Reboot ends every process, and forgets them.
func (d *Driver) Reboot() {
	d.seats = seats.Gate[*process]{Holds: d.holds}
	for _, id := range slices.Sorted(maps.Keys(d.held)) {
		d.kill(d.held[id])
	}
	clear(d.held)
	d.boots++
	d.lease = time.Time{}
}

func (d *Driver) kill(p *process) {
	if p == nil || p.status.State.Ended() {
		return
	}
	if p.waiting == nil {
		p.cancel()
		p.ended("killed", p.stop)
	}
	d.startAll(d.seats.Remove(p))
}

// Run implements [driver.Driver].
func (d *Driver) Run(ctx context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	p := d.held[launch.Task.Id]
	if p == nil {
		p = &process{status: &messages.TaskStatus{Task: launch.Task, State: messages.TaskState_TASK_STATE_LOST}}
		d.held[launch.Task.Id], d.outputs[launch.Task.Id] = p, launch.Task
		switch {
		case launch.Instance != d.Instance():
			p.status.MayStillRun = !strings.HasPrefix(launch.Instance, d.Name+"boot-")
		case launch.OnExpiry != nil && !d.clock.Now().Before(d.lease):
			p.status.State = launch.OnExpiry.State
		case launch.Seats != nil:
			p.report = report
			d.awaitSeat(p, launch)
		default:
			d.start(p, launch)
		}
	}
	p.report, p.expiry = report, launch.OnExpiry
	if p.waiting == nil {
		report(p.status)
	}
	return nil
}

// Pairs reads words of the form NAME=value.
func Pairs(words []string) map[string]string {
	values := map[string]string{}
	for _, word := range words {
		name, value, _ := strings.Cut(word, "=")
		values[name] = value
	}
	return values
}

func (d *Driver) start(p *process, launch driver.Launch) {
	p.ended = d.witness(launch)
	p.status = &messages.TaskStatus{
		Task: launch.Task, State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: d.clock.Now().UnixNano(),
	}
	p.cancel = func() {}
	p.output = d.beginOutput(launch)

	if d.Broken {
		p.cancel = d.clock.AfterFunc(time.Millisecond, func() { d.exit(p, 1) })
		return
	}
	script := Pairs(strings.Fields(launch.Argv[2]))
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
	p.cancel = d.clock.AfterFunc(takes+takes*time.Duration(d.clock.Random()%3)/4, func() { d.exit(p, code) })
}

func (d *Driver) exit(p *process, code int32) {
	p.status = &messages.TaskStatus{
		Task: p.status.Task, State: messages.TaskState_TASK_STATE_SUCCEEDED,
		StartedAt: p.status.StartedAt, EndedAt: d.clock.Now().UnixNano(), ExitCode: proto.Int32(code),
		Result: p.output.end(),
	}
	result := "ok"
	switch {
	case p.stop != nil:
		p.status.State, p.status.Reason, result = p.stop.State, p.stop.Reason, "stopped"
	case code != 0:
		p.status.State, p.status.Reason, result = messages.TaskState_TASK_STATE_FAILED, "exit code 1", "failed"
	}
	p.ended(result, p.stop)
	p.report(p.status)
	d.startAll(d.seats.Remove(p))
}

// Stop implements [driver.Driver].
func (d *Driver) Stop(_ context.Context, task *messages.TaskRef, stop driver.Stop) error {
	switch p := d.held[task.Id]; {
	case p == nil || p.stop != nil || p.status.State.Ended():
	case p.waiting != nil:
		d.endUnstarted(p, stop.State, stop.Reason)
	default:
		d.returnAll(d.seats.TakeBehind(p))
		p.cancel()
		p.stop, p.cancel = &stop, d.clock.AfterFunc(max(stopTime, min(p.lingers, stop.Grace)), func() { d.exit(p, 0) })
	}
	return nil
}

// Renew enforces the lease on the node's clock, whatever becomes of the agent.
func (d *Driver) Renew(_ context.Context, until time.Time) error {
	d.lease = until
	d.clock.AfterFunc(until.Sub(d.clock.Now()), func() {
		for _, id := range slices.Sorted(maps.Keys(d.held)) {
			if p := d.held[id]; p.expiry != nil && d.lease.Equal(until) {
				_ = d.Stop(context.Background(), p.status.Task, *p.expiry)
			}
		}
	})
	return nil
}

// ShutdownReason is that of the tasks that Signal ends.
const ShutdownReason = "its machine is shutting down"

// Signal ends every running task as the shutdown of a machine does, with no agent. Those in even slots exit with 0.
func (d *Driver) Signal() {
	d.endAllUnstarted(messages.TaskState_TASK_STATE_STOPPED, ShutdownReason)
	for _, id := range slices.Sorted(maps.Keys(d.held)) {
		p := d.held[id]
		if p.status.State.Ended() {
			continue
		}
		p.cancel()
		if p.stop == nil {
			p.stop = &driver.Stop{State: messages.TaskState_TASK_STATE_STOPPED, Reason: ShutdownReason}
		}
		d.exit(p, int32(p.status.Task.Slot%2*143))
	}
}

// Crash ends every running task with exit code 1.
func (d *Driver) Crash() {
	for _, id := range slices.Sorted(maps.Keys(d.held)) {
		if p := d.held[id]; !p.status.State.Ended() && p.waiting == nil {
			p.cancel()
			d.exit(p, 1)
		}
	}
}

// Forget implements [driver.Driver].
func (d *Driver) Forget(_ context.Context, tasks []*messages.TaskRef) error {
	for _, task := range tasks {
		if p := d.held[task.Id]; p != nil && p.status.State.Ended() {
			delete(d.held, task.Id)
		}
	}
	return nil
}

// Prune implements [driver.Driver].
func (d *Driver) Prune(_ context.Context, tasks []*messages.TaskRef) error {
	for _, task := range tasks {
		d.kill(d.held[task.Id])
		delete(d.held, task.Id)
		delete(d.outputs, task.Id)
	}
	return nil
}

// Logs implements [driver.Driver].
func (d *Driver) Logs(*messages.LogQuery) driver.LogReader { return noOutput{} }

// noOutput is the empty log of a fake task.
type noOutput struct{}

func (noOutput) Next(context.Context) (*messages.LogBatch, error) {
	return &messages.LogBatch{Done: true}, nil
}
func (noOutput) Finish() {}
func (noOutput) Close()  {}
