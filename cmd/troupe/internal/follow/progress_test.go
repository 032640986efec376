package follow

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// play shows a job of 1,000 slots once a second, and returns what is printed off a terminal.
func play(seconds int, at func(second uint64, job *messages.ServiceStatus)) string {
	var out strings.Builder
	p := newProgress(console.New(io.Discard, &out))
	for second := range seconds {
		job := &messages.ServiceStatus{Id: 1, Name: "render", Mode: messages.Mode_MODE_JOB, Desired: 1000}
		at(uint64(second), job)
		p.update(time.Unix(int64(second), 0), []*messages.ServiceStatus{job})
	}
	return out.String()
}

func TestRateCountsOnlyWhatThisRunHasSeen(t *testing.T) {
	got := play(21, func(second uint64, job *messages.ServiceStatus) {
		job.Succeeded, job.Failed, job.Running, job.Live = 499+5*second, 1, 4, 4
		job.Waits = []*messages.Wait{{Stage: "placement", Reason: "no CPU is free"}}
	})
	want := "render: 550/1000, 1 failed, 4 running, 5.0/s, 1m30s left\n" +
		"render: 600/1000, 1 failed, 4 running, 5.0/s, 1m20s left\n"
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestOnlyReasonsThatPersistAreReported(t *testing.T) {
	got := play(60, func(second uint64, job *messages.ServiceStatus) {
		job.Waits = []*messages.Wait{
			{Stage: "concurrency", Reason: "routine"}, {Stage: "pools", Count: 2, Reason: "licences is exhausted"},
		}
		if second == 0 || second == 40 {
			job.Waits = append(job.Waits, &messages.Wait{Stage: "restart", Reason: "brief"})
		}
	})
	if want := "render: 2 slots waiting (pools): licences is exhausted\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestBarShrinksBeforeItsFigures(t *testing.T) {
	const figures = "500/1000, 12 failed, 16 running, 10/s, 50s left"
	p := newProgress(console.New(io.Discard, io.Discard))
	job := &messages.ServiceStatus{
		Id: 1, Name: "render", Mode: messages.Mode_MODE_JOB, Desired: 1000, Failed: 12, Running: 16, Live: 16,
	}
	jobs := []*messages.ServiceStatus{job}
	p.update(time.Unix(0, 0), jobs)
	job.Succeeded = 488
	for columns, want := range map[int]string{
		100: "render ██████████░░░░░░░░░░ " + figures,
		70:  "render ███████░░░░░░░ " + figures,
		56:  "render " + figures,
	} {
		var got strings.Builder
		for _, span := range p.bars(time.Unix(48, 8e8), jobs, columns)[0] {
			got.WriteString(span.Text)
		}
		if got.String() != want {
			t.Errorf("at %d columns got %q, want %q", columns, &got, want)
		}
	}
}
