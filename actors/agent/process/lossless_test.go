package process_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

const floodLines = 20_000

// flood writes 20 MB, which is more than a log keeps.
var flood = "yes " + strings.Repeat("y", 999) + " | head -n 20000"

func losslessNode(t *testing.T) *node {
	n := newNode(t)
	n.config.Lossless = true
	n.open()
	return n
}

func (n *node) follow() driver.LogReader {
	follower := n.Logs(&messages.LogQuery{Service: service, Follow: true})
	n.t.Cleanup(follower.Close)
	return follower
}

// stall runs a script as task 1, and returns when its log is over its bound.
func (n *node) stall(script string) reports {
	r := n.run(shell(1, script))
	n.eventually("the log is full", func() bool {
		info, err := os.Stat(layout.Dir(n.config.Dir).Log(layout.KeyOf(ref(1))))
		return err == nil && info.Size() > 4<<20
	})
	return r
}

// readWhole reads lines of task 1, and wants none to be missing.
func (n *node) readWhole(reader driver.LogReader, count int) {
	n.t.Helper()
	for count > 0 {
		for _, line := range n.read(reader, 1) {
			if line.Stream == messages.LogStream_LOG_STREAM_NOTICE {
				n.t.Fatalf("with %d lines to go: %s", count, line.Text)
			} else if line.Task == 1 && !line.Partial {
				count--
			}
		}
	}
}

func TestLosslessTaskWaitsForALateReader(t *testing.T) {
	n := losslessNode(t)
	r := n.stall(flood)
	n.run(shell(2, "echo other")).wantEnd(succeeded, "")
	n.readWhole(n.follow(), floodLines)
	r.wantEnd(succeeded, "")
}

func TestLosslessTaskResumesWithoutItsReader(t *testing.T) {
	n := losslessNode(t)
	follower := n.follow()
	r := n.stall(flood)
	follower.Close()
	r.wantEnd(succeeded, "")
}

func TestLosslessTaskResumesWithoutItsDriver(t *testing.T) {
	n := losslessNode(t)
	n.follow()
	n.stall(flood + "; touch done")
	n.must(n.Close())
	n.eventually("the task has finished", func() bool {
		_, err := os.Stat(n.taskDir(1) + "/done")
		return err == nil
	})
}

func TestLosslessTaskStopsWithoutWaitingOrLoss(t *testing.T) {
	n := losslessNode(t)
	follower := n.follow()
	r := n.stall("trap '" + flood + "; exit 0' TERM; yes " + strings.Repeat("y", 999) + " & wait")
	n.must(n.Stop(n.ctx, ref(1), driver.Stop{Signal: "TERM", Grace: 2 * testTimeout, State: stopped, Reason: "asked"}))
	r.wantEnd(stopped, "asked")
	n.readWhole(follower, floodLines)
}

func TestLosslessPruneWaitsForTheReader(t *testing.T) {
	n := losslessNode(t)
	follower := n.follow()
	n.run(shell(1, "seq 3")).wantEnd(succeeded, "")
	n.must(n.Prune(n.ctx, refs(1)))
	n.equal("known", n.known(), "1")
	n.readWhole(follower, 3)
	n.eventually("the task is pruned", func() bool {
		_, err := follower.Next(shortContext())
		n.must(err)
		return n.known() == ""
	})
}

func shortContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
