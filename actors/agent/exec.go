package agent

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/execio"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// The sessions that are attached to tasks count apart from those that run commands.
	maxSessions, maxAttached = 64, 4096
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

var attachBackoff = backoff.Policy{First: 2 * time.Millisecond, Cap: 100 * time.Millisecond}

var sessionClosed = messages.Failf(notFound, "the session was closed")

// NewExecs returns the actor that runs commands in tasks, and attaches clients to the tasks' own streams. Clients pull
// output and push input by numbered chunks, so a slow end fills no queue, and a step that is repeated does nothing
// twice.
func NewExecs(d driver.Driver, link *actor.PID) kit.Actor {
	return &execs{driver: d, link: link, sessions: make(map[uint64]*session)}
}

type execs struct {
	driver   driver.Driver
	link     *actor.PID
	sessions map[uint64]*session
	// attached counts those of the sessions that are attached to tasks.
	attached int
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
	// inputEnded is set once the end of the input has been queued.
	inputEnded bool

	attached bool
	// inputRead is set once an attached task has read some input, and readNoted once the client has been told.
	inputRead, readNoted bool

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
		s.sizes <- execio.SizeOf(step.Resize)
	case *messages.StepExecRequest_Close:
		e.close(c, id)
	}
	e.answer(c, call.Call, &messages.StepExecResponse{}, nil)
}

func (e *execs) begin(c *kit.Context, call *plumbing.ExecCall) *messages.Failure {
	_, able := e.driver.(driver.Execer)
	attach := call.Step.GetAttach()
	switch {
	case call.Task == nil && attach == nil:
		return messages.Failf(notFound,
			"the command was ended, because its agent was restarted or was out of reach for too long")
	case slices.Contains(e.closed, call.Step.GetSession()):
		return sessionClosed
	case call.AgentMark != 0 && e.mark-call.AgentMark > maxClosed:
		return messages.Failf(notFound, "the task's agent no longer knows whether it has run the command, "+
			"as after a restart: look before you repeat it")
	case !able:
		return messages.Failf(conflict, "the node's driver cannot run commands in its tasks")
	case attach == nil && len(e.sessions)-e.attached >= maxSessions:
		return messages.Failf(conflict, "the node has %d sessions of exec open: end one", maxSessions)
	case attach != nil && e.attached >= maxAttached:
		return messages.Failf(conflict, "the node has %d runs attached to its tasks: end one", maxAttached)
	}
	s := &session{sizes: make(chan driver.Size, 1), input: make(chan []byte, maxUnwritten), attached: attach != nil}
	e.sessions[call.Step.GetSession()] = s
	if s.attached {
		e.attached++
		task := &messages.TaskRef{Service: attach.Service, Slot: attach.Slot, Id: attach.Task}
		call = &plumbing.ExecCall{Task: task, Terminal: attach.Terminal}
	}
	e.run(c, s, call, 0)
	return nil
}

// run has the driver run the session's command. A task to attach to may not have started yet, so that is tried again.
func (e *execs) run(c *kit.Context, s *session, call *plumbing.ExecCall, tries int) {
	execer := e.driver.(driver.Execer)
	input := &sessionInput{chunks: s.input, taken: func() { c.Post("input", func() { e.progress(c, s) }) }}
	input.noteRead = func() {
		c.Post("read", func() {
			s.inputRead = true
			e.progress(c, s)
		})
	}
	s.command = kit.Go(c, "exec", maxSessionTime, func(ctx context.Context) (int, error) {
		input.ctx = ctx
		exec := driver.Exec{
			Argv: call.Argv, Stdin: input, Stdout: e.output(ctx, c, s, false), Stderr: e.output(ctx, c, s, true),
		}
		if terminal := call.Terminal; terminal != nil {
			exec.Terminal = &driver.Terminal{Name: terminal.Name, Size: execio.SizeOf(terminal.Size), Resized: s.sizes}
		}
		return execer.Exec(ctx, call.Task, exec)
	}, func(code int, err error) {
		_, refused := errors.AsType[execio.Refusal](err)
		switch {
		case err == nil:
			s.exitCode = proto.Int32(int32(code))
		case s.attached && !refused && !input.begun.Load() && s.failure == nil:
			s.command = c.After(attachBackoff.Exact(tries), func() { e.run(c, s, call, tries+1) })
		default:
			s.failure = messages.Failf(conflict, "%v", err)
		}
		e.progress(c, s)
	})
}

func (e *execs) close(c *kit.Context, id uint64) {
	s := e.sessions[id]
	delete(e.sessions, id)
	e.markClosed(id)
	s.expiry.Cancel()
	if s.attached {
		e.attached--
	}
	// A task gets the rest of an input that has arrived whole, though its client has left.
	if !s.attached || !s.inputEnded {
		s.command.Cancel()
	}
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
	if ended || len(s.outputs) > 0 || s.inputRead && !s.readNoted {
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
			s.inputEnded = len(input.GetData()) == 0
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
	response := &messages.StepExecResponse{NextRead: s.first, NextWrite: s.nextWrite, InputRead: s.inputRead}
	if held == &s.reading {
		s.readNoted = s.inputRead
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
	// taken is called when there is room for another chunk.
	taken, noteRead func()
	// begun is set by the first Read.
	begun atomic.Bool
	rest  []byte
	ended bool
}

// NoteRead implements [execio.Input].
func (i *sessionInput) NoteRead() { i.noteRead() }

func (i *sessionInput) Read(buffer []byte) (int, error) {
	i.begun.Store(true)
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
