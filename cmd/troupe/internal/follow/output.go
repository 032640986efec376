package follow

import (
	"bytes"
	"context"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/tasklog"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
)

// maxSilence is how long the end of a run waits for output that does not come.
const maxSilence = 15 * time.Second

// output streams the output of one service to the console.
type output struct {
	name    string
	screen  *console.Console
	printer *tasklog.Printer
	// catchUp stops following, to read what is left just once. Abandon stops that too.
	catchUp, abandon context.CancelFunc
	// prints is odd while lines are being printed, which takes as long as their reader likes.
	prints atomic.Uint64
	// skipped is set once there has been a notice that output is missing.
	skipped atomic.Bool
	// latest is the time of the latest line that was printed.
	latest int64
	done   chan struct{}
}

func startOutput(client query.Client, screen *console.Console, request *messages.LogsRequest, prefix, alone bool) *output {
	o := &output{
		name: view.Name(request.Namespace, request.Name), screen: screen, done: make(chan struct{}),
		printer: &tasklog.Printer{Stdout: screen.Out, Stderr: screen.Err, Notices: screen.Err, Alone: alone},
	}
	if prefix {
		o.printer.Service = o.name
	}
	var reading, following context.Context
	reading, o.abandon = context.WithCancel(context.Background())
	following, o.catchUp = context.WithCancel(reading)
	go o.stream(reading, following, query.NewLogReader(client, request))
	return o
}

func (o *output) stream(reading, following context.Context, reader *query.LogReader) {
	defer close(o.done)
	err := reader.Follow(following, o.print)
	if err != nil && following.Err() != nil && reading.Err() == nil {
		err = reader.Read(reading, o.printRest)
	}
	// The run reports a broken console, and a service that is gone.
	if o.printer.Flush() == nil && err != nil && reading.Err() == nil && connect.CodeOf(err) != connect.CodeNotFound {
		o.screen.Err.Linef("some output of %s is missing: %s", o.name, exit.Message(err))
	}
}

func (o *output) print(lines []*messages.LogLine) error {
	o.prints.Add(1)
	defer o.prints.Add(1)
	for _, line := range lines {
		o.latest = max(o.latest, line.At)
		// Only a node that cannot be read for now has lost nothing.
		if isNotice(line) && !bytes.Contains(line.Text, []byte("still trying")) {
			o.skipped.Store(true)
		}
	}
	return o.printer.Print(lines)
}

// printRest is print for a second reading, to which output that was printed long ago looks lost.
func (o *output) printRest(lines []*messages.LogLine) error {
	return o.print(filter(lines, func(line *messages.LogLine) bool { return !isNotice(line) || line.At > o.latest }))
}

func isNotice(line *messages.LogLine) bool {
	return line.Stream == messages.LogStream_LOG_STREAM_NOTICE
}

// wait returns when the last line has been printed, or ctx ends.
func (o *output) wait(ctx context.Context) {
	defer o.abandon()
	for {
		before := o.prints.Load()
		select {
		case <-o.done:
			return
		case <-ctx.Done():
			return
		case <-time.After(maxSilence):
			if before%2 == 0 && before == o.prints.Load() {
				o.screen.Err.Linef("the last output of %s did not arrive", o.name)
				return
			}
		}
	}
}
