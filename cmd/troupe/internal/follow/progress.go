package follow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/explain"
)

const (
	// A bar shrinks to leave room for its figures, and is left out if that makes it shorter than minBar.
	barColumns  = 20
	minBar      = 4
	nameColumns = 24
	maxBars     = 6
	// frameTime is the time between two drawings of the bars. Off a terminal there are plain lines
	// instead, every plainTime.
	frameTime = 100 * time.Millisecond
	plainTime = 10 * time.Second
	// A wait is reported once it has lasted stallTime, and its service has made no progress in that time.
	// A change of its reason is reported after repeatTime. At most maxReports are printed in each repeatTime.
	stallTime  = 2 * time.Second
	repeatTime = 30 * time.Second
	maxReports = 10
	// The rate is taken over the last rateSamples seconds in which a slot finished.
	rateSamples = 30
)

// routineStages are those of waits that are expected, and so are never reported.
var routineStages = []string{explain.StageConcurrency, explain.StageStarting, explain.StageUpdate}

// progress shows how far services have come, and why they wait.
type progress struct {
	out      *console.Console
	trackers map[uint64]*tracker
	shownAt  time.Time
	// reports counts the waits that have been reported since reportsSince.
	reports      int
	reportsSince time.Time
}

// tracker remembers the past of one service.
type tracker struct {
	samples []sample
	// highest is the most slots that have been finished, running or loaded, and advancedAt is when it last rose.
	highest    uint64
	advancedAt time.Time
	// These are by the stage of the wait.
	waitingSince map[string]time.Time
	lastWait     map[string]printed
	lastRollout  printed
	// lastCounts stands for the counts in the last plain line.
	lastCounts string
}

type sample struct {
	at   time.Time
	done uint64
}

// printed is a text, and when it was printed.
type printed struct {
	at   time.Time
	text string
}

func newProgress(out *console.Console) *progress {
	return &progress{out: out, trackers: map[uint64]*tracker{}}
}

func (p *progress) update(now time.Time, statuses []*messages.ServiceStatus) {
	for _, status := range statuses {
		t := p.trackers[status.Id]
		if t == nil {
			t = &tracker{advancedAt: now, lastWait: map[string]printed{}}
			p.trackers[status.Id] = t
		}
		t.observe(now, status)
		// Off a terminal each step of an update gets a line, since it is often over before the next plain line.
		step := describeRollout(status)
		isNew := step != t.lastRollout.text && now.Sub(t.lastRollout.at) >= time.Second
		if status.Rollout.Active() && !p.out.ShowsStatus() && isNew {
			t.lastRollout = printed{now, step}
			p.out.Err.Linef("%s: %s", name(status), step)
		}
		for _, wait := range t.waitsToReport(now, status) {
			p.reportWait(now, status, wait)
		}
	}

	unfinished := filter(statuses, undecided)
	switch {
	case p.out.ShowsStatus() && now.Sub(p.shownAt) >= frameTime:
		p.shownAt = now
		p.out.SetStatus(p.bars(now, unfinished, p.out.Err.Columns())...)
	case p.shownAt.IsZero():
		p.shownAt = now
	case !p.out.ShowsStatus() && now.Sub(p.shownAt) >= plainTime:
		p.shownAt = now
		p.printPlain(now, unfinished)
	}
}

// reportWait prints a wait, unless so many services wait that their reasons would bury all else.
func (p *progress) reportWait(now time.Time, status *messages.ServiceStatus, wait *messages.Wait) {
	if now.Sub(p.reportsSince) >= repeatTime {
		p.reportsSince = now
		p.reports = 0
	}
	p.reports++
	if p.reports <= maxReports {
		p.out.Err.Line(console.Yellow.Textf("%s: %s", name(status), view.NewWait(wait)))
	} else if p.reports == maxReports+1 {
		p.out.Err.Line(console.Yellow.Text("others are waiting too"))
	}
}

func (p *progress) bars(now time.Time, statuses []*messages.ServiceStatus, columns int) [][]console.Span {
	if len(statuses) > maxBars {
		// The services that have running tasks are shown first.
		slices.SortStableFunc(statuses, func(a, b *messages.ServiceStatus) int {
			return cmp.Compare(min(b.Running, 1), min(a.Running, 1))
		})
	}
	shown := statuses[:min(len(statuses), maxBars)]
	width, figures := 0, 0
	for _, status := range shown {
		width = max(width, min(len(name(status)), nameColumns))
		figures = max(figures, len(p.trackers[status.Id].figures(now, status)))
	}
	// There is a space on each side of the bar, and the console leaves the last column free.
	cells, gap := min(barColumns, columns-width-figures-3), " "
	if cells < minBar {
		cells, gap = 0, ""
	}
	lines := view.Map(shown, func(s *messages.ServiceStatus) []console.Span {
		full := int(min(reached(s), s.Desired) * uint64(cells) / max(s.Desired, 1))
		return []console.Span{
			console.Bold.Textf("%-*s ", width, console.Clip(name(s), nameColumns)),
			console.Green.Text(strings.Repeat("█", full)),
			console.Faint.Text(strings.Repeat("░", cells-full)),
			console.Plain.Text(gap + p.trackers[s.Id].figures(now, s)),
		}
	})
	if hidden := len(statuses) - len(shown); hidden > 0 {
		lines = append(lines, []console.Span{console.Faint.Textf("and %d more", hidden)})
	}
	return lines
}

