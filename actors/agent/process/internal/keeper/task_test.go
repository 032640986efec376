package keeper

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/process/internal/host"
	"github.com/troupe/troupe/actors/agent/process/internal/wire"
	"github.com/troupe/troupe/messages"
)

// Nothing reaps in this test, so the stop finds a task that has exited without the keeper knowing.
func TestStopAfterAnUnnoticedExitKeepsTheResult(t *testing.T) {
	k, err := successor(t, layout.Dir(t.TempDir()))
	if err != nil {
		t.Fatal(err)
	}
	k.stdin, k.buffers, k.live = os.Stdin, newBuffers(), 1
	child, err := k.spawn(layout.Key{}, &wire.Launch{Argv: [][]byte{[]byte("false")}})
	if err != nil {
		t.Fatal(err)
	}
	for tick := time.Tick(time.Millisecond); host.Alive(child.pid, child.start); {
		<-tick
	}
	end := make(chan struct{})
	exited := &task{pid: child.pid, output: child.output, status: &messages.TaskStatus{}, onEnd: []chan struct{}{end}}
	k.held[layout.Key{}] = exited
	k.locked(func() { k.stop(exited, &stop{syscall.SIGTERM, 0, messages.TaskState_TASK_STATE_STOPPED, "too late"}) })
	<-end
	if status := exited.status; status.State != messages.TaskState_TASK_STATE_FAILED || status.Reason != "exit code 1" {
		t.Errorf("got %v", status)
	}
}
