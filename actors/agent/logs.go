package agent

import (
	"context"
	"errors"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	maxLogStreams = 1024
	// logReadWait is how long a read waits for new lines.
	logReadWait = 5 * time.Second
	// outputTimeout bounds a read of exact output, with its wait.
	outputTimeout = 14 * time.Second
	// logIdleTimeout is how long a stream is kept without a read.
	logIdleTimeout = time.Minute
)

// NewLogs returns the actor that answers requests for logs and for exact output. Readers pull a batch at a time,
// so that a slow one fills no queue.
func NewLogs(source driver.Driver, link *actor.PID) kit.Actor {
	return &logsActor{source: source, link: link, streams: make(map[uint64]*logStream)}
}

type logsActor struct {
	source  driver.Driver
	link    *actor.PID
	streams map[uint64]*logStream
}

type logStream struct {
	id      uint64
	reader  driver.LogReader
	expiry  *kit.Pending
	reading *kit.Pending
}

func (*logsActor) Start(*kit.Context) {}

func (l *logsActor) Receive(c *kit.Context, message proto.Message) {
	switch request := message.(type) {
	case *plumbing.LogRequest:
		l.handleLogRequest(c, request)
	case *messages.ReadOutputRequest:
		l.readOutput(c, request)
	}
}

// readOutput answers the sender with a ReadOutputResponse or a Failure.
func (l *logsActor) readOutput(c *kit.Context, request *messages.ReadOutputRequest) {
	sender := c.Sender()
	keeper, able := l.source.(driver.OutputKeeper)
	if !able {
		c.Send(sender, messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT, "its driver keeps no exact output"))
		return
	}
	kit.Go(c, "output", outputTimeout, func(ctx context.Context) (*messages.ReadOutputResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, logReadWait)
		defer cancel()
		return keeper.ReadOutput(ctx, request)
	}, func(response *messages.ReadOutputResponse, err error) {
		if failure, ok := errors.AsType[*messages.Failure](err); ok {
			c.Send(sender, failure)
		} else if err != nil {
			c.Send(sender, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "cannot read output: %v", err))
		} else {
			c.Send(sender, response)
		}
	})
}

func (l *logsActor) handleLogRequest(c *kit.Context, request *plumbing.LogRequest) {
	s := l.streams[request.Stream]
	switch {
	case request.Control == plumbing.LogControl_LOG_CONTROL_FINISH && s != nil:
		s.reader.Finish()
	case request.Control == plumbing.LogControl_LOG_CONTROL_CLOSE && s != nil:
		l.close(s)
		if s.reading.Waiting() {
			s.reading.Cancel()
			l.reply(c, s.id, &messages.LogBatch{Done: true}, nil)
		}
	case request.Control != plumbing.LogControl_LOG_CONTROL_UNSPECIFIED:
	case request.Query != nil:
		l.open(c, request)
	case s == nil:
		l.reply(c, request.Stream, nil, messages.Failf(notFound, "the log stream has expired"))
	default:
		l.read(c, s)
	}
}

func (l *logsActor) Stop(*kit.Context) {
	for _, s := range l.streams {
		s.reader.Close()
	}
}

func (l *logsActor) open(c *kit.Context, request *plumbing.LogRequest) {
	if old := l.streams[request.Stream]; old != nil {
		old.reading.Cancel()
		l.close(old)
	}
	if len(l.streams) >= maxLogStreams {
		l.reply(c, request.Stream, nil, messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED,
			"the node has %d log streams open", maxLogStreams))
		return
	}
	s := &logStream{id: request.Stream, reader: l.source.Logs(request.Query)}
	l.streams[s.id] = s
	if !request.Query.Follow {
		l.read(c, s)
		return
	}
	// The reply comes at once, since the server cannot finish a stream until it knows that it is open.
	l.extendExpiry(c, s)
	l.reply(c, s.id, &messages.LogBatch{}, nil)
}

func (l *logsActor) extendExpiry(c *kit.Context, s *logStream) {
	s.expiry.Cancel()
	s.expiry = c.After(logIdleTimeout, func() { l.close(s) })
}

func (l *logsActor) read(c *kit.Context, s *logStream) {
	l.extendExpiry(c, s)
	if s.reading.Waiting() {
		return
	}
	reader := s.reader
	s.reading = kit.Go(c, "logs", driverTimeout, func(ctx context.Context) (*messages.LogBatch, error) {
		ctx, cancel := context.WithTimeout(ctx, logReadWait)
		defer cancel()
		return reader.Next(ctx)
	}, func(batch *messages.LogBatch, err error) {
		var failure *messages.Failure
		if err != nil {
			failure = messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "cannot read the logs: %v", err)
		}
		if err != nil || batch.GetDone() {
			l.close(s)
		}
		l.reply(c, s.id, batch, failure)
	})
}

func (l *logsActor) close(s *logStream) {
	s.expiry.Cancel()
	s.reader.Close()
	delete(l.streams, s.id)
}

func (l *logsActor) reply(c *kit.Context, stream uint64, batch *messages.LogBatch, failure *messages.Failure) {
	c.Send(l.link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_LogReply{
		LogReply: &plumbing.LogReply{Stream: stream, Batch: batch, Failure: failure},
	}})
}
