package follow

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/delivery"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
)

// ErrTooOld is the error of JobLogs if a server keeps no results. Nothing has been printed then.
var ErrTooOld = errors.New("a server of this cluster is too old to keep the output of tasks apart")

// JobLogs prints a job's output outside of a run.
type JobLogs struct {
	Client  query.Client
	Console *console.Console
	Format  Format
	// Slots selects slots. Without any, all are printed.
	Slots []uint64
	// Follow goes on until the job ends. Otherwise it prints the finished slots in their order, and then what the live
	// tasks have written so far.
	Follow bool
	// Local is set if the cluster is the data directory of a local run.
	Local *Local
}

// Print returns an error that names whatever is gone.
func (l JobLogs) Print(ctx context.Context, job *messages.ServiceStatus) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	alone := view.OneSlot(job) || len(l.Slots) == 1
	order := l.Format.order(alone, l.Console.Out.Terminal())
	printer, position := newPrinter(NewDestination(l.Console), l.Format, order, "", nil, job)
	defer printer.close(false)
	d := delivery.New(newReader(ctx, l.Client, l.Console, job), delivery.Options{
		Iteration: job.Iteration, Order: order, Items: l.Format.Tag, Only: l.Slots, Alone: alone,
		Phase: func() delivery.Phase { return delivery.Following },
	}, position, printer)
	deliver := d.Dump
	if l.Follow {
		deliver = d.Run
	}
	outcome, err := deliver()
	if query.TooOld(err) {
		return ErrTooOld
	}
	if outcome.Unfinished {
		l.Console.Err.Warn(fmt.Sprintf("the output of %s is partial, since not every slot has finished: `%s` has "+
			"the lines of tasks that were stopped", name(job), hints{job, l.Local}.logs("--line-buffer")))
	}
	if err == nil && len(outcome.Gaps) > 0 {
		return l.errorOf(job, outcome.Gaps...)
	}
	return err
}

// Missing is the error for some slots, in order, whose lines have fallen short of their results.
func (l JobLogs) Missing(job *messages.ServiceStatus, slots []uint64) error {
	return l.errorOf(job, delivery.Gap{Slots: slots, Why: errors.New("it is damaged or has been deleted on its node")})
}

func (l JobLogs) errorOf(job *messages.ServiceStatus, gaps ...delivery.Gap) error {
	return exit.Failed.Errorf("%s", strings.Join(hints{job, l.Local}.describe(gaps), "\n"))
}
