package docker

import (
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

func TestHowAContainerEnds(t *testing.T) {
	r := newFixture(t)
	for id, c := range []struct {
		code   int32
		oom    bool
		state  messages.TaskState
		reason string
	}{
		{0, false, succeeded, ""},
		{0, true, failure, "8 MiB"},
		{3, false, failure, "exit code 3"},
		{127, false, failure, "exit code 127: x: not found"},
		{137, true, failure, "8 MiB"},
	} {
		task := r.running(uint64(id+1), plain+` resources {memory_bytes: 8388608}`)
		r.engine.only(func(only *container) {
			only.say(2, "x: not found\n")
			only.State.OOMKilled = c.oom
			only.exit(c.code)
		})
		status := task.becomes(c.state, c.reason)
		if status.GetExitCode() != c.code || status.StartedAt == 0 || status.EndedAt < status.StartedAt {
			t.Errorf("got %v", status)
		}
		r.awaitNoContainers()
	}
}

func TestOutputIsCopiedOnceAcrossRestartsAndOutlivesItsContainer(t *testing.T) {
	r := newFixture(t)
	r.running(1, plain)
	r.engine.only(func(c *container) {
		c.say(1, "one\n")
		c.say(2, "two\n")
	})
	r.await("the first lines", func() bool { return r.output() == "1one|2two|" })
	r.crash()
	r.engine.only(func(c *container) {
		c.say(1, "a long ")
		c.pieces = append(c.pieces, piece{stream: 1, at: c.pieces[2].at, text: "line\n"})
	})
	expect(t, "held", r.open()[0].Held, "true")
	task := r.running(1, plain)
	r.await("what was written meanwhile", func() bool { return strings.HasSuffix(r.output(), "line|") })
	r.engine.only(func(c *container) {
		c.say(2, "last\n")
		c.exit(0)
	})
	task.becomes(succeeded, "")
	r.awaitNoContainers()

	refs := []*messages.TaskRef{ref(1)}
	r.must(r.Forget(t.Context(), refs))
	r.crash()
	expect(t, "tasks", r.open(), "[]")
	expect(t, "output", r.output(), "1one|2two|1a long line|2last|")
	r.must(r.ExpireOutput(t.Context(), 1, math.MaxUint64))
	expect(t, "output of a removed service", r.output(), "")
	r.engine.do(func() { expect(t, "starts", r.engine.starts, "1") })
}

func TestAnEndIsKeptUntilItIsForgotten(t *testing.T) {
	r := newFixture(t)
	r.running(1, plain)
	r.crash()
	r.engine.only(func(c *container) { c.exit(4) })
	for range 2 {
		r.open()
		r.run(r.launch(1, plain)).becomes(failure, "exit code 4")
		r.awaitNoContainers()
		r.crash()
	}
	r.engine.do(func() { expect(t, "starts", r.engine.starts, "1") })
}

func TestATaskThatMayHaveRunIsNeverStartedAgain(t *testing.T) {
	hangUp := func(*container, http.ResponseWriter) { panic(http.ErrAbortHandler) }
	for name, mishap := range map[string]func(*fixture) watched{
		"the answer to a start is lost, and it did not start": func(r *fixture) watched {
			r.engine.do(func() { r.engine.onStart = hangUp })
			return r.run(r.launch(1, plain))
		},
		"its container is removed while the agent is away": func(r *fixture) watched {
			r.running(1, plain)
			r.crash()
			r.engine.do(func() { clear(r.engine.containers) })
			r.open()
			return r.run(r.launch(1, plain))
		},
		"its record is damaged": func(r *fixture) watched {
			r.running(1, plain)
			r.crash()
			r.must(os.WriteFile(r.store.path(r.activeRecords()[0].Key), []byte("{"), 0o600))
			r.open()
			return r.run(r.launch(1, plain))
		},
		"the driver's directory is lost": func(r *fixture) watched {
			launch := r.launch(1, plain)
			r.running(1, plain)
			r.crash()
			r.must(os.RemoveAll(r.config.Dir))
			r.open()
			return r.run(launch)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, withShortTimeout)
			mishap(r).becomes(isLost, "")
			r.engine.do(func() { expect(t, "starts", r.engine.starts, "1") })
		})
	}
}

func TestAStartWhoseAnswerIsLostStands(t *testing.T) {
	r := newFixture(t)
	r.engine.do(func() {
		r.engine.onStart = func(c *container, _ http.ResponseWriter) {
			c.run()
			c.exit(0)
			panic(http.ErrAbortHandler)
		}
	})
	r.run(r.launch(1, plain)).becomes(succeeded, "")
	r.engine.do(func() { expect(t, "starts", r.engine.starts, "1") })
}

func TestAStopOutlivesTheAgentAndIsNoSuccess(t *testing.T) {
	r := newFixture(t)
	r.running(1, plain)
	r.must(r.Stop(t.Context(), ref(1), driver.Stop{Signal: "INT", Grace: time.Hour, State: stopped, Reason: "drained"}))
	r.await("the signal", func() bool { return slices.Equal(r.engine.containers["id1"].signals, []string{"INT"}) })
	r.crash()
	r.engine.only(func(c *container) { c.exit(0) })
	r.open()
	r.run(r.launch(1, plain)).becomes(stopped, "drained")
}

func TestAContainerIsKilledAfterItsGrace(t *testing.T) {
	r := newFixture(t)
	task := r.running(1, plain)
	stop := driver.Stop{Signal: "TERM", Grace: 10 * time.Millisecond, State: failure, Reason: "timed out"}
	r.must(r.Stop(t.Context(), ref(1), stop))
	expect(t, "exit code", task.becomes(failure, "timed out").GetExitCode(), "137")
}

func TestLimitsChangeInPlace(t *testing.T) {
	r := newFixture(t)
	r.running(1, plain+` resources {memory_bytes: 8388608}`)
	r.running(1, plain+` resources {memory_bytes: 9999999}`)
	r.await("the new limit", func() bool { return r.engine.containers["id1"].HostConfig.Memory == 9999999 })
}

func TestAnEngineThatStartsLateOrRestarts(t *testing.T) {
	r := newFixture(t)
	r.engine.down()
	if err := r.Probe(t.Context()); err == nil || !strings.Contains(err.Error(), "no engine answers at") {
		t.Errorf("the probe gave %v", err)
	}
	task := r.run(r.launch(1, plain))
	r.engine.up()
	task.becomes(running, "")
	r.must(r.Probe(t.Context()))

	r.await("the driver to wait for the end", func() bool { return r.engine.containers["id1"].awaited })
	r.engine.down()
	r.engine.only(func(c *container) { c.exit(0) })
	r.engine.up()
	task.becomes(isLost, "it ended while the container engine was away")
}

func TestAContainerThatWasGivenUpGoesBeforeAnotherStarts(t *testing.T) {
	r := newFixture(t, withShortTimeout)
	task := r.running(1, plain)
	r.engine.down()
	task.becomes(isLost, "the container engine has been away for 600ms")
	r.engine.up()
	r.running(2, plain)
	r.engine.only(func(c *container) { expect(t, "the task that is left", c.Labels[taskLabel], "2") })
}

func TestAgentsThatShareAnEngineLeaveEachOtherAlone(t *testing.T) {
	first := newFixture(t)
	second := fixtureOn(t, first.engine)
	first.running(1, plain)
	second.running(1, plain)
	first.must(first.Shutdown(t.Context()))
	first.engine.only(func(c *container) {
		expect(t, "the owner of what is left", c.Labels[ownerLabel], second.store.owner)
		expect(t, "networks", len(first.engine.networks), "1")
	})
}
