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
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// A summary names so many failed slots of each job, and quotes the output of the first few.
	summarySlots   = 20
	summaryQuotes  = 5
	summaryLines   = 5
	summaryColumns = 400
	summaryTime    = 10 * time.Second
)

// conclude prints the summary, and returns the run's outcome. Cut is what ended it early, if anything.
func (r *Run) conclude(ctx context.Context, cut error) error {
	defer r.reportSkipped()
	if cut != nil && ctx.Err() != nil && r.Local != nil {
		r.reportFailedSoFar(ctx)
	}
	switch {
	case cut == nil:
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		r.adviseOnLeaving()
		return timedOut(r.unfinished(), standing)
	case ctx.Err() != nil:
		r.adviseOnLeaving()
		return exit.Interrupted
	default:
		return cut
	}

	ctx, cancel := context.WithTimeout(ctx, summaryTime)
	defer cancel()
	failed := r.work.reportGone(r.Screen.Err, r.deciding(r.first), r.now)
	deciding := byID(r.deciding(r.now))
	for _, status := range r.now {
		// What is loaded is as ready as it was asked to be, but it has no more run than what is stopped.
		never := status.Readiness == messages.Readiness_READINESS_NEVER || isLoaded(status)
		if never || deciding[status.Id] != nil && (!r.Quiet || r.old(status)) {
			r.summarise(ctx, status)
		}
		if deciding[status.Id] != nil && (never || r.work.overtaken(r.Screen.Err, status)) {
			failed = true
		}
	}
	if failed {
		return exit.Failed
	}
	return nil
}

func (r *Run) reportSkipped() {
	for _, status := range r.first {
		if output := r.outputs[status.Id]; output != nil && output.skipped.Load() {
			r.Screen.Err.Line(console.Yellow.Textf("some output of %s was skipped, so what was printed is incomplete", output.name))
		}
	}
}

// reportFailedSoFar is for a local run that is cut short, whose history may be about to go.
func (r *Run) reportFailedSoFar(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), summaryTime)
	defer cancel()
	statuses := r.now
	_ = query.Watch(ctx, r.Client, ids(r.first), func(now []*messages.ServiceStatus) bool { // failing that, the last seen will do
		statuses = now
		return true
	})
	for _, status := range statuses {
		if status.Failed > 0 {
			r.Screen.Err.Linef("%s: %d of %s failed so far", name(status), status.Failed, units.Count(status.Desired, "slot"))
			r.listFailed(ctx, status)
		}
	}
}

func (r *Run) summarise(ctx context.Context, status *messages.ServiceStatus) {
	to := r.Screen.Err
	view.NewService(status).ExplainBeforeSlots(to)
	r.listFailed(ctx, status)
	if isLoaded(status) {
		to.Linef("  it was not run: %s", r.howToStart(status))
	}
	if status.State == messages.ServiceState_SERVICE_STATE_SCHEDULED && status.StartedAt == nil {
		to.Linef("  it was not run: %s", r.howToRunNow(status))
	}
	retry := status.Failed > 0 && view.IsJob(status) && (r.Local == nil || r.Local.DataDir != "")
	if r.old(status) && retry {
		to.Linef("  it had already ended, and was not run again")
	} else if r.old(status) {
		to.Linef("  it had already ended, and was not run again: %s", r.howToRerun(status))
	}
	if retry {
		to.Linef("  %s", r.howToRetry(status))
	}
}

func (r *Run) listFailed(ctx context.Context, status *messages.ServiceStatus) {
	if r.work.replaced[status.Id] != "" {
		return // The slots under that name are another's by now.
	}
	to := r.Screen.Err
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
	if shown := uint64(len(tasks)); shown > 0 && status.Failed > shown {
		to.Linef("  and %d more: %s", status.Failed-shown, r.howToList(status))
	}
}

// lastLines returns what it can get: a summary without them is better than none.
func lastLines(ctx context.Context, client query.Client, task *messages.TaskInfo) []*messages.LogLine {
	var last []*messages.LogLine
	_ = query.NewLogReader(client, &messages.LogsRequest{
		Namespace: task.Namespace, Name: task.Service, Tasks: []uint64{task.Id}, Tail: new(uint32(summaryLines)),
	}).Read(ctx, func(lines []*messages.LogLine) error {
		last = append(last, filter(lines, func(line *messages.LogLine) bool { return !isNotice(line) && (!line.Partial || len(line.Text) > 0) })...)
		last = slices.Delete(last, 0, max(len(last)-summaryLines, 0))
		return nil
	})
	return last
}

func (r *Run) howToList(s *messages.ServiceStatus) string {
	if r.Local != nil && r.Local.DataDir == "" {
		return "a run with --data-dir keeps them all, and can retry them"
	}
	return fmt.Sprintf("`troupe tasks %s --failed` lists them%s", view.NameArgs(s.Namespace, s.Name), r.whileServed())
}

func (r *Run) howToRerun(s *messages.ServiceStatus) string {
	return fmt.Sprintf("`troupe rerun %s` does that%s", view.NameArgs(s.Namespace, s.Name), r.whileServed())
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

func (r *Run) whileServed() string {
	if r.Local == nil {
		return ""
	}
	return fmt.Sprintf(", while `troupe dev --data-dir %s` runs", view.ShellWord(r.Local.DataDir))
}

func (r *Run) adviseOnLeaving() {
	to := r.Screen.Err
	switch {
	case r.Local == nil:
		left := filter(r.now, func(s *messages.ServiceStatus) bool { return !ended(s) })
		if len(left) == 0 {
			return
		}
		to.Linef("detached, and the tasks carry on")
		for _, status := range left[:min(len(left), maxNamed)] {
			to.Linef("  follow: troupe logs -f %[1]s    stop: troupe stop %[1]s", view.NameArgs(status.Namespace, status.Name))
		}
	case r.Local.DataDir == "":
		to.Linef("stopped the tasks")
	default:
		to.Linef("stopped the tasks; run the same command again to resume")
	}
}
