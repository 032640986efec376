package docker

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

func (r *fixture) runningJob() watched {
	r.t.Helper()
	launch := r.launch(1, plain)
	launch.Spec.Mode = messages.Mode_MODE_JOB
	w := r.run(launch)
	w.becomes(running, "")
	return w
}

// exact returns what is stored of the first task, on standard output and standard error.
func (r *fixture) exact() (streams [2]string) {
	for done := false; !done; {
		from := &messages.OutputRange{Task: 1, StdoutOffset: int64(len(streams[0])), StderrOffset: int64(len(streams[1]))}
		response, err := r.ReadOutput(r.t.Context(), &messages.ReadOutputRequest{
			Service: 1, Tasks: []*messages.OutputRange{from},
		})
		r.must(err)
		for _, chunk := range response.Chunks {
			if chunk.Problem != "" {
				r.t.Fatal(chunk.Problem)
			} else if !chunk.End {
				streams[chunk.Stream-stdout.Stream] += string(chunk.Data)
			}
		}
		done = response.CaughtUp
	}
	return streams
}

func TestAJobsOutputIsExactAcrossRestartsWhateverTheClockDoes(t *testing.T) {
	r := newFixture(t)
	r.runningJob()
	r.engine.only(func(c *container) {
		expect(t, "the engine's log", c.HostConfig.LogConfig.Type, "local")
		c.say(1, "\xff\x00 half")
		c.say(2, "warning\n")
	})
	r.await("the first bytes", func() bool { return r.exact() == [2]string{"\xff\x00 half", "warning\n"} })
	r.crash()
	long := strings.Repeat("x", 600<<10)
	r.engine.only(func(c *container) {
		c.pieces = append(c.pieces, piece{stream: 1, at: time.Now().Add(-time.Hour), text: " a line\n"})
		c.say(1, long)
		c.exit(0)
	})
	r.open()
	result := r.runningOrEndedJob().becomes(succeeded, "").Result
	want := [2]string{"\xff\x00 half a line\n" + long, "warning\n"}
	if got := r.exact(); got != want {
		t.Errorf("got %d and %d bytes, which are not those written", len(got[0]), len(got[1]))
	}
	if !result.OutputKept || result.StdoutBytes != int64(len(want[0])) || result.StderrBytes != int64(len(want[1])) {
		t.Errorf("got the result %v", result)
	}

	r.crash()
	r.open()
	again := r.runningOrEndedJob().becomes(succeeded, "").Result
	expect(t, "the result after a restart", again.GetStdoutBytes() == result.StdoutBytes, "true")
	r.must(r.Prune(t.Context(), []*messages.TaskRef{ref(1)}))
	expect(t, "kept after the task's record", r.exact() == want, "true")
}

// runningOrEndedJob is what an agent does for a task that the driver has adopted.
func (r *fixture) runningOrEndedJob() watched { return r.run(r.launch(1, plain)) }

func TestAJobFailsIfTheEngineHasLostSomeOfItsOutput(t *testing.T) {
	r := newFixture(t)
	task := r.runningJob()
	r.engine.only(func(c *container) {
		c.say(1, "first\n")
		c.pieces = append(c.pieces, piece{stream: 1, text: "written to a full disk\n", unlogged: true})
		c.exit(0)
	})
	task.becomes(failure, "cannot get all of its output from the container engine: its log lacks some")
}

// sayLongLine writes a line as an engine that drops line feeds logs it, and returns its text.
func (c *container) sayLongLine(rest int, end string) string {
	c.say(1, strings.Repeat("x", dockerPiece))
	c.say(1, strings.Repeat("y", rest))
	c.pieces = append(c.pieces, piece{stream: 1, text: end, unlogged: true})
	return strings.Repeat("x", dockerPiece) + strings.Repeat("y", rest) + end
}

func TestTheLineFeedsThatAnOldEngineDropsArePutBack(t *testing.T) {
	for _, lastEnd := range []string{"\n", ""} {
		r := fixtureOn(t, newFake(t))
		task := r.runningJob()
		var want string
		r.engine.only(func(c *container) {
			want = c.sayLongLine(0, "\n") + c.sayLongLine(dockerPiece-1, "\n") + c.sayLongLine(7, lastEnd)
			c.exit(0)
		})
		task.becomes(succeeded, "")
		if got := r.exact()[0]; got != want {
			t.Errorf("with the end %q: got %d bytes, want %d", lastEnd, len(got), len(want))
		}
	}
}

func TestALineFeedThatNobodyHasSeenIsNotGuessed(t *testing.T) {
	r := newFixture(t)
	r.runningJob()
	r.crash()
	r.engine.only(func(c *container) {
		c.sayLongLine(7, "\n")
		c.exit(0)
	})
	r.open()
	r.runningOrEndedJob().becomes(failure, "use Docker 23 or later")
}

// fillBudget leaves a job's container paused, with output that there is no room for.
func fillBudget(t *testing.T) (r *fixture, task watched, written string) {
	r = newFixture(t, func(c *Config) { c.OutputBudget = 100 << 10 })
	other := r.launch(2, plain)
	other.Task.Service, other.Spec.Mode = 2, messages.Mode_MODE_JOB
	filler := r.run(other)
	filler.becomes(running, "")
	r.engine.only(func(c *container) {
		c.say(1, strings.Repeat("f", 200<<10))
		c.exit(0)
	})
	filler.becomes(succeeded, "")
	r.awaitNoContainers()

	task = r.runningJob()
	r.engine.only(func(c *container) { c.say(1, "held up\n") })
	task.becomes(running, "waits to write its output: the output of jobs fills the node's budget of 100 KiB")
	r.await("the pause", func() bool { return r.engine.containers["id2"].State.Paused })
	return r, task, "held up\n"
}

func TestAContainerIsPausedWhileThereIsNoRoomForItsOutput(t *testing.T) {
	r, task, written := fillBudget(t)
	r.must(r.ExpireOutput(t.Context(), 2, math.MaxUint64))
	r.await("the container to go on", func() bool { return !r.engine.containers["id2"].State.Paused })
	r.engine.only(func(c *container) { c.exit(0) })
	task.becomes(succeeded, "")
	expect(t, "output", r.exact()[0], written)
}

func TestTheNextDriverResumesAContainerThatWasPaused(t *testing.T) {
	r, _, written := fillBudget(t)
	r.crash()
	r.config.OutputBudget = 0
	r.open()
	r.await("the container to go on", func() bool { return !r.engine.containers["id2"].State.Paused })
	r.engine.only(func(c *container) { c.exit(0) })
	r.runningOrEndedJob().becomes(succeeded, "")
	expect(t, "output", r.exact()[0], written)
}

func TestAContainerThatWaitsForRoomCanBeStopped(t *testing.T) {
	r, task, written := fillBudget(t)
	r.must(r.Stop(t.Context(), ref(1), driver.Stop{Signal: "KILL", State: stopped, Reason: "asked"}))
	task.becomes(stopped, "asked")
	expect(t, "its last words", r.exact()[0], written)
}
