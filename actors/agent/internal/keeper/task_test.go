package keeper

import (
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

// Nothing reaps in this test, so the stop finds a task that has exited without the keeper knowing.
func TestStopAfterAnUnnoticedExitKeepsTheResult(t *testing.T) {
	k, err := recoveredKeeper(t, layout.Dir(t.TempDir()))
	if err != nil {
		t.Fatal(err)
	}
	exited := &task{}
	k.addLive(exited, &wire.Launch{})
	end := exited.done
	main := k.newTree(exited)
	k.startPlain(main, &wire.Launch{Argv: [][]byte{[]byte("false")}})
	k.recordStartTimes()
	for tick := time.Tick(time.Millisecond); host.Alive(main.pid, main.start); {
		<-tick
	}
	tooLate := &stopRequest{syscall.SIGTERM, 0, messages.TaskState_TASK_STATE_STOPPED, "too late"}
	k.locked(func() { k.stop(exited, tooLate) })
	<-end
	if status := exited.status; status.State != messages.TaskState_TASK_STATE_FAILED || status.Reason != "exit code 1" {
		t.Errorf("got %v", status)
	}
}
