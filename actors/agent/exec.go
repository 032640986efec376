package agent

import (
	"context"
	"io"
	"math"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	maxSessions = 64
	// maxClosed is how many closed sessions are remembered, so that a late copy of a start runs nothing again.
	maxClosed = 4096
	// A command waits while this much of its output has not been taken, and a client while this many
	// chunks of its input have not.
	maxUnread, maxUnwritten = 256 << 10, 4
	// chunkCost is counted for each chunk of output, so that small ones are bounded too.
	chunkCost = 64
	// A session is closed if no step comes for sessionIdleTime, and in any case after maxSessionTime.
	sessionIdleTime, maxSessionTime = 30 * time.Second, 7 * 24 * time.Hour
	// stepWait is how long a step is held before it is answered with no progress.
	stepWait = 5 * time.Second

	notFound = messages.FailureCode_FAILURE_CODE_NOT_FOUND
	conflict = messages.FailureCode_FAILURE_CODE_CONFLICT
)

var sessionClosed = messages.Failf(notFound, "the session was closed")

// NewExecs returns the actor that runs commands in tasks. Clients pull output and push input by
// numbered chunks, so a slow end fills no queue, and a step that is repeated does nothing twice.
func NewExecs(d driver.Driver, link *actor.PID) kit.Actor {
	return &execs{driver: d, link: link, sessions: make(map[uint64]*session)}
}

type execs struct {
	driver   driver.Driver
	link     *actor.PID
	sessions map[uint64]*session
	closed   []uint64
	// mark is a counter that begins at random, and rises with each session that is closed. A client gets it before its
	// start, so the difference says how many have closed since. It is huge if the agent has restarted meanwhile.
	mark uint64
}

type session struct {
	command, expiry *kit.Pending
	sizes           chan driver.Size

	// outputs holds the chunks that the client has yet to take, from the one numbered first on. While there are too
	// many, each writer waits for its channel in stalled to be closed.
	outputs []*messages.ExecOutput
	first   uint64
	unread  int
	stalled []chan struct{}

	input     chan []byte
	nextWrite uint64

	// One of these is set once the command has ended.
	exitCode *int32
	failure  *messages.Failure

	reading, writing *heldStep
}

// heldStep waits for output, or for room for its input.
type heldStep struct {
	*plumbing.ExecCall
	timer *kit.Pending
}

func (e *execs) Start(c *kit.Context) { e.mark = c.Random() }

func (e *execs) Receive(c *kit.Context, message proto.Message) {
	call, ok := message.(*plumbing.ExecCall)
	if !ok {
		return
	}
	if call.Probe {
		e.answer(c, call.Call, &messages.StepExecResponse{AgentMark: e.mark}, nil)
		return
	}
	id := call.Step.GetSession()
	if e.sessions[id] == nil {
		if failure := e.begin(c, call); failure != nil {
			e.markClosed(id)
			e.answer(c, call.Call, nil, failure)
			return
		}
	}
	s := e.sessions[id]
	s.expiry.Cancel()
	s.expiry = c.After(sessionIdleTime, func() { e.close(c, id) })
	switch step := call.Step.GetStep().(type) {
	case *messages.StepExecRequest_Read:
		s.dropBefore(step.Read)
		e.hold(c, s, &s.reading, call)
		return
	case *messages.StepExecRequest_Write:
		e.hold(c, s, &s.writing, call)
		return
	case *messages.StepExecRequest_Resize:
		select {
		case <-s.sizes:
		default:
		}
		s.sizes <- sizeOf(step.Resize)
	case *messages.StepExecRequest_Close:
		e.close(c, id)
	}
	e.answer(c, call.Call, &messages.StepExecResponse{}, nil)
}

func sizeOf(size *messages.TerminalSize) driver.Size {
	columns, rows := min(size.GetColumns(), math.MaxUint16), min(size.GetRows(), math.MaxUint16)
	return driver.Size{Columns: uint16(columns), Rows: uint16(rows)}
}

func (e *execs) begin(c *kit.Context, call *plumbing.ExecCall) *messages.Failure {
	execer, able := e.driver.(driver.Execer)
	switch {
	case call.Task == nil:
		return messages.Failf(notFound,
			"the command was ended, because its agent was restarted or was out of reach for too long")
	case slices.Contains(e.closed, call.Step.GetSession()):
		return sessionClosed
	case call.AgentMark != 0 && e.mark-call.AgentMark > maxClosed:
		return messages.Failf(notFound, "the task's agent no longer knows whether it has run the command, "+
			"as after a restart: look before you repeat it")
	case !able:
		return messages.Failf(conflict, "the node's driver cannot run commands in its tasks")
	case len(e.sessions) >= maxSessions:
		return messages.Failf(conflict, "the node has %d sessions of exec open: end one", maxSessions)
	}
	s := &session{sizes: make(chan driver.Size, 1), input: make(chan []byte, maxUnwritten)}
	e.sessions[call.Step.GetSession()] = s
	s.command = kit.Go(c, "exec", maxSessionTime, func(ctx context.Context) (int, error) {
		taken := func() { c.Post("input", func() { e.progress(c, s) }) }
		exec := driver.Exec{
			Argv: call.Argv, Stdin: &sessionInput{ctx: ctx, chunks: s.input, taken: taken},
			Stdout: e.output(ctx, c, s, false), Stderr: e.output(ctx, c, s, true),
		}
		if terminal := call.Terminal; terminal != nil {
			exec.Terminal = &driver.Terminal{Name: terminal.Name, Size: sizeOf(terminal.Size), Resized: s.sizes}
		}
		return execer.Exec(ctx, call.Task, exec)
	}, func(code int, err error) {
		if err != nil {
			s.failure = messages.Failf(conflict, "%v", err)
		} else {
			s.exitCode = proto.Int32(int32(code))
		}
		e.progress(c, s)
	})
	return nil
}

