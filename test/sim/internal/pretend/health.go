package pretend

import (
	"context"
	"errors"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// Exec implements [driver.Execer], for health checks. The command passes unless its words say otherwise:
//
//	ready=D  fails until the task has run for that long
//	sick=D   fails once it has
func (d *Driver) Exec(_ context.Context, task *messages.TaskRef, exec driver.Exec) (int, error) {
	p := d.held[task.Id]
	if p == nil || p.status.State.Ended() {
		return 0, errors.New("it is not running")
	}
	words, age := Pairs(exec.Argv), d.clock.Now().Sub(time.Unix(0, p.status.StartedAt))
	ready, _ := time.ParseDuration(words["ready"])
	if sick, err := time.ParseDuration(words["sick"]); age < ready || err == nil && age >= sick {
		return 1, nil
	}
	return 0, nil
}
