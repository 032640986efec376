package process_test

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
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
	// In the same service, the flood could rotate its line away before that is read.
	quiet := shell(2, "echo quiet")
	quiet.Task.Service++
	n.run(quiet).wantEnd(succeeded, "")
	reader = n.Logs(&messages.LogQuery{Service: quiet.Task.Service, Tasks: []uint64{2}})
	defer reader.Close()
	if lines := n.read(reader, -1); len(lines) != 1 || string(lines[0].Text) != "quiet" {
		t.Errorf("the quiet task's output is %v", lines)
	}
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

func TestRestartInPlace(t *testing.T) {
	n := openNode(t)
	follower := n.Logs(&messages.LogQuery{Service: service, Follow: true})
	defer follower.Close()
	restart := func(attempt uint32, then string) reports {
		n.must(n.Forget(n.ctx, refs(1)))
		launch := shell(1, `printf x >> runs; printf %s "$(cat runs)"; `+then)
		launch.Attempt = attempt
		launch.Instance = n.Instance()
		return n.run(launch)
	}
	transcript := func(lines []*messages.LogLine) (text string) {
		open := false
		for _, line := range lines {
			if !open {
				text += fmt.Sprintf(" %d:", line.Attempt)
			}
			text += string(line.Text)
			open = line.Partial && len(line.Text) > 0
		}
		return text
	}
	restart(1, "exit 1").wantEnd(failed, "exit code 1")
	followed := n.read(follower, 1)
	restart(2, "exit 2").wantEnd(failed, "exit code 2")
	third := restart(3, "exec sleep 600")
	for !strings.HasSuffix(transcript(followed), "xxx") {
		followed = append(followed, n.read(follower, 1)...)
	}
	n.must(syscall.Kill(n.keeper().PID, syscall.SIGKILL))
	third.wantEnd(lost, keeperKilled)
	restart(4, "true").wantEnd(succeeded, "")
	for !strings.HasSuffix(transcript(followed), "xxxx") {
		followed = append(followed, n.read(follower, 1)...)
	}

	const want = " 1:x 2:xx 3:xxx 4:xxxx"
	n.equal("followed", transcript(followed), want)
	n.equal("read afterwards", transcript(n.read(n.Logs(&messages.LogQuery{Service: service}), -1)), want)
}