func (e *execs) close(c *kit.Context, id uint64) {
	s := e.sessions[id]
	delete(e.sessions, id)
	e.markClosed(id)
	s.expiry.Cancel()
	s.command.Cancel()
	s.outputs, s.exitCode = nil, nil
	s.failure = sessionClosed
	e.progress(c, s)
}

// markClosed keeps a session that has ended, or was refused, from being begun.
func (e *execs) markClosed(id uint64) {
	if !slices.Contains(e.closed, id) {
		e.closed = append(e.closed[max(0, len(e.closed)+1-maxClosed):], id)
		e.mark++
	}
}

// hold keeps a step until it can make progress. It replaces any step of the same kind, whose client has given up.
func (e *execs) hold(c *kit.Context, s *session, held **heldStep, call *plumbing.ExecCall) {
	e.release(c, s, held)
	*held = &heldStep{call, c.After(stepWait, func() { e.release(c, s, held) })}
	e.progress(c, s)
}

// progress answers the steps that need wait no longer.
func (e *execs) progress(c *kit.Context, s *session) {
	ended := s.exitCode != nil || s.failure != nil
	if ended || len(s.outputs) > 0 {
		e.release(c, s, &s.reading)
	}
	if s.writing == nil {
		return
	}
	input := s.writing.Step.GetWrite()
	if input.GetChunk() == s.nextWrite && !ended {
		select {
		case s.input <- input.GetData():
			s.nextWrite++
		default:
		}
	}
	// Input for a command that has ended is left to wait, so that its client does not send the rest.
	if input.GetChunk() < s.nextWrite {
		e.release(c, s, &s.writing)
	}
}

func (e *execs) release(c *kit.Context, s *session, held **heldStep) {
	step := *held
	if step == nil {
		return
	}
	*held = nil
	step.timer.Cancel()
	response := &messages.StepExecResponse{NextRead: s.first, NextWrite: s.nextWrite}
	if held == &s.reading {
		if len(s.outputs) == 0 && s.failure != nil {
			e.answer(c, step.Call, nil, s.failure)
			return
		}
		response.Outputs, response.ExitCode = slices.Clone(s.outputs), s.exitCode
		response.NextRead += uint64(len(s.outputs))
	}
	e.answer(c, step.Call, response, nil)
}

func (e *execs) answer(c *kit.Context, call uint64, response *messages.StepExecResponse, failure *messages.Failure) {
	answer := &plumbing.ExecAnswer{Call: call, Response: response, Failure: failure}
	c.Send(e.link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Exec{Exec: answer}})
}

func (s *session) dropBefore(chunk uint64) {
	for ; s.first < chunk && len(s.outputs) > 0; s.first++ {
		s.unread -= len(s.outputs[0].Data) + chunkCost
		s.outputs[0], s.outputs = nil, s.outputs[1:]
	}
	s.unstall()
}

func (s *session) unstall() {
	if s.unread < maxUnread {
		for _, writer := range s.stalled {
			close(writer)
		}
		s.stalled = nil
	}
}

// output is for the driver, which calls it from outside the actor.
func (e *execs) output(ctx context.Context, c *kit.Context, s *session, stderr bool) io.Writer {
	return writerFunc(func(data []byte) (int, error) {
		for part := range slices.Chunk(data, maxUnread) {
			output, room := &messages.ExecOutput{Data: slices.Clone(part), Stderr: stderr}, make(chan struct{})
			c.Post("output", func() {
				s.outputs = append(s.outputs, output)
				s.stalled = append(s.stalled, room)
				s.unread += len(output.Data) + chunkCost
				s.unstall()
				e.progress(c, s)
			})
			select {
			case <-room:
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		}
		return len(data), nil
	})
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(data []byte) (int, error) { return w(data) }

// sessionInput is read by the driver, outside the actor. An empty chunk is its end.
type sessionInput struct {
	ctx    context.Context
	chunks <-chan []byte
	taken  func()
	rest   []byte
	ended  bool
}

func (i *sessionInput) Read(buffer []byte) (int, error) {
	if len(i.rest) == 0 && !i.ended {
		select {
		case i.rest = <-i.chunks:
			i.ended = len(i.rest) == 0
			i.taken()
		case <-i.ctx.Done():
			return 0, i.ctx.Err()
		}
	}
	if i.ended {
		return 0, io.EOF
	}
	n := copy(buffer, i.rest)
	i.rest = i.rest[n:]
	return n, nil
}
