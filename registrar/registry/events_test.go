package registry

import (
	"slices"
	"testing"
)

func TestEventsAreBounded(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job, ``)
	rerun := operation(t, rerunOnce, "")
	for range maxEvents {
		f.writer.Apply(rerun, f.now)
	}
	f.act("j", "STOP")
	events := slices.Collect(f.Events(0))
	equal(t, "events", len(events), maxEvents)
	equal(t, "the oldest left", events[0].Id, 4)
	last := slices.Collect(f.Events(maxEvents + 2))
	equal(t, "events after the last but one", len(last), 1)
	equal(t, "the last", last[0].Kind, "job.stopped")
}
