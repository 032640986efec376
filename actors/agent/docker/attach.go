package docker

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/execio"
	"github.com/troupe/troupe/messages"
)

// hangUpGrace is how long a container whose terminal has been closed gets to end.
const hangUpGrace = 2 * time.Second

// Attaches tells the agent that a client can give a container its input or its terminal.
func (*Driver) Attaches() bool { return true }

func setAttachment(c *engine.Container, attachment *messages.Attachment) {
	if attachment == nil {
		return
	}
	c.OpenStdin, c.StdinOnce, c.AttachStdin = true, true, true
	if terminal := attachment.Terminal; terminal != nil {
		c.Tty = true
		c.Env = append(c.Env, execio.Env(driver.Exec{Terminal: &driver.Terminal{Name: terminal.Name}})...)
		size := execio.SizeOf(terminal.Size)
		c.HostConfig.ConsoleSize = []uint16{size.Rows, size.Columns}
	}
}

// attach connects to the streams of a container that is about to start, if a client is to have them. The function that
// it returns offers them to that client, once the container runs.
func (t *task) attach(ctx context.Context, id string, launch *driver.Launch) (offer func(), _ error) {
	attachment := launch.Spec.Template.GetAttachment()
	if attachment == nil {
		return func() {}, nil
	}
	conn, err := t.engine.Attach(ctx, id, attachment.Terminal != nil)
	if err != nil {
		return nil, err
	}
	streams := execio.Streams{Close: func() { conn.Close() }, IsRetry: launch.Attempt > 1}
	stop := driver.Stop{Signal: "KILL", State: messages.TaskState_TASK_STATE_FAILED}
	streams.Fail = func(reason string) {
		stop := stop
		stop.Reason = reason
		t.requestStop(stop)
	}
	// Until it is offered, nothing else would close it.
	keep := context.AfterFunc(t.ctx, streams.Close)
	if attachment.Terminal == nil {
		t.update(func() { t.record.IfAdopted = "its agent was restarted before its input had all come" })
		streams.Input = &containerInput{conn: conn, begin: func() {
			t.updateAndSave(func() { t.record.ReadInput = true })
		}}
		streams.EndInput = func() {
			if conn.CloseWrite() == nil {
				t.updateAndSave(func() { t.record.IfAdopted = "" })
			}
		}
	} else {
		t.update(func() { t.record.IfAdopted = execio.TerminalGone })
		stop.Signal, stop.Grace = "HUP", hangUpGrace
		streams.Input, streams.Output = conn, conn.Output()
		streams.Resize = func(size driver.Size) {
			_ = t.engine.Resize(t.ctx, id, size.Columns, size.Rows) // It fails if the container has ended.
		}
	}
	return func() {
		keep()
		t.attached.Add(t.key.ID, streams)
		if size := execio.SizeOf(attachment.Terminal.GetSize()); size.Columns > 0 {
			// An older engine ignores the size that the container was made with.
			streams.Resize(size)
		}
	}, nil
}

// containerInput calls begin before its first write.
type containerInput struct {
	conn  *engine.Attachment
	begin func()
	begun sync.Once
}

func (i *containerInput) Write(data []byte) (int, error) {
	i.begun.Do(i.begin)
	return i.conn.Write(data)
}

// withInputNoted adds to the result of a container that has ended whether it was given any input. The caller holds
// taskMu.
func (t *task) withInputNoted(end *result, known *messages.TaskResult) *messages.TaskResult {
	if !end.State.Ended() || !t.record.ReadInput {
		return known
	}
	noted := &messages.TaskResult{ReadInput: true}
	proto.Merge(noted, known)
	return noted
}

// failIfDetached gives up an adopted container that an earlier agent was giving input, or its terminal. The engine
// took that agent's end for the end of the input, so the request to stop dates from before any exit.
func (t *task) failIfDetached() {
	t.update(func() {
		if reason := t.record.IfAdopted; reason != "" && t.record.Stop == nil {
			stop := driver.Stop{Signal: "KILL", State: messages.TaskState_TASK_STATE_LOST, Reason: reason}
			t.record.Stop = &stopRequest{Stop: stop}
			t.beginStop()
		}
	})
}
