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
)

const (
	// A bar shrinks to leave room for its figures, and goes if that makes it less than minBar.
	barColumns  = 20
	minBar      = 4
	nameColumns = 24
	maxBars     = 6
	// frameTime paces the bars, and plainTime the lines that stand in for them off a terminal.
	frameTime = 100 * time.Millisecond
	plainTime = 10 * time.Second
	// A reason is told once it has lasted, and its service has been still, for stallTime. A new
	// wording of it waits for retellTime, in which at most maxTold are told in all.
	stallTime  = 2 * time.Second
	retellTime = 30 * time.Second
	maxTold    = 10
	// The rate is taken over the last rateSamples seconds in which a slot finished.
	rateSamples = 30
)

// progress shows how services are getting on.
type progress struct {
	screen   *console.Console
	trackers map[uint64]*tracker
	shown    time.Time
	// told counts the reasons since firstTold.
	told      int
	firstTold time.Time
}

// tracker remembers the past of one service.
type tracker struct {
	samples []sample
	// moved is when more slots last finished or ran than ever before.
	moved   time.Time
	highest uint64
	// waiting is since when slots have waited at each stage, and told what was last said of it.
	waiting map[string]time.Time
	told    map[string]telling
	plain   string
	// step is what was last said of an update, and stepped is when.
	step    string
	stepped time.Time
}

type sample struct {
	at   time.Time
	done uint64
}

type telling struct {
	at     time.Time
	reason string
}

func newProgress(screen *console.Console) *progress {
	return &progress{screen: screen, trackers: map[uint64]*tracker{}}
}

func (p *progress) update(now time.Time, statuses []*messages.ServiceStatus) {
	for _, status := range statuses {
		t := p.trackers[status.Id]
		if t == nil {
			t = &tracker{moved: now, told: map[string]telling{}}
			p.trackers[status.Id] = t
		}
		t.observe(now, status)
		// Off a terminal an update is told slot by slot, since it is often over before the next plain line.
		if step := updating(status); status.Rollout.Active() && !p.screen.Live() && step != t.step && now.Sub(t.stepped) >= time.Second {
			t.step, t.stepped = step, now
			p.screen.Err.Linef("%s: %s", name(status), step)
		}
		for _, wait := range t.news(now, status) {
			p.tell(now, status, wait)
		}
	}

	switch unfinished := filter(statuses, undecided); {
	case p.screen.Live() && now.Sub(p.shown) >= frameTime:
		p.shown = now
		p.screen.SetStatus(p.bars(now, unfinished, p.screen.Err.Columns())...)
	case p.shown.IsZero():
		p.shown = now
	case !p.screen.Live() && now.Sub(p.shown) >= plainTime:
		p.shown = now
		p.printPlain(now, unfinished)
	}
}

// tell prints a reason, unless so many services wait that their reasons would drown all else.
func (p *progress) tell(now time.Time, status *messages.ServiceStatus, wait *messages.Wait) {
	if now.Sub(p.firstTold) >= retellTime {
		p.firstTold, p.told = now, 0
	}
	p.told++
	switch {
	case p.told <= maxTold:
		p.screen.Err.Line(console.Yellow.Textf("%s: %s", name(status), view.NewWait(wait)))
	case p.told == maxTold+1:
		p.screen.Err.Line(console.Yellow.Text("others are waiting too"))
	}
}

func (p *progress) bars(now time.Time, statuses []*messages.ServiceStatus, columns int) [][]console.Span {
	if len(statuses) > maxBars {
		// Those at work get the room.
		slices.SortStableFunc(statuses, func(a, b *messages.ServiceStatus) int { return int(min(b.Running, 1)) - int(min(a.Running, 1)) })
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
		if counts := fmt.Sprint(reached(status), status.Running); counts != t.plain && !status.Rollout.Active() && reached(status)+status.Running > 0 {
			t.plain = counts
			p.screen.Err.Linef("%s: %s", name(status), t.figures(now, status))
		}
	}
}

// reached counts the slots that are where they should be: placed, finished or running.
func reached(s *messages.ServiceStatus) uint64 {
	if isLoaded(s) {
		return s.Loaded
	}
	if view.IsJob(s) {
		return s.Succeeded + s.Failed
	}
	if s.Rollout.Active() {
		return s.Updated
	}
	return s.Running
}

func (t *tracker) observe(now time.Time, s *messages.ServiceStatus) {
	done := s.Succeeded + s.Failed
	if sum := done + s.Running + s.Loaded; sum > t.highest {
		t.highest, t.moved = sum, now
	}
	if len(t.samples) == 0 || done < t.samples[len(t.samples)-1].done || done == t.samples[0].done && s.Live == 0 {
		// The clock starts with the first task, and again with a rerun.
		t.samples = append(t.samples[:0], sample{now, done})
	} else if last := t.samples[len(t.samples)-1]; done > last.done && now.Sub(last.at) >= time.Second {
		t.samples = append(t.samples[max(len(t.samples)-rateSamples, 0):], sample{now, done})
	}
}

// news returns the reasons for waiting that the user should now be told.
func (t *tracker) news(now time.Time, s *messages.ServiceStatus) []*messages.Wait {
	before := t.waiting
	t.waiting = map[string]time.Time{}
	return filter(s.Waits, func(wait *messages.Wait) bool {
		t.waiting[wait.Stage] = cmp.Or(before[wait.Stage], now)
		last, told := t.told[wait.Stage]
		switch {
		case wait.Stage == "concurrency" || wait.Stage == "starting" || wait.Stage == "update" || !undecided(s):
		case now.Sub(t.moved) < stallTime || now.Sub(t.waiting[wait.Stage]) < stallTime:
		case told && (last.reason == wait.Reason || now.Sub(last.at) < retellTime):
		default:
			t.told[wait.Stage] = telling{now, wait.Reason}
			return true
		}
		return false
	})
}

// figures is what follows a bar, such as "120/400, 8 running, 31/s, 9s left".
func (t *tracker) figures(now time.Time, s *messages.ServiceStatus) string {
	if isLoaded(s) {
		return fmt.Sprintf("%d/%d placed", s.Loaded, s.Desired)
	}
	if s.Rollout.Active() {
		return updating(s)
	}
	if !view.IsJob(s) {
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
		text += fmt.Sprintf(", %s, %s left", perTime(rate), units.Duration(max(left.Round(time.Second), time.Second)))
	}
	return text
}

func perTime(perSecond float64) string {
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
