package process_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestOutputIsStoredBeforeTheEnd(t *testing.T) {
	n := openNode(t)
	launch := shell(1, "seq 50000; printf last >&2")
	launch.Attempt = 4
	started := n.run(launch).wantEnd(succeeded, "").StartedAt
	next := 1
	for _, line := range n.read(n.Logs(&messages.LogQuery{Service: service}), -1) {
		if line.Attempt != 4 || line.At < started {
			t.Fatalf("got %v", line)
		}
		if line.Stream == messages.LogStream_LOG_STREAM_STDOUT && !line.Partial {
			next++
		}
	}
	if text := n.output(1); next != 50001 || !strings.Contains(text, "\n50000\n") || !strings.Contains(text, "last") {
		t.Errorf("got %d lines, ending in %q", next-1, text[max(0, len(text)-20):])
	}
}

func TestPromptIsShownWhileTheTaskWaits(t *testing.T) {
	n := openNode(t)
	follower := n.Logs(&messages.LogQuery{Service: service, Follow: true})
	defer follower.Close()
	wait, open := n.gate()
	r := n.run(shell(1, "printf 'working...'; "+wait+"; echo done"))
	if line := n.read(follower, 1)[0]; string(line.Text) != "working..." || !line.Partial {
		t.Errorf("got %v", line)
	}
	open()
	r.wantEnd(succeeded, "")
	n.equal("output", n.output(1), "working...done\n")
}

func TestFollowerMissesNoShortTask(t *testing.T) {
	n := openNode(t)
	follower := n.Logs(&messages.LogQuery{Service: service, Follow: true})
	defer follower.Close()
	const tasks = 300
	var job sync.WaitGroup
	job.Go(func() { n.runMany(0, tasks, 16, "/bin/sh", "-c", "echo one; echo two") })
	texts := map[uint64]string{}
	for _, line := range n.read(follower, 2*tasks) {
		texts[line.Task] += string(line.Text)
	}
	for id := range uint64(tasks) {
		n.equal(fmt.Sprint("task ", id), texts[id], "onetwo")
	}
	job.Wait()
	follower.Finish()
	if again := n.read(follower, -1); len(again) > 0 {
		t.Errorf("lines came twice: %v", again)
	}
}

func TestHeavyLoggerHoldsUpNobody(t *testing.T) {
	n := openNode(t)
	flood := n.run(command(1, "yes", strings.Repeat("y", 200)))
	reader := n.Logs(&messages.LogQuery{Service: service, Tasks: []uint64{1}, Follow: true})
	n.read(reader, 1)
	reader.Close()
	n.run(shell(2, "echo quiet")).wantEnd(succeeded, "")
	n.equal("output", n.output(2), "quiet\n")
	n.must(n.Prune(n.ctx, refs(1)))
	flood.wantEnd(stopped, "the task was removed")
	n.equal("known", n.known(), "2 held")
}

// A limit on the size of files fails writes part of the way, as a full disk does.
func TestFullDiskNeitherKillsNorBlocks(t *testing.T) {
	n := newNode(t)
	n.config.KeeperCommand = []string{"/bin/sh", "-c", `ulimit -f 4; exec "$0" keeper "$1"`, self}
	n.open()
	n.run(shell(1, "head -c 1000000 /dev/zero")).wantEnd(succeeded, "")
	if text := n.output(1); !strings.Contains(text, "of output could not be stored: file too large") {
		t.Errorf("got %q", text)
	}
	for id := range uint64(60) { // enough to fill the state file
		n.run(command(id+2, "true")).wantEnd(succeeded, "")
	}
	if !strings.Contains(n.keeperLog(), "cannot write the state file") {
		t.Errorf("the keeper's log: %s", n.keeperLog())
	}
}
