package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// A summary names summarySlots failed slots of each job. For the first summaryQuotes of them it quotes
	// summaryLines of output, cut to summaryColumns.
	summarySlots   = 20
	summaryQuotes  = 5
	summaryLines   = 5
	summaryColumns = 400
	summaryTime    = 10 * time.Second
)

// report prints the summary, and returns the run's outcome. If the run ended early, watchErr says why.
func (r *Run) report(ctx context.Context, watchErr error) error {
	if watchErr != nil {
		defer r.reportOutput(false)
	}
	if watchErr != nil && ctx.Err() != nil && r.Local != nil {
		r.reportFailedSoFar(ctx)
	}
	switch {
	case watchErr == nil:
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		r.printExitHint()
		return timeoutError(r.unfinished(), describeProgress)
	case ctx.Err() != nil:
		r.printExitHint()
		return exit.Interrupted
	default:
		return watchErr
	}

	ctx, cancel := context.WithTimeout(ctx, summaryTime)
	defer cancel()
	failed := r.expected.reportGone(r.Console.Err, r.awaited(r.initial), r.latest)
	awaited := byID(r.awaited(r.latest))
	for _, status := range r.latest {
		// What is loaded counts as ready, but it has not run, any more than what is stopped.
		never := neverReady(status) || isLoaded(status)
		if never || awaited[status.Id] != nil && (!r.Quiet || r.endedEarlier(status)) {
			r.summarise(ctx, status)
		}
		if awaited[status.Id] != nil && (never || r.expected.reportSuperseded(r.Console.Err, status)) {
			failed = true
		}
	}
	if whole := r.reportOutput(true); failed || !whole {
		return exit.Failed
	}
	return nil
}

// reportOutput says what has not been printed, and reports whether all that the run stands for has.
func (r *Run) reportOutput(ended bool) (whole bool) {
	whole = true
	latest := byID(r.latest)
	for _, status := range r.initial {
		if output := r.outputs[status.Id]; output != nil && output.skipped.Load() {
			const format = "some output of %s was skipped, so what was printed is incomplete"
			r.Console.Err.Line(console.Yellow.Textf(format, output.name))
			// A service's output is rotated, and nobody waits for all of it.
			whole = whole && !view.IsJob(status)
		}
		// A job that is gone has been reported as that.
		if job := r.jobs[status.Id]; job != nil && latest[status.Id] != nil {
			whole = job.report(latest[status.Id], ended) && whole
		}
	}
	return whole
}

// reportFailedSoFar is for a local run that is cut short, since its history may be about to be deleted.
func (r *Run) reportFailedSoFar(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), summaryTime)
	defer cancel()
	statuses := r.latest
	// If this fails, the statuses that were last seen will do.
	_ = query.Watch(ctx, r.Client, ids(r.initial), func(now []*messages.ServiceStatus) bool {
		statuses = now
		return true
	})
	for _, status := range statuses {
		if failed := status.Failed - status.Blocked; failed > 0 {
			slots := units.Count(status.Desired, "slot")
			r.Console.Err.Linef("%s: %d of %s failed so far", name(status), failed, slots)
			r.listFailed(ctx, status)
		}
	}
}

func (r *Run) summarise(ctx context.Context, status *messages.ServiceStatus) {
	to := r.Console.Err
	view.NewService(status).ExplainBeforeSlots(to)
	r.listFailed(ctx, status)
	if isLoaded(status) {
		to.Linef("  it was not run: %s", r.howToStart(status))
	}
	if status.State == messages.ServiceState_SERVICE_STATE_SCHEDULED && status.StartedAt == nil {
		to.Linef("  it was not run: %s", r.howToRunNow(status))
	}
	retry := status.Failed > 0 && view.IsJob(status) && (r.Local == nil || r.Local.DataDir != "")
	if r.endedEarlier(status) && retry {
		to.Linef("  it had already ended, and was not run again")
	} else if r.endedEarlier(status) {
		to.Linef("  it had already ended, and was not run again: %s", r.howToRerun(status))
	}
	if retry {
		to.Linef("  %s", r.howToRetry(status))
	}
	r.jobs[status.Id].reportUse()
}

