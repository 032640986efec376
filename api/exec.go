package api

import (
	"context"
	"io"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// execPulse keeps a session alive while its output is not being taken.
const execPulse = 8 * time.Second

func (s service) StartExec(ctx context.Context, request *messages.StartExecRequest) (*messages.StartExecResponse, error) {
	request.Credential = callerOf(ctx).TokenID()
	return forward[*messages.StartExecResponse](ctx, s.gateway, request)
}

func (s service) StepExec(ctx context.Context, request *messages.StepExecRequest) (*messages.StepExecResponse, error) {
	return forward[*messages.StepExecResponse](ctx, s.gateway, request)
}

// ExecStreams are those of a command in a task. Stdin and Resized may be nil.
type ExecStreams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Resized delivers each later size of the terminal.
	Resized <-chan *messages.TerminalSize
}

// Exec runs a command in a running task, and returns its exit code. It carries on through a change of
// leader. If it returns an error the command is killed. A read of Stdin may outlast the call.
func (c *Client) Exec(ctx context.Context, request *messages.StartExecRequest, streams ExecStreams) (int, error) {
	request = proto.CloneOf(request)
	request.Session = rand.Uint64() | 1
	started, err := call(ctx, c, stub.StartExec, identified(request))
	if err != nil {
		return 0, err
	}
	session := execSession{c, started.Node, request.Session}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), controlTimeout)
		defer cancel()
		// If this is lost, the node ends the session once it has been idle.
		_, _ = session.step(ctx, &messages.StepExecRequest{Step: &messages.StepExecRequest_Close{Close: true}})
	}()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go session.attend(ctx, streams.Resized)
	go func() {
		if err := session.feed(ctx, streams.Stdin, request.Terminal != nil); err != nil {
			fail(err)
		}
	}()
	code, err := session.drain(ctx, streams)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return code, err
}

type execSession struct {
	client   *Client
	node, id uint64
}

func (s execSession) step(ctx context.Context, request *messages.StepExecRequest) (*messages.StepExecResponse, error) {
	request.Node, request.Session = s.node, s.id
	return call(ctx, s.client, stub.StepExec, request)
}

func (s execSession) drain(ctx context.Context, streams ExecStreams) (int, error) {
	for next := uint64(0); ; {
		response, err := s.step(ctx, &messages.StepExecRequest{Step: &messages.StepExecRequest_Read{Read: next}})
		if err != nil {
			return 0, err
		}
		for _, output := range response.Outputs {
			to := streams.Stdout
			if output.Stderr {
				to = streams.Stderr
			}
			if _, err := to.Write(output.Data); err != nil {
				return 0, err
			}
		}
		next = response.NextRead
		if response.ExitCode != nil {
			return int(*response.ExitCode), nil
		}
	}
}

// feed returns the error of a read too, so that the command does not take part of its input for all.
func (s execSession) feed(ctx context.Context, from io.Reader, terminal bool) error {
	chunk := uint64(0)
	send := func(data []byte) error {
		for {
			response, err := s.step(ctx, &messages.StepExecRequest{Step: &messages.StepExecRequest_Write{Write: &messages.ExecInput{Chunk: chunk, Data: data}}})
			if err != nil || response.NextWrite > chunk {
				chunk++
				return err
			}
		}
	}
	for buffer := make([]byte, validate.MaxExecInput); from != nil; {
		n, err := from.Read(buffer)
		if n > 0 {
			if err := send(buffer[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			break
		} else if err != nil {
			return err
		}
	}
	if terminal {
		// A terminal has no end but Ctrl-D.
		return send([]byte{4})
	}
	return send(nil)
}

// attend leaves it to drain to find that the session has failed.
func (s execSession) attend(ctx context.Context, resized <-chan *messages.TerminalSize) {
	for {
		request := &messages.StepExecRequest{}
		select {
		case size, more := <-resized:
			if !more {
				resized = nil
				continue
			}
			request.Step = &messages.StepExecRequest_Resize{Resize: size}
		case <-time.After(execPulse):
		case <-ctx.Done():
			return
		}
		_, _ = s.step(ctx, request)
	}
}
