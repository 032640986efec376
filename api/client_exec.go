package api

import (
	"context"
	"io"
	"math/rand/v2"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

const (
	// execKeepAlive is how often a session is kept alive while its output is not being read.
	execKeepAlive    = 8 * time.Second
	execCloseTimeout = 2 * time.Second
)

// ExecStreams are the standard streams of a command in a task. Stdin and Resized may be nil.
type ExecStreams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Resized delivers each later size of the terminal.
	Resized <-chan *messages.TerminalSize
	// InputRead, if set, is called once an attached task has begun to read its input.
	InputRead func()
}

// Exec runs a command in a running task, and returns its exit code. It carries on through a change of
// leader. If it returns an error the command is killed. A read of Stdin may outlast the call.
func (c *Client) Exec(ctx context.Context, request *messages.StartExecRequest, streams ExecStreams) (int, error) {
	request = proto.CloneOf(request)
	request.Session = rand.Uint64() | 1
	started, err := c.StartExec(ctx, request)
	if err != nil {
		return 0, err
	}
	session := execSession{client: c, node: started.Node, id: request.Session, inputBytes: validate.MaxExecInput}
	return session.run(ctx, streams, request.Terminal != nil)
}

// Attach gives its input, or its terminal, to a task whose template has an attachment. It waits for the task to start,
// and carries on through an outage, for as long as ctx lasts. With a terminal it returns when the task has ended, and
// otherwise when that has been given all its input or has ended. A read of Stdin may outlast the call.
func (c *Client) Attach(ctx context.Context, node uint64, task *messages.AttachedTask, streams ExecStreams) error {
	session := execSession{
		client: c, node: node, id: rand.Uint64() | 1, inputBytes: gateway.MaxStepInput, persistent: true,
	}
	_, err := session.step(ctx, &messages.StepExecRequest{Step: &messages.StepExecRequest_Attach{Attach: task}})
	if err == nil {
		_, err = session.run(ctx, streams, task.Terminal != nil)
	}
	return err
}

// run copies the streams of a session that has begun, and closes it.
func (s execSession) run(ctx context.Context, streams ExecStreams, terminal bool) (int, error) {
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), execCloseTimeout)
		defer cancel()
		// If this is lost, the node ends the session once it has been idle.
		_, _ = s.step(ctx, &messages.StepExecRequest{Step: &messages.StepExecRequest_Close{Close: true}})
	}()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go s.keepAlive(ctx, streams.Resized)
	go func() {
		if err := s.copyInput(ctx, streams.Stdin, terminal); err != nil {
			fail(err)
		}
	}()
	code, err := s.copyOutput(ctx, streams)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return code, err
}

type execSession struct {
	client   *Client
	node, id uint64
	// inputBytes is the most that one step carries.
	inputBytes int
	// persistent has a step tried again for as long as its context lasts.
	persistent bool
}

func (s execSession) step(ctx context.Context, request *messages.StepExecRequest) (*messages.StepExecResponse, error) {
	request.Node, request.Session = s.node, s.id
	for {
		response, err := s.client.StepExec(ctx, request)
		if !s.persistent || connect.CodeOf(err) != connect.CodeUnavailable || !retry.Sleep(ctx, maxRetryPause) {
			return response, err
		}
	}
}

func (s execSession) copyOutput(ctx context.Context, streams ExecStreams) (int, error) {
	for next := uint64(0); ; {
		response, err := s.step(ctx, &messages.StepExecRequest{Step: &messages.StepExecRequest_Read{Read: next}})
		if err != nil {
			return 0, err
		}
		if response.InputRead && streams.InputRead != nil {
			streams.InputRead()
			streams.InputRead = nil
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

// copyInput returns the error of a read too, so that the command does not mistake part of its input for all of it.
func (s execSession) copyInput(ctx context.Context, from io.Reader, terminal bool) error {
	chunk := uint64(0)
	send := func(data []byte) error {
		for {
			write := &messages.StepExecRequest_Write{Write: &messages.ExecInput{Chunk: chunk, Data: data}}
			response, err := s.step(ctx, &messages.StepExecRequest{Step: write})
			if err != nil || response.NextWrite > chunk {
				chunk++
				return err
			}
		}
	}
	for buffer := make([]byte, s.inputBytes); from != nil; {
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
		// The input of a terminal cannot be closed, so it is ended with Ctrl-D.
		return send([]byte{4})
	}
	return send(nil)
}

// keepAlive sends each new size of the terminal, and an empty step when there is none. It ignores errors, since
// copyOutput meets the same ones.
func (s execSession) keepAlive(ctx context.Context, resized <-chan *messages.TerminalSize) {
	for {
		request := &messages.StepExecRequest{}
		select {
		case size, more := <-resized:
			if !more {
				resized = nil
				continue
			}
			request.Step = &messages.StepExecRequest_Resize{Resize: size}
		case <-time.After(execKeepAlive):
		case <-ctx.Done():
			return
		}
		_, _ = s.step(ctx, request)
	}
}
