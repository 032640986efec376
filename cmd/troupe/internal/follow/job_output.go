package follow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/internal/delivery"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// abandonTime is how long a run that is cut short waits for a write that is under way.
const abandonTime = 300 * time.Millisecond

// jobOutput prints all the output of one job of a run.
type jobOutput struct {
	of       *Run
	status   *messages.ServiceStatus
	printer  *printer
	position *delivery.Position
	delivery *delivery.Delivery
	order    delivery.Order

	phase atomic.Int32
	// sawEnd is set once the delivery has stopped waiting for the job.
	sawEnd atomic.Bool
	// finishing is closed when the run has ended, and done once the fields below are final.
	finishing, done chan struct{}
	outcome         delivery.Outcome
	err             error
	// fallback prints the job's lines instead, if the cluster is too old to keep results.
	fallback *output
}

func (r *Run) newJobOutput(ctx context.Context, status *messages.ServiceStatus, created bool) *jobOutput {
	j := &jobOutput{
		of: r, status: r.expected.initial[status.Id], order: r.Format.order(r.alone(), r.Output.Out.Terminal()),
		finishing: make(chan struct{}), done: make(chan struct{}),
	}
	var prefix string
	if !r.alone() && !r.Format.bare() {
		prefix = name(status)
	}
	j.printer, j.position = newPrinter(r.Output, r.Format, j.order, prefix, r.Positions, j.status)
	j.delivery = delivery.New(newReader(ctx, r.outputClient(), r.Console, status), delivery.Options{
		Iteration: j.status.Iteration, Order: j.order, Items: r.Format.Tag, Fresh: created, Alone: r.alone(),
		List: r.lists[status.Id], Release: r.releasesOutput(), Resumable: r.Positions != nil,
		Phase: func() delivery.Phase { return delivery.Phase(j.phase.Load()) },
	}, j.position, j.printer)
	return j
}

// localClient is a client whose reads of output go straight to the node of a local run.
type localClient struct {
	query.Client
	local *Local
}

func (c localClient) ReadOutput(
	ctx context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	return c.local.ReadOutput(ctx, request)
}

func (r *Run) outputClient() query.Client {
	if r.Local == nil {
		return r.Client
	}
	return localClient{r.Client, r.Local}
}

// releasesOutput reports whether the run is the only reader of its jobs' output, which can then go once it is read.
func (r *Run) releasesOutput() bool {
	return r.Local != nil && r.Local.DataDir == "" && len(r.Beside) == 0
}

// discardOutput reads a job's output and drops it, so that it does not fill the disk of a quiet run.
func (r *Run) discardOutput(ctx context.Context, job *messages.ServiceStatus) {
	nowhere := console.New(io.Discard, io.Discard)
	printer, position := newPrinter(NewDestination(nowhere), Format{}, delivery.ByLine, "", nil, job)
	// If this fails, the output only stays until the run ends.
	_, _ = delivery.New(newReader(ctx, r.outputClient(), nowhere, job), delivery.Options{
		Iteration: job.Iteration, Fresh: true, Release: true,
		Phase: func() delivery.Phase { return delivery.Following },
	}, position, printer).Run()
}

func newReader(
	ctx context.Context, client query.Client, out *console.Console, job *messages.ServiceStatus,
) *delivery.Reader {
	return delivery.NewReader(
		delivery.Dial(ctx, client), delivery.Job{ID: job.Id, Namespace: job.Namespace, Name: job.Name},
		func(notice string) { out.Err.Line(console.Yellow.Textf("%s: %s", name(job), notice)) })
}

func (j *jobOutput) run() {
	defer close(j.done)
	j.outcome, j.err = j.delivery.Run()
	j.sawEnd.Store(true)
	select {
	case j.of.jobEnded <- struct{}{}:
	default:
	}
	if j.err == nil && (j.outcome.Failed || j.outcome.Unfinished) && !j.isInterrupted() {
		// Someone may yet run its slots again, and the run would then answer for those.
		j.printer.leave()
		<-j.finishing
		j.outcome, j.err = j.delivery.Run()
	}
	j.printer.close(j.isInterrupted() || j.err != nil && errors.Is(j.err, context.Canceled))
	if query.TooOld(j.err) {
		j.fallBack()
	}
}

func (j *jobOutput) isInterrupted() bool {
	return delivery.Phase(j.phase.Load()) == delivery.Interrupted
}

