package docker

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// restartEngine gives the socket another time, as a new engine's would have.
func (r *fixture) restartEngine() {
	r.engine.down()
	r.engine.up()
	r.must(os.Chtimes(r.engine.socket, time.Time{}, time.Now().Add(time.Hour)))
}

func (r *fixture) reboot() {
	before := r.activeRecords()[0]
	before.Boot = "an earlier one"
	r.must(r.store.save(before))
}

func TestAnExitCodeStandsOnlyIfNoShutdownMayHaveCausedIt(t *testing.T) {
	signal := func(name string) func(*fixture) {
		return func(r *fixture) { r.engine.only(func(c *container) { c.signals = append(c.signals, name) }) }
	}
	for name, c := range map[string]struct {
		podman    string
		meanwhile func(*fixture)
		lost      string
	}{
		"nothing":               {"", func(*fixture) {}, ""},
		"a reboot":              {"", (*fixture).reboot, "its node was restarted"},
		"Docker restarts":       {"", (*fixture).restartEngine, "while the container engine was away"},
		"docker stop":           {"", signal("TERM"), "not by Troupe"},
		"a signal for a reload": {"", signal("HUP"), ""},
		"Docker restarts with live restore": {"", func(r *fixture) {
			r.engine.do(func() { r.engine.info.LiveRestoreEnabled = true })
			r.restartEngine()
		}, ""},
		"Podman's service restarts": {"5.4.2", (*fixture).restartEngine, ""},
		"podman stop": {"5.4.2", func(r *fixture) {
			r.engine.only(func(c *container) { c.stoppedByUser = true })
		}, "not by Troupe"},
		"systemd stops Podman's containers": {"5.4.2", func(r *fixture) {
			r.config.shuttingDown = func(context.Context) bool { return true }
		}, "shutting down"},
	} {
		for code, own := range []messages.TaskState{succeeded, failure} {
			t.Run(name, func(t *testing.T) {
				r := newFixture(t)
				r.engine.do(func() { r.engine.podman = c.podman })
				r.running(1, plain)
				r.crash()
				r.engine.only(func(c *container) { c.exit(int32(code)) })
				c.meanwhile(r)
				r.open()
				want := own
				if c.lost != "" {
					want = isLost
				}
				r.run(r.launch(1, plain)).becomes(want, c.lost)
			})
		}
	}
}

func TestAContainerThatOutlivesAnEngineKeepsItsResult(t *testing.T) {
	r := newFixture(t)
	r.running(1, plain)
	r.crash()
	r.restartEngine()
	r.engine.only(func(c *container) { c.awaited = false })
	r.open()
	task := r.running(1, plain)
	r.await("the driver to wait for the end", func() bool { return r.engine.containers["id1"].awaited })
	r.engine.only(func(c *container) { c.exit(0) })
	task.becomes(succeeded, "")
}

func TestAContainerIsStoppedWithItsImagesSignalUnlessOneIsGiven(t *testing.T) {
	for _, c := range []struct{ image, given, want string }{
		{"SIGINT", "", "SIGINT"}, {"3", "", "3"}, {"SIGRTMIN+3", "", "SIGRTMIN+3"},
		{"", "", "SIGTERM"}, {"SIGINT", "HUP", "HUP"},
	} {
		r := fixtureOn(t, newFake(t))
		r.engine.do(func() { r.engine.image.Config.StopSignal = c.image })
		r.running(1, plain+` stop {signal: "`+c.given+`"}`)
		r.must(r.Stop(t.Context(), ref(1), driver.Stop{Signal: c.given, Grace: time.Hour, State: stopped}))
		r.await(c.want, func() bool { return slices.Equal(r.engine.containers["id1"].signals, []string{c.want}) })
	}
	expect(t, "in a shell", []string{signalForShell("SIGINT"), signalForShell("3"), signalForShell("sigrtmin+3")},
		"[INT 3 37]")
}

func TestAStopSignalIsNotSentAgainByTheNextAgent(t *testing.T) {
	r := newFixture(t)
	r.running(1, plain)
	r.must(r.Stop(t.Context(), ref(1), driver.Stop{Signal: "INT", Grace: time.Hour, State: stopped}))
	r.await("the signal", func() bool { return r.activeRecords()[0].Stop.Signalled })
	r.crash()
	overdue := r.activeRecords()[0]
	overdue.Stop.Grace = time.Since(overdue.Stop.At) + 200*time.Millisecond
	r.must(r.store.save(overdue))
	var only *container
	r.engine.only(func(c *container) { only = c })
	r.open()
	r.run(r.launch(1, plain)).becomes(stopped, "")
	r.engine.do(func() { expect(t, "signals", only.signals, "[INT KILL]") })
}