func (r *Run) listFailed(ctx context.Context, status *messages.ServiceStatus) {
	if r.expected.replaced[status.Id] != "" {
		return // The slots under that name belong to another job by now.
	}
	to := r.Console.Err
	tasks, err := query.FailedSlots(ctx, r.Client, status, summarySlots)
	if err != nil {
		to.Linef("  its failed slots could not be listed: %s", exit.Message(err))
	}
	for i, task := range tasks {
		to.Line(console.Plain.Text("  "), console.Red.Text(view.NewTask(task).EndSummary()))
		if i >= summaryQuotes {
			continue
		}
		for _, line := range lastLines(ctx, r.Client, task) {
			text := strings.ReplaceAll(strings.TrimSuffix(string(line.Text), "\r"), "\t", "    ")
			to.Line(console.Faint.Text("    | "), console.Plain.Text(console.Clip(text, summaryColumns)))
		}
	}
	if failed, shown := status.Failed-status.Blocked, uint64(len(tasks)); shown > 0 && failed > shown {
		to.Linef("  and %d more: %s", failed-shown, r.howToList(status))
	}
}

// lastLines returns the end of a task's output. It ignores errors, since a summary is of use without it.
func lastLines(ctx context.Context, client query.Client, task *messages.TaskInfo) []*messages.LogLine {
	var last []*messages.LogLine
	_ = query.NewLogReader(client, &messages.LogsRequest{
		Namespace: task.Namespace, Name: task.Service, Tasks: []uint64{task.Id}, Tail: new(uint32(summaryLines)),
	}).Read(ctx, false, func(lines []*messages.LogLine) error {
		last = append(last, filter(lines, func(line *messages.LogLine) bool {
			return !logstream.IsNotice(line) && (!line.Partial || len(line.Text) > 0)
		})...)
		last = slices.Delete(last, 0, max(len(last)-summaryLines, 0))
		return nil
	})
	return last
}

func (r *Run) howToList(s *messages.ServiceStatus) string {
	if r.Local != nil && r.Local.DataDir == "" {
		return "a run with --data-dir keeps them all, and can retry them"
	}
	return fmt.Sprintf("`troupe tasks %s --failed` lists them%s", view.NameArgs(s.Namespace, s.Name), r.whileDevRuns())
}

func (r *Run) howToRerun(s *messages.ServiceStatus) string {
	return fmt.Sprintf("`troupe rerun %s` does that%s", view.NameArgs(s.Namespace, s.Name), r.whileDevRuns())
}

func (r *Run) howToRunNow(s *messages.ServiceStatus) string {
	if r.Local != nil {
		return "a local run waits for no schedule, so take `schedule` out of its file, or use `troupe dev`"
	}
	return r.howToRerun(s)
}

func (r *Run) howToStart(s *messages.ServiceStatus) string {
	if r.Local != nil {
		return "take `state: loaded` out of its file"
	}
	return fmt.Sprintf("`troupe start %s` does that", view.NameArgs(s.Namespace, s.Name))
}

func (r *Run) howToRetry(s *messages.ServiceStatus) string {
	if r.Local != nil {
		return "to retry what failed, run the same command with --rerun-failed"
	}
	return fmt.Sprintf("to retry what failed: troupe rerun %s --failed", view.NameArgs(s.Namespace, s.Name))
}

func (r *Run) whileDevRuns() string {
	if r.Local == nil {
		return ""
	}
	return fmt.Sprintf(", while `troupe dev --data-dir %s` runs", units.ShellWord(r.Local.DataDir))
}

func (r *Run) printExitHint() {
	to := r.Console.Err
	switch {
	case r.Local == nil:
		left := filter(r.latest, active)
		if len(left) == 0 {
			return
		}
		to.Linef("detached, and the tasks carry on")
		for _, status := range left[:min(len(left), maxNamed)] {
			to.Linef("  follow: troupe logs -f %[1]s    stop: troupe stop %[1]s",
				view.NameArgs(status.Namespace, status.Name))
		}
	case r.Local.DataDir == "":
		to.Linef("stopped the tasks")
	default:
		to.Linef("stopped the tasks; run the same command again to resume")
	}
}
