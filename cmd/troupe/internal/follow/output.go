package follow

import (
	"context"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

// maxSilence is how long the end of a run waits for output that does not come.
const maxSilence = 15 * time.Second

// output streams the lines of a service to the console. It also serves the jobs that a jobOutput cannot.
type output struct {
	name    string
	out     *Destination
	printer *view.LogPrinter
	// After stopFollowing, what is left is read just once. After cancel, nothing more is read.
	stopFollowing, cancel context.CancelFunc
	// prints counts the starts and ends of printing, so it is odd while a slow pipe holds lines up.
	prints atomic.Uint64
	// skipped is set once there has been a notice that output is missing.
	skipped atomic.Bool
	// latest is the time of the latest line that was printed.
	latest int64
	done   chan struct{}
}

func startOutput(client query.Client, out *Destination, request *messages.LogsRequest, prefix, alone bool) *output {
	o := &output{
		name: view.Name(request.Namespace, request.Name), out: out, done: make(chan struct{}),
		printer: &view.LogPrinter{Stdout: out.Out, Stderr: out.Err, Notices: out.Err, Alone: alone},
	}
	if prefix {
		o.printer.Service = o.name
	}
	var reading, following context.Context
	reading, o.cancel = context.WithCancel(context.Background())
	following, o.stopFollowing = context.WithCancel(reading)
	go o.stream(reading, following, query.NewLogReader(client, request))
	return o
}

func (o *output) stream(reading, following context.Context, reader *query.LogReader) {
	defer close(o.done)
	err := reader.Read(following, true, o.print)
	if err != nil && following.Err() != nil && reading.Err() == nil {
		err = reader.Read(reading, false, o.printRemainder)
	}
	printErr := o.out.inTurn(o.printer.Flush)
	// A broken console and a service that is gone are for the run to report.
	if printErr == nil && err != nil && reading.Err() == nil && connect.CodeOf(err) != connect.CodeNotFound {
		o.skipped.Store(true)
		o.out.Err.Linef("some output of %s is missing: %s", o.name, exit.Message(err))
	}
}

func (o *output) print(lines []*messages.LogLine) error {
	o.prints.Add(1)
	defer o.prints.Add(1)
	for _, line := range lines {
		o.latest = max(o.latest, line.At)
		if logstream.ReportsLoss(line) {
			o.skipped.Store(true)
		}
	}
	return o.out.inTurn(func() error { return o.printer.Print(lines) })
}

// printRemainder is print for the second reading. That starts at the beginning again, and so may be told
// that output is gone which the first reading has printed. Those notices are dropped.
func (o *output) printRemainder(lines []*messages.LogLine) error {
	return o.print(filter(lines, func(l *messages.LogLine) bool { return !logstream.IsNotice(l) || l.At > o.latest }))
}

// wait returns when the last line has been printed, or ctx ends.
func (o *output) wait(ctx context.Context) {
	defer o.cancel()
	for {
		before := o.prints.Load()
		select {
		case <-o.done:
			return
		case <-ctx.Done():
			return
		case <-time.After(maxSilence):
			if before%2 == 0 && before == o.prints.Load() {
				o.skipped.Store(true)
				o.out.Err.Linef("the last output of %s did not arrive", o.name)
				return
			}
		}
	}
}
