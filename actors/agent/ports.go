package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// PortProber looks at the ports of a node's machine.
type PortProber interface {
	// PortsInUse returns those of the ports that a program has bound, for TCP or for UDP.
	PortsInUse(ctx context.Context, ports []uint32) []uint32
}

// clashBackoff keeps a node on which nearly every port is in use from being given one task after another.
var clashBackoff = backoff.Policy{First: time.Millisecond, Cap: 5 * time.Second}

// portCheck is the look at a task's ports that comes just before its start.
type portCheck struct {
	pending *kit.Pending
	passed  bool
	// staticInUse has those of its static ports that another program had.
	staticInUse []uint32
}

// checkPorts reports whether a task's ports have passed their check, and otherwise begins it. If a port that Troupe
// chose is in use, the task ends without starting, which spends no attempt, and the next task gets other ports.
//
// A task is started even if a static port is in use, since it may bind another address or protocol.
func (t *tasks) checkPorts(c *kit.Context, r *record) bool {
	if len(r.task.Ports) == 0 || t.Ports == nil || r.ports.passed {
		return true
	}
	if r.ports.pending.Waiting() {
		return false
	}
	type ports struct{ chosen, static []uint32 }
	own, prober := ports{}, t.Ports
	for _, port := range r.task.Ports {
		if r.template().DeclaredPort(port.Name).GetNumber() == 0 {
			own.chosen = append(own.chosen, port.Number)
		} else {
			own.static = append(own.static, port.Number)
		}
	}
	probe := func(ctx context.Context) (ports, error) {
		return ports{prober.PortsInUse(ctx, own.chosen), prober.PortsInUse(ctx, own.static)}, nil
	}
	// A probe that times out finds nothing, and the task is left to try.
	r.ports.pending = kit.Go(c, "ports", driverTimeout, probe, func(inUse ports, _ error) {
		if len(inUse.chosen) > 0 {
			t.giveUpPorts(c, r, inUse.chosen)
			return
		}
		t.portClashes = 0
		r.ports = portCheck{passed: true, staticInUse: inUse.static}
		t.resume(c, r)
	})
	return false
}

func (t *tasks) giveUpPorts(c *kit.Context, r *record, ports []uint32) {
	delay := clashBackoff.Delay(t.portClashes, c.Random())
	t.portClashes++
	r.ports.pending = c.After(delay, func() {
		if t.has(r) {
			status := r.newStatus(stateStopped, describeInUse(ports...)+", so the next task gets another")
			status.PortsInUse = ports
			t.observe(c, r, status)
			t.flush(c)
		}
	})
}

// explain adds the static ports that were in use to the reason of a task that failed within a minute of its start.
func (p *portCheck) explain(status *messages.TaskStatus) *messages.TaskStatus {
	ranLong := status.StartedAt != 0 && time.Duration(status.EndedAt-status.StartedAt) > time.Minute
	if len(p.staticInUse) == 0 || status.State != stateFailed || ranLong {
		return status
	}
	explained := proto.CloneOf(status)
	explained.Reason = describeInUse(p.staticInUse...) + ": " + status.Reason
	return explained
}

func describeInUse(ports ...uint32) string {
	if len(ports) == 1 {
		return fmt.Sprintf("port %d is in use by another program", ports[0])
	}
	var numbers []string
	for _, port := range ports {
		numbers = append(numbers, fmt.Sprint(port))
	}
	return fmt.Sprintf("ports %s are in use by another program", units.List(numbers))
}

// takenPort keeps another program that holds a task's static port from passing the task's health check.
type takenPort struct {
	// number is the port that is checked, if it was in use before the start. Otherwise it is zero.
	number uint32
	probed bool
	// answers is set if the other program took a connection where the check is made, and until one is refused there.
	answers bool
}

// takenCheckPort returns the port of a task's health check if that was in use and the task has yet to start.
func (r *record) takenCheckPort() uint32 {
	check := r.template().GetHealth()
	port := messages.PortNamed(r.task.Ports, check.GetPort())
	if r.status != nil || check.GetCommand() != nil || !slices.Contains(r.ports.staticInUse, port) {
		return 0
	}
	return port
}

// probe comes before the task's start. A program that has the port for UDP, or on another address, does not count.
func (p *takenPort) probe(c *kit.Context, then func()) {
	address := fmt.Sprint("127.0.0.1:", p.number)
	connect := func(ctx context.Context) error { return probeTCP(ctx, address, false) }
	c.Do("port", time.Second, connect, func(err error) {
		p.probed = true
		p.answers = err == nil
		then()
	})
}

// override turns the result of a check that the other program answered into a failure.
func (p *takenPort) override(err error) error {
	if errors.Is(err, syscall.ECONNREFUSED) {
		p.answers = false
	}
	if p.answers {
		return errors.New(describeInUse(p.number))
	}
	return err
}