func (p *progress) printPlain(now time.Time, statuses []*messages.ServiceStatus) {
	for _, status := range statuses {
		t := p.trackers[status.Id]
		counts := fmt.Sprint(reached(status), status.Running)
		if counts != t.lastCounts && !status.Rollout.Active() && reached(status)+status.Running > 0 {
			t.lastCounts = counts
			p.out.Err.Linef("%s: %s", name(status), t.figures(now, status))
		}
	}
}

// reached counts the slots that are where they should be: placed, finished, updated or running.
func reached(s *messages.ServiceStatus) uint64 {
	switch {
	case isLoaded(s):
		return s.Loaded
	case view.IsJob(s):
		return s.Succeeded + s.Failed
	case s.Rollout.Active():
		return s.Updated
	}
	return s.Running
}

func (t *tracker) observe(now time.Time, s *messages.ServiceStatus) {
	done := s.Succeeded + s.Failed
	if sum := done + s.Running + s.Loaded; sum > t.highest {
		t.highest = sum
		t.advancedAt = now
	}
	last := len(t.samples) - 1
	if last < 0 || done < t.samples[last].done || done == t.samples[0].done && s.Live == 0 {
		// The rate is measured from the first task on, and afresh after a rerun.
		t.samples = append(t.samples[:0], sample{now, done})
	} else if done > t.samples[last].done && now.Sub(t.samples[last].at) >= time.Second {
		t.samples = append(t.samples[max(len(t.samples)-rateSamples, 0):], sample{now, done})
	}
}

// waitsToReport returns the waits that the user should now be told of.
func (t *tracker) waitsToReport(now time.Time, s *messages.ServiceStatus) (waits []*messages.Wait) {
	before := t.waitingSince
	t.waitingSince = map[string]time.Time{}
	for _, wait := range s.Waits {
		since := cmp.Or(before[wait.Stage], now)
		t.waitingSince[wait.Stage] = since
		stalled := now.Sub(t.advancedAt) >= stallTime && now.Sub(since) >= stallTime
		last, reported := t.lastWait[wait.Stage]
		isNew := !reported || last.text != wait.Reason && now.Sub(last.at) >= repeatTime
		if undecided(s) && !slices.Contains(routineStages, wait.Stage) && stalled && isNew {
			t.lastWait[wait.Stage] = printed{now, wait.Reason}
			waits = append(waits, wait)
		}
	}
	return waits
}

// figures is what follows a bar, such as "120/400, 8 running, 31/s, 9s left".
func (t *tracker) figures(now time.Time, s *messages.ServiceStatus) string {
	switch {
	case isLoaded(s):
		return fmt.Sprintf("%d/%d placed", s.Loaded, s.Desired)
	case s.Rollout.Active():
		return describeRollout(s)
	case !view.IsJob(s):
		return fmt.Sprintf("%d/%d running", s.Running, s.Desired)
	}
	done := reached(s)
	text := fmt.Sprintf("%d/%d", done, s.Desired)
	if s.Failed > 0 {
		text += fmt.Sprintf(", %d failed", s.Failed)
	}
	text += fmt.Sprintf(", %d running", s.Running)
	if first := t.samples[0]; done > first.done && now.After(first.at) {
		rate := float64(done-first.done) / now.Sub(first.at).Seconds()
		// The cap keeps the conversion from overflowing.
		left := time.Duration(min(float64(s.Desired-min(done, s.Desired))/rate, 1e9) * float64(time.Second))
		left = max(left.Round(time.Second), time.Second)
		text += fmt.Sprintf(", %s, %s left", formatRate(rate), units.Duration(left))
	}
	return text
}

func formatRate(perSecond float64) string {
	switch {
	case perSecond >= 10:
		return fmt.Sprintf("%.0f/s", perSecond)
	case perSecond >= 1:
		return fmt.Sprintf("%.1f/s", perSecond)
	case perSecond*60 >= 1:
		return fmt.Sprintf("%.1f/min", perSecond*60)
	}
	return fmt.Sprintf("%.1f/h", perSecond*3600)
}
