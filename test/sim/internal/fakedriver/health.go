package fakedriver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// Exec implements [driver.Execer], for health checks. The command passes unless its words say otherwise:
//
//	ready=D  fails until the task has run for that long
//	sick=D   fails once it has
//	well=D   and passes again once it has run for this long
//	says=W   prints that word and the task's age when it fails
func (d *Driver) Exec(_ context.Context, task *messages.TaskRef, exec driver.Exec) (int, error) {
	p := d.held[task.Id]
	if p == nil || p.status.State.Ended() {
		return 0, errors.New("it is not running")
	}
	words, age := Pairs(exec.Argv), d.clock.Now().Sub(time.Unix(0, p.status.StartedAt))
	ready, _ := time.ParseDuration(words["ready"])
	sick, err := time.ParseDuration(words["sick"])
	ill := err == nil && age >= sick
	well, err := time.ParseDuration(words["well"])
	recovered := err == nil && age >= well
	if age >= ready && (!ill || recovered) {
		return 0, nil
	}
	if word := words["says"]; word != "" {
		fmt.Fprintln(exec.Stderr, word, "at", age)
	}
	return 1, nil
}

// EnforcesExecTimeout makes the driver count as one of Troupe's own, so that a missing answer is not held against the
// task.
func (*Driver) EnforcesExecTimeout(*messages.TaskRef) bool { return true }

// EnforcesExecTimeout is true, as for the wrapped driver.
func (*Images) EnforcesExecTimeout(*messages.TaskRef) bool { return true }
