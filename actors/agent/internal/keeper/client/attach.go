package client

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/execio"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

// Attaches tells the agent whether a client can give a task its input or its terminal.
func (c *Client) Attaches() bool {
	welcome := c.lastWelcome()
	if welcome == nil {
		return !c.foundOutdated
	}
	return !lacksRevision2(welcome)
}

// attach is Exec without a command. The keeper's serveAttached describes what is said.
func (c *Client) attach(ctx context.Context, task *messages.TaskRef, exec driver.Exec) error {
	conn, err := c.dialExec(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	relay, err := execio.NewRelay(driver.Exec{Stdout: exec.Stdout})
	if err != nil {
		return err
	}
	defer relay.Finish()
	err = conn.SendStdio(relay.Child)
	relay.Child.Close()
	if err == nil {
		err = conn.Send(&wire.Exec{Task: task, Terminal: exec.Terminal != nil})
	}
	if err != nil {
		return err
	}
	switch answer, err := awaitExit(conn, time.Time{}); {
	case err != nil:
		return err
	case answer.Unavailable:
		return errors.New(answer.Problem)
	case answer.Problem != "":
		return execio.Refusal(answer.Problem)
	}

	done := make(chan struct{})
	defer close(done)
	go sendSteps(conn, exec, done)
	for response := (&messages.StepExecResponse{}); response.ExitCode == nil; {
		if err := conn.Receive(response); err != nil {
			return execio.Refusal("lost the node's keeper: " + err.Error())
		}
		if input, ok := exec.Stdin.(execio.Input); ok && response.InputRead {
			input.NoteRead()
		}
	}
	return nil
}

// sendSteps passes on the input and the sizes of the terminal. It ends the input only if that is whole.
func sendSteps(conn *wire.Conn, exec driver.Exec, done <-chan struct{}) {
	var sending sync.Mutex
	send := func(step *messages.StepExecRequest) bool {
		sending.Lock()
		defer sending.Unlock()
		return conn.Send(step) == nil
	}
	write := func(data []byte) bool {
		input := &messages.ExecInput{Data: data}
		return send(&messages.StepExecRequest{Step: &messages.StepExecRequest_Write{Write: input}})
	}
	if exec.Terminal != nil {
		execio.FollowSize(exec.Terminal, done, func(size driver.Size) {
			resize := &messages.TerminalSize{Columns: uint32(size.Columns), Rows: uint32(size.Rows)}
			send(&messages.StepExecRequest{Step: &messages.StepExecRequest_Resize{Resize: resize}})
		})
	}
	for buffer := make([]byte, 64<<10); ; {
		n, err := exec.Stdin.Read(buffer)
		if n > 0 && !write(buffer[:n]) {
			return
		}
		if errors.Is(err, io.EOF) {
			write(nil)
		}
		if err != nil {
			return
		}
	}
}
