package audit

import (
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// Text is the two streams of a task's output, or of a part of it.
type Text struct{ Stdout, Stderr string }

// Add appends to one of the streams.
func (t *Text) Add(stream messages.LogStream, text string) {
	if stream == messages.LogStream_LOG_STREAM_STDERR {
		t.Stderr += text
	} else {
		t.Stdout += text
	}
}

// Piece is output of one slot that a reader printed with nothing in between.
type Piece struct {
	Slot uint64
	Text
}

// Reading is all that a user's commands have printed of one iteration of a job, each going on from the one before.
type Reading struct {
	Job       uint64
	Iteration uint32
	// ByLine says that the lines of all attempts were to be mixed. Otherwise each piece is a slot's last attempt.
	ByLine bool
	// InOrder says that the pieces were to be in the order of their slots.
	InOrder bool
	// Spoilt says that an earlier command has failed, and may have left a part of a task's output.
	Spoilt bool
	Pieces []Piece
	// LastTask is what the method of that name returned when the last command last asked for results.
	LastTask uint64
}

// Wrote is called for each write of a task.
func (a *Audit) Wrote(id uint64, stream messages.LogStream, text string) {
	if t := a.tasks[id]; t != nil {
		t.wrote.Add(stream, text)
	}
}

// LastTask returns the highest ID that a task has had.
func (a *Audit) LastTask() (last uint64) {
	for id := range a.tasks {
		last = max(last, id)
	}
	return last
}

// Delivered is called when a command has seen every slot finish, and reports that nothing is missing.
func (a *Audit) Delivered(r Reading) {
	slots := map[uint64][]*task{}
	for _, id := range slices.Sorted(maps.Keys(a.tasks)) {
		if t := a.tasks[id]; t.record.Service == r.Job && t.record.Iteration == r.Iteration {
			slots[t.record.Slot] = append(slots[t.record.Slot], t)
		}
	}
	printed := map[uint64][]Text{}
	for _, piece := range r.Pieces {
		printed[piece.Slot] = append(printed[piece.Slot], piece.Text)
	}
	ranOnce, inTurn := true, slices.Clone(r.Pieces)
	for _, slot := range slices.Sorted(maps.Keys(slots)) {
		tasks := slots[slot]
		last := lastAttempt(tasks)
		// The command answers neither for a slot that the job has lost, nor for a task that came after it.
		if last != nil && (last.record.Id > r.LastTask || !a.hasSlot(last.service, slot)) {
			last = nil
		}
		if last != nil {
			a.Seen["slots delivered"]++
		}
		if r.ByLine {
			a.checkLines(tasks, last, printed[slot])
		} else {
			a.checkPieces(tasks, last, printed[slot], r.Spoilt)
		}
		ranOnce = ranOnce && last != nil && len(printed[slot]) <= 1
		// A slot that was rerun may have had its turn, even if it printed nothing then.
		if slices.ContainsFunc(tasks, func(t *task) bool { return t.hadResult && t != last }) {
			inTurn = slices.DeleteFunc(inTurn, func(piece Piece) bool { return piece.Slot == slot })
		}
	}
	bySlot := func(x, y Piece) int { return int(x.Slot) - int(y.Slot) }
	if r.InOrder && ranOnce && !slices.IsSortedFunc(inTurn, bySlot) {
		a.Fail(Output, "the slots of job %d were printed out of order: %+v", r.Job, r.Pieces)
	}
}

func (a *Audit) hasSlot(s *service, slot uint64) bool { return slices.Contains(a.slotsOf(s), slot) }

// lastAttempt returns the task that a slot stands by, or nil if it has not finished or another's end finished it.
func lastAttempt(tasks []*task) *task {
	last := tasks[len(tasks)-1]
	if !last.current() {
		return nil
	}
	hasSucceeded, hasFailed := last.service.marks(last.record.Slot)
	for _, t := range slices.Backward(tasks) {
		if hasSucceeded && t.record.State == succeeded || hasFailed && t == last && t.record.State == failed {
			return t
		}
	}
	return nil
}

// checkLines checks that no line was printed more often than it was written, and that those of the last attempt were.
func (a *Audit) checkLines(tasks []*task, last *task, printed []Text) {
	var written []Text
	for _, t := range tasks {
		written = append(written, t.wrote)
	}
	had, got := countLines(written...), countLines(printed...)
	for _, line := range slices.Sorted(maps.Keys(got)) {
		// An attempt that was killed may end within a line.
		whole := strings.Contains(line, "<") && strings.HasSuffix(line, ">")
		if whole && got[line] > had[line] {
			a.Fail(Output, "%q of %s was printed %d times, and written %d", line, tasks[0], got[line], had[line])
		}
	}
	if last == nil {
		return
	}
	for _, line := range slices.Sorted(maps.Keys(countLines(last.wrote))) {
		if got[line] == 0 {
			a.Fail(Output, "a command succeeded without %q of %s", line, last)
		}
	}
}

func countLines(texts ...Text) map[string]int {
	counts := map[string]int{}
	for _, text := range texts {
		for line := range strings.Lines(text.Stdout) {
			counts["stdout: "+strings.TrimSuffix(line, "\n")]++
		}
		for line := range strings.Lines(text.Stderr) {
			counts["stderr: "+strings.TrimSuffix(line, "\n")]++
		}
	}
	return counts
}

// checkPieces checks that each piece is all the standard output of another task that ended by itself, and that the last
// attempt is among them with its standard error.
func (a *Audit) checkPieces(tasks []*task, last *task, printed []Text, spoilt bool) {
	unprinted := slices.DeleteFunc(slices.Clone(tasks), func(t *task) bool { return !t.ended() })
	for _, text := range printed {
		at := slices.IndexFunc(unprinted, func(t *task) bool { return t.wrote.Stdout == text.Stdout })
		if at >= 0 {
			unprinted = slices.Delete(unprinted, at, at+1)
		} else if text.Stdout != "" && !spoilt {
			a.Fail(Output, "%q was printed for the slot of %s, twice or in part", text.Stdout, tasks[0])
		}
	}
	if last == nil || last.wrote == (Text{}) {
		return
	}
	if !slices.ContainsFunc(printed, func(text Text) bool {
		return text.Stdout == last.wrote.Stdout && strings.HasSuffix(text.Stderr, last.wrote.Stderr)
	}) {
		a.Fail(Output, "a command succeeded with %q for %s, which wrote %q", printed, last, last.wrote)
	}
}

// damage is a node that has lost some of a job's output.
type damage struct {
	job  uint64
	node string
}

// OutputDamaged is called when a node loses some of a job's output.
func (a *Audit) OutputDamaged(job uint64, name string) {
	a.damages = append(a.damages, damage{job, name})
}

// Missed is called when a command on a healthy cluster reports that it could not get output from a node.
func (a *Audit) Missed(job uint64, name string, why error) {
	there := slices.ContainsFunc(a.nodes, func(n *node) bool { return n.name == name && !n.gone && !n.record.Removed })
	// A job's keep may run out while it is being read.
	s := a.service(job)
	expired := s != nil && s.record.Expired
	if there && !expired && !slices.Contains(a.damages, damage{job, name}) {
		a.Fail(Output, "the output of job %d is missing from %s, which is well: %v", job, name, why)
	}
}
