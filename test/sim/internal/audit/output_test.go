package audit

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// finishedJob returns an audit in which each of a job's two slots has succeeded, and what they wrote.
func finishedJob() (*Audit, []Piece) {
	a := New(Config{Now: func() time.Duration { return time.Second }})
	job := &service{
		record:   &plumbing.Service{Id: 1, Name: "j"},
		spec:     &messages.ServiceSpec{Mode: messages.Mode_MODE_JOB, Count: new(uint32(2))},
		progress: &plumbing.ProgressPage{Succeeded: []uint64{0b11}},
	}
	var pieces []Piece
	for slot := range uint64(2) {
		text := Text{Stdout: fmt.Sprintf("<%d, a>\n<%[1]d, b>\n", slot), Stderr: fmt.Sprintf("<%d, c>\n", slot)}
		record := &messages.Task{Service: 1, Id: slot + 1, Slot: slot, State: succeeded}
		a.tasks[record.Id] = &task{record: record, service: job, wrote: text}
		pieces = append(pieces, Piece{Slot: slot, Text: text})
	}
	return a, pieces
}

func TestOutputThatIsNotWholeIsAViolation(t *testing.T) {
	intact := func(p []Piece) []Piece { return p }
	dropSlot := func(p []Piece) []Piece { return p[:1] }
	repeatSlot := func(p []Piece) []Piece { return append(p, p[1]) }
	swapSlots := func(p []Piece) []Piece { return []Piece{p[1], p[0]} }
	dropLine := func(p []Piece) []Piece {
		p[1].Stdout = "<1, a>\n"
		return p
	}
	dropStderr := func(p []Piece) []Piece {
		p[0].Stderr = ""
		return p
	}
	for name, test := range map[string]struct {
		reading Reading
		spoil   func([]Piece) []Piece
		want    string
	}{
		"whole tasks":            {Reading{}, swapSlots, ""},
		"whole and in order":     {Reading{InOrder: true}, intact, ""},
		"whole lines":            {Reading{ByLine: true}, swapSlots, ""},
		"a task left out":        {Reading{}, dropSlot, "a command succeeded with []"},
		"a task cut short":       {Reading{}, dropLine, "twice or in part"},
		"a task twice":           {Reading{}, repeatSlot, "twice or in part"},
		"no standard error":      {Reading{}, dropStderr, "a command succeeded with"},
		"tasks out of order":     {Reading{InOrder: true}, swapSlots, "out of order"},
		"a line left out":        {Reading{ByLine: true}, dropLine, `without "stdout: <1, b>"`},
		"lines that come double": {Reading{ByLine: true}, repeatSlot, "printed 2 times"},
	} {
		t.Run(name, func(t *testing.T) {
			a, pieces := finishedJob()
			test.reading.Job, test.reading.LastTask, test.reading.Pieces = 1, a.LastTask(), test.spoil(pieces)
			a.Delivered(test.reading)
			found := a.Violation
			if (found == nil) != (test.want == "") || found != nil && !strings.Contains(found.Text, test.want) {
				t.Errorf("got %v, want %q", found, test.want)
			}
		})
	}
}

func TestOnlyASlotThatWasRerunMayComeOutOfOrder(t *testing.T) {
	for _, rerun := range []bool{false, true} {
		a, pieces := finishedJob()
		earlier := &messages.Task{Service: 1, State: failed}
		a.tasks[earlier.Id] = &task{record: earlier, service: a.tasks[1].service, hadResult: rerun}
		a.Delivered(Reading{Job: 1, InOrder: true, LastTask: a.LastTask(), Pieces: []Piece{pieces[1], pieces[0]}})
		if (a.Violation == nil) != rerun {
			t.Errorf("with a rerun %t, the violation is %v", rerun, a.Violation)
		}
	}
}