// fallBack prints the job's lines as a service's, where that is a fair reading of the format.
func (j *jobOutput) fallBack() {
	format := j.of.Format
	if format.KeepOrder || format.Tag {
		j.err = fmt.Errorf("%w: upgrade it, or leave out --keep-order and --tag", ErrTooOld)
		j.of.Console.Err.Warn(j.err.Error())
		return
	}
	if j.order != delivery.ByLine && !j.of.alone() {
		j.of.Console.Err.Warn(ErrTooOld.Error() + ", so their lines are mixed")
	}
	j.err, j.fallback = nil, j.of.startLogs(j.status)
}

// awaitsEnd reports whether the output will signal the end of its job. It may be nil.
func (j *jobOutput) awaitsEnd() bool { return j != nil && !j.sawEnd.Load() }

// finish tells the output to print what there is, and end.
func (j *jobOutput) finish(interrupted bool) {
	phase := delivery.Ending
	if interrupted {
		phase = delivery.Interrupted
	}
	if j.phase.CompareAndSwap(int32(delivery.Following), int32(phase)) {
		close(j.finishing)
	}
}

// wait returns when the last byte has been printed, or ctx ends. It returns the output that took its place, if any.
func (j *jobOutput) wait(ctx context.Context) *output {
	select {
	case <-j.done:
		return j.fallback
	case <-ctx.Done():
		return nil
	}
}

// abandon is for an output whose context has ended. It gives a write that is under way a moment to be recorded.
func (j *jobOutput) abandon() {
	j.finish(true)
	ctx, cancel := context.WithTimeout(context.Background(), abandonTime)
	defer cancel()
	if fallback := j.wait(ctx); fallback != nil {
		fallback.cancel()
	}
}

func (j *jobOutput) isDone() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// reportUse totals what the job's tasks used. The output may be nil.
func (j *jobOutput) reportUse() {
	if j == nil || !j.isDone() || j.outcome.CPU == 0 {
		return
	}
	text := "  used " + units.Duration(j.outcome.CPU) + " of CPU time"
	if j.outcome.PeakMemory > 0 {
		text += ", and at most " + units.Bytes(j.outcome.PeakMemory) + " of memory in a task"
	}
	j.of.Console.Err.Line(console.Faint.Text(text))
}

// report says what was not printed, and reports whether the output is whole. If the run has not ended by itself,
// nobody expects it to be.
func (j *jobOutput) report(status *messages.ServiceStatus, ended bool) (whole bool) {
	if !j.isDone() {
		return false
	}
	to, hints := j.of.Console.Err, hints{job: status, local: j.of.Local}
	expired := connect.CodeOf(j.err) == connect.CodeNotFound && j.of.endedEarlier(status)
	switch {
	case expired && j.position.Whole >= status.Succeeded+status.Failed:
		to.Linef("the output of %s was printed by an earlier run, and has expired", name(status))
		return true
	case j.outcome.LeftOut > 0:
		to.Linef("%s: left out what an earlier run printed of %s; `%s` prints it all",
			name(status), units.Count(j.outcome.LeftOut, "slot"), hints.logs("--no-prefix"))
	}
	if j.outcome.OutOfOrder {
		to.Warn(name(status) + ": some output came after that of later slots or items, which had been printed already")
	}
	if j.outcome.ListDiffers {
		to.Linef("%s: the list's order has changed; `%s` keeps the order in which items were first listed",
			name(status), hints.logs("-k"))
	}
	if j.outcome.Retried > 0 && hints.kept() {
		to.Linef("%s: printed only the last attempt of %s; `%s` has the others",
			name(status), units.Count(j.outcome.Retried, "slot"), hints.logs(""))
	}
	for _, problem := range hints.describe(j.outcome.Gaps) {
		to.Line(console.Red.Text(problem))
	}
	// A failed write is reported by the command.
	if j.err != nil && ended && j.of.Console.Out.Failure() == nil {
		to.Line(console.Red.Textf("the output of %s is incomplete: %s", name(status), exit.Message(j.err)))
	}
	reopened := j.outcome.Unfinished && status.State == messages.ServiceState_SERVICE_STATE_SUCCEEDED
	if reopened && ended {
		to.Line(console.Red.Textf("%s was given more to do before all its output was printed", name(status)))
	}
	return j.err == nil && len(j.outcome.Gaps) == 0 && !reopened
}
