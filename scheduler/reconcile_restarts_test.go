package scheduler_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

func TestConditionAnyReplacesFailuresAndSuccesses(t *testing.T) {
	web := largeCluster(t).service("web", 2).start()
	web.end(failed, 0)
	web.end(succeeded, 1)
	equalSlice(t, "created", web.pass().GetCreate(), 0, 1)
}

func TestOnFailureLeavesASuccessUntilTheSpecChanges(t *testing.T) {
	web := largeCluster(t).service("web", 2, delay(0),
		condition(messages.RestartCondition_RESTART_CONDITION_ON_FAILURE)).start()
	web.end(failed, 0)
	web.end(succeeded, 1)
	equalSlice(t, "slots", web.start().slots(run), 0)

	web.change()
	equal(t, "pass after the same spec", web.pass(), nil)

	web.change(command("other work"))
	equalSlice(t, "created after a new spec", web.pass().GetCreate(), 1)
}

func TestReplacementIsHeldForItsDelay(t *testing.T) {
	for name, meanwhile := range map[string]func(*testService){
		"by one reconciler": func(*testService) {},
		"by a fresh one":    (*testService).restartReconciler,
	} {
		t.Run(name, func(t *testing.T) {
			c := largeCluster(t)
			web := c.service("web", 2, delay(100*time.Millisecond)).start()
			web.end(failed, 0)
			due := c.now.Add(100 * time.Millisecond)
			web.settle()

			meanwhile(web)
			c.now = due.Add(-1)
			web.settle()
			equalSlice(t, "held", web.slots(hold), 0)
			equal(t, "wake", web.wake, due)

			c.now = due
			web.settle()
			equalSlice(t, "released", web.slots(run), 0, 1)
			equal(t, "wake once released", web.wake, time.Time{})
		})
	}
}

func TestAttemptsAreCountedPerSlotAndPerSpec(t *testing.T) {
	web := largeCluster(t).service("web", 2, attempts(2), delay(0))
	for _, next := range []string{"second", "third"} {
		web.start().end(failed, 0)
		web.start().end(failed, 0, 1)
		equalSlice(t, "slots with an attempt left", web.start().slots(run), 1)
		web.end(failed, 1)
		equalSlice(t, "slots at the end", web.start().slots(run))
		web.change(command(next))
	}
}

func TestOnlyRunsWithinTheWindowCount(t *testing.T) {
	c := largeCluster(t)
	window := func(s *messages.ServiceSpec) { s.Restart.Window = durationpb.New(500 * time.Millisecond) }
	web := c.service("web", 2, attempts(2), delay(0), window)
	web.start().end(failed, 0, 1)
	web.start().end(failed, 0)
	c.now = c.now.Add(time.Second)
	web.end(failed, 1)
	equalSlice(t, "slots", web.start().slots(run), 1)
}

func TestDelayDoublesToItsCapAndStartsAgainAfterALongRun(t *testing.T) {
	c := largeCluster(t)
	longest := func(s *messages.ServiceSpec) { s.Restart.MaxDelay = durationpb.New(5 * time.Second) }
	web := c.service("web", 1, delay(time.Second), longest)
	var delays []time.Duration
	for _, lifetime := range []time.Duration{0, 0, 0, 0, 0, time.Minute, 0} {
		web.start()
		c.now = c.now.Add(lifetime)
		web.end(failed, 0)
		web.settle()
		delays = append(delays, web.wake.Sub(c.now))
		c.now = web.wake
	}
	const s = time.Second
	equalSlice(t, "delays", delays, s, 2*s, 4*s, 5*s, 5*s, s, 2*s)
}
