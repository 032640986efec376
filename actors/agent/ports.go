package agent

import (
	"context"
	"fmt"
	"strconv"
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
	// static has those of its static ports that were in use.
	static []uint32
}

// portsAreFree reports whether a task's ports have been looked at, and the chosen ones are free. If one is not, the
// task ends without starting, which spends no attempt, and the next gets other ports.
//
// A task is started even if a static port is in use, since it may bind another address or protocol.
func (t *tasks) portsAreFree(c *kit.Context, r *record) bool {
	if len(r.task.Ports) == 0 || t.Ports == nil || r.ports.passed {
		return true
	}
	if r.ports.pending.Waiting() {
		return false
	}
	prober, template := t.Ports, r.revision.GetSpec().GetTemplate()
	var chosen, static []uint32
	for _, port := range r.task.Ports {
		if template.DeclaredPort(port.Name).GetNumber() == 0 {
			chosen = append(chosen, port.Number)
		} else {
			static = append(static, port.Number)
		}
	}
	type inUse struct{ chosen, static []uint32 }
	probe := func(ctx context.Context) (inUse, error) {
		return inUse{prober.PortsInUse(ctx, chosen), prober.PortsInUse(ctx, static)}, nil
	}
	// A probe that times out finds nothing, and the task is left to try.
	r.ports.pending = kit.Go(c, "ports", driverTimeout, probe, func(found inUse, _ error) {
		if len(found.chosen) > 0 {
			t.giveUpPorts(c, r, found.chosen)
			return
		}
		t.portClashes = 0
		r.ports.passed, r.ports.static = true, found.static
		t.resume(c, r)
	})
	return false
}

func (t *tasks) giveUpPorts(c *kit.Context, r *record, ports []uint32) {
	delay := clashBackoff.Delay(t.portClashes, c.Random())
	t.portClashes++
	r.ports.pending = c.After(delay, func() {
		if current, _ := t.records.Get(r.task.Id); current != r {
			return
		}
		t.observe(c, r, &messages.TaskStatus{
			Task: r.task.Ref(), State: messages.TaskState_TASK_STATE_STOPPED, PortsInUse: ports,
			Reason: describeInUse(ports) + ", so the next task gets another",
		})
		t.flush(c)
	})
}

// explain adds the static ports that were in use to the reason of a task that failed soon after its start.
func (p *portCheck) explain(status *messages.TaskStatus) *messages.TaskStatus {
	const soon = time.Minute
	ranLong := status.StartedAt != 0 && time.Duration(status.EndedAt-status.StartedAt) > soon
	if len(p.static) == 0 || status.State != messages.TaskState_TASK_STATE_FAILED || ranLong {
		return status
	}
	explained := proto.CloneOf(status)
	explained.Reason = describeInUse(p.static) + ": " + status.Reason
	return explained
}

func describeInUse(ports []uint32) string {
	if len(ports) == 1 {
		return fmt.Sprintf("port %d is in use by another program", ports[0])
	}
	var numbers []string
	for _, port := range ports {
		numbers = append(numbers, strconv.FormatUint(uint64(port), 10))
	}
	return fmt.Sprintf("ports %s are in use by another program", units.List(numbers))
}
