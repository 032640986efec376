package agent

import (
	"context"
	"sync"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/router"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Archive answers requests for output in place of an agent that is not running. It reads the files that the agent's
// drivers have left, and changes none. It is safe for concurrent use.
type Archive struct {
	drivers *router.Router

	mu      sync.Mutex
	streams map[uint64]driver.LogReader
}

// NewArchive takes the directories of the drivers, by their names.
func NewArchive(dirs map[string]string) *Archive {
	drivers := map[string]driver.Driver{}
	for name, dir := range dirs {
		readers := tasklog.NewReaders(layout.Dir(dir))
		readers.Finish() // Nothing more will be written, so no reader waits.
		drivers[name] = storedOutput{readers: readers}
	}
	return &Archive{drivers: router.New(drivers), streams: map[uint64]driver.LogReader{}}
}

// ReadOutput returns exact output.
func (a *Archive) ReadOutput(
	ctx context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	return a.drivers.ReadOutput(ctx, request)
}

// ReadLogs opens a stream of lines, goes on with one, or closes it.
func (a *Archive) ReadLogs(ctx context.Context, request *plumbing.LogRequest) (*plumbing.LogReply, error) {
	reply := &plumbing.LogReply{Stream: request.Stream}
	if request.Control == plumbing.LogControl_LOG_CONTROL_FINISH {
		return reply, nil
	}
	reader := a.take(request.Stream)
	if request.Query != nil || request.Control == plumbing.LogControl_LOG_CONTROL_CLOSE {
		if reader != nil {
			reader.Close()
		}
		if request.Query == nil {
			return reply, nil
		}
		reader = a.drivers.Logs(request.Query)
	}
	if reader == nil {
		return nil, messages.Failf(notFound, "the log stream has ended")
	}
	batch, err := reader.Next(ctx)
	if err != nil || batch.Done {
		reader.Close()
	} else {
		a.keep(request.Stream, reader)
	}
	reply.Batch = batch
	return reply, err
}

// take removes a stream's reader, so that one request at a time has it. It returns nil if there is none.
func (a *Archive) take(stream uint64) driver.LogReader {
	a.mu.Lock()
	defer a.mu.Unlock()
	reader := a.streams[stream]
	delete(a.streams, stream)
	return reader
}

func (a *Archive) keep(stream uint64, reader driver.LogReader) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.streams[stream] = reader
}

// Close frees the streams that were not read to their end.
func (a *Archive) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, reader := range a.streams {
		reader.Close()
	}
	clear(a.streams)
	return nil
}

// storedOutput is a driver that can only be read. Nothing calls its other methods.
type storedOutput struct {
	driver.Driver
	driver.OutputKeeper
	readers *tasklog.Readers
}

func (s storedOutput) Logs(query *messages.LogQuery) driver.LogReader { return s.readers.Open(query) }

func (s storedOutput) ReadOutput(
	ctx context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	return s.readers.ReadOutput(ctx, request)
}
