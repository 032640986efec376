package tasklog

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

// writeAtRandom has some tasks write any bytes by turns, and returns what each wrote. The store restarts meanwhile.
func (n *node) writeAtRandom(random *rand.Rand, tasks, writes int) [][2]string {
	written := make([][2]string, tasks+1)
	writers := map[uint64]*Writer{}
	for range writes {
		if random.IntN(40) == 0 {
			n.restart()
			clear(writers)
		}
		id := 1 + random.Uint64N(uint64(tasks))
		if writers[id] == nil {
			writers[id] = n.writer(id, true)
			_, err := writers[id].Resume()
			n.must(err)
		}
		data := make([]byte, 1+random.IntN(1<<random.IntN(12)))
		for i := range data {
			data[i] = "\n\x00\xf3L3abc"[random.IntN(8)]
		}
		stream := kind(random.IntN(2))
		n.write(writers[id], stream.stream(), string(data))
		written[id][stream] += string(data)
	}
	for _, w := range writers {
		w.Close(time.Now())
	}
	return written
}

func TestEveryWayOfReadingGivesTheBytesThatWereWritten(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			n := newNode(t, 8<<10)
			written := n.writeAtRandom(random, 5, 200)

			inOrder := make([][2]string, len(written))
			for request := (&messages.ReadOutputRequest{}); ; {
				if random.IntN(5) == 0 {
					n.restart()
				}
				request.MaxBytes = random.Uint32N(5000)
				response := n.read(request)
				for _, chunk := range response.Chunks {
					n.equal("problem", chunk.Problem, "")
					n.addChunk(&inOrder[chunk.Task], chunk)
				}
				if request.Position = response.Position; response.CaughtUp {
					break
				}
			}
			byLine := make([][2]string, len(written))
			for _, line := range n.lines(n.readers.Open(&messages.LogQuery{Service: service}), -1) {
				byLine[line.Task][kindOf(line.Stream)] += string(line.Text) + map[bool]string{false: "\n"}[line.Partial]
			}
			for id := 1; id < len(written); id++ {
				byTask, problem := n.exact(uint64(id), 100+random.Uint32N(3000))
				n.equal("problem", problem, "")
				for stream, want := range written[id] {
					n.equal("by task", byTask[stream], want)
					n.equal("in order", inOrder[id][stream], want)
					n.equal("by line", byLine[id][stream], want)
				}
			}
		})
	}
}

// A reader knows the sizes from the task's result, so a short read is found out. Other bytes would not be.
func TestDamageNeverGivesOtherBytesAndSparesOtherTasks(t *testing.T) {
	for seed := range uint64(45) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			n := newNode(t, 4<<10)
			written := n.writeAtRandom(random, 3, 60)
			n.restart()
			n.run(9, true, "after the damage\n")
			segments := n.segments()
			path := segments[random.IntN(len(segments)-1)]
			data, err := os.ReadFile(path)
			n.must(err)
			switch at := random.IntN(len(data)); seed % 3 {
			case 0:
				data[at] ^= 1 << random.IntN(8)
				n.must(os.WriteFile(path, data, 0o600))
			case 1:
				n.must(os.Truncate(path, int64(at)))
			case 2:
				n.must(os.Remove(path))
			}
			n.restart()

			for id := 1; id < len(written); id++ {
				got, _ := n.exact(uint64(id), 0)
				if !strings.HasPrefix(written[id][0], got[0]) || !strings.HasPrefix(written[id][1], got[1]) {
					t.Errorf("task %d has other bytes than it wrote", id)
				}
				if got != written[id] && !strings.Contains(n.logs(&messages.LogQuery{}), "<output is gone: ") {
					t.Errorf("task %d is short, and its logs do not say so", id)
				}
			}
			got, problem := n.exact(9, 0)
			n.equal("another task", got[0]+problem, "after the damage\n")
		})
	}
}

func TestDamageIsNamed(t *testing.T) {
	n := newNode(t, 1<<20)
	n.run(1, true, "first\n", "second\n", "third\n")
	path := n.segments()[0]
	data, err := os.ReadFile(path)
	n.must(err)
	n.must(os.WriteFile(path, []byte(strings.Replace(string(data), "second", "sekond", 1)), 0o600))
	got, problem := n.exact(1, 0)
	n.equal("before it", got[0], "first\n")
	n.equal("problem", problem, "output is gone: bytes 6 to 13 of standard output are damaged in "+path)
}

func TestHalfARecordOfAWriterThatWasKilledIsNoDamage(t *testing.T) {
	n := newNode(t, 1<<20)
	w := n.writer(1, true)
	n.write(w, stdout, "whole\n")
	n.write(w, stdout, "torn\n")
	info, err := os.Stat(n.segments()[0])
	n.must(err)
	n.must(os.Truncate(n.segments()[0], info.Size()-2))
	n.restart()
	n.run(2, true, "next\n")
	n.equal("logs", n.logs(&messages.LogQuery{}), "1:whole|2:next|")
}

func TestTwentyThousandTasksTakeFewFilesAndAnySlotCanBeRead(t *testing.T) {
	n := newNode(t, jobSegments.size)
	for id := range uint64(20000) {
		n.run(id+1, true, fmt.Sprintln("slot", id+1))
	}
	n.restart()
	if files := len(n.segments()); files > 3 {
		t.Errorf("there are %d files", files)
	}
	for _, id := range []uint64{17, 20000, 9999} {
		got, problem := n.exact(id, 0)
		n.equal("exact", got[0]+problem, fmt.Sprintln("slot", id))
		n.equal("logs", n.logs(&messages.LogQuery{Slots: []uint64{id}}), fmt.Sprintf("%d:slot %[1]d|", id))
	}
}

func TestAReadWaitsForOutputAndMayBeginAtTheEnd(t *testing.T) {
	n := newNode(t, 1<<20)
	w := n.writer(1, true)
	n.write(w, stdout, "earlier")
	end := n.read(&messages.ReadOutputRequest{FromEnd: true}).Position
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() { w.Write(n.ctx, stdout, []byte("later"), time.Time{}) })
	chunk := n.read(&messages.ReadOutputRequest{Position: end, Wait: true}).Chunks[0]
	n.equal("chunk", fmt.Sprintf("%s at %d", chunk.Data, chunk.Offset), "later at 7")

	_, err := n.readers.ReadOutput(n.ctx, &messages.ReadOutputRequest{Service: service, Position: []byte{0xff}})
	n.equal("a bad position", fmt.Sprint(err), "the position is not one that the node has given")
}

func TestExpiryTakesEarlierTasksAndLeavesPositionsGood(t *testing.T) {
	n := newNode(t, 1<<10)
	text := strings.Repeat("x", 400)
	for id := range uint64(10) {
		n.run(id+1, true, text)
	}
	before, position := len(n.segments()), n.read(&messages.ReadOutputRequest{FromEnd: true}).Position
	n.must(n.Expire(service, 6))
	n.restart()
	_, problem := n.exact(5, 0)
	n.equal("task 5", problem, "output is gone: it has expired")
	got, problem := n.exact(6, 0)
	n.equal("task 6", got[0]+problem, text)
	if logs := n.logs(&messages.LogQuery{}); !strings.HasPrefix(logs, "6:x") || len(n.segments()) >= before {
		t.Errorf("%d of %d files are left, with %.20q", len(n.segments()), before, logs)
	}

	n.must(n.Expire(service, 11))
	n.equal("files", fmt.Sprint(n.segments()), "[]")
	n.restart()
	n.run(11, true, "again\n")
	n.equal("from an old position", string(n.read(&messages.ReadOutputRequest{Position: position}).Chunks[0].Data), "again\n")

	n.must(n.Expire(service, math.MaxUint64))
	n.must(n.Expire(service+1, 5))
	services, err := n.dir.Services()
	n.must(err)
	n.equal("services", fmt.Sprint(services), "[]")
}

// fill writes until the task would have to wait, and returns how much that was.
func fill(w *Writer) (total int) {
	const limit = 10 << 20
	for data := make([]byte, 1000); total < limit && w.TryWrite(stdout, data, time.Now()); {
		total += len(data)
	}
	return total
}

func TestJobsShareABudgetWithTheNodesOtherDriver(t *testing.T) {
	other, n := newNode(t, 1<<20), newNode(t, 1<<20)
	other.run(1, true, strings.Repeat("x", 600_000))
	n.Configure(Budget{Bytes: 1_000_000, SharedWith: []string{string(other.dir)}}, true)
	w := n.writer(1, true)
	if total := fill(w); total < 350_000 || total > 400_000 {
		t.Errorf("%d bytes were let through", total)
	}

	reasons := make(chan string, 100)
	waiter, err := n.NewWriter(Task{
		Key: layout.Key{Service: service, Slot: 2, ID: 2}, Job: true, OnWait: func(reason string) { reasons <- reason },
	})
	n.must(err)
	stored := make(chan bool)
	go func() { stored <- waiter.Write(n.ctx, stdout, []byte("held up"), time.Time{}) }()
	if reason := <-reasons; !strings.Contains(reason, "--output-budget") {
		t.Errorf("got the reason %q", reason)
	}
	other.must(other.Expire(service, math.MaxUint64))
	n.equal("stored", fmt.Sprint(<-stored), "true")
	got, _ := n.exact(2, 0)
	n.equal("output", got[0], "held up")
}

func TestAWaitThatIsCalledOffCountsNothingAsWritten(t *testing.T) {
	n := newNode(t, 1<<20)
	n.Configure(Budget{Bytes: 10_000}, true)
	w := n.writer(1, true)
	total := fill(w)
	ctx, cancel := context.WithCancel(n.ctx)
	cancel()
	stored := w.Write(ctx, stdout, []byte("more"), time.Time{})
	size, _ := w.Sizes()
	n.equal("stored and size", fmt.Sprint(stored, size), fmt.Sprint(false, total))
}

func TestATaskThatIsStoppedWithoutRoomSaysWhatWasDroppedAndDoesNotSucceed(t *testing.T) {
	n := newNode(t, 1<<20)
	n.Configure(Budget{Bytes: 1}, true)
	w := n.writer(1, true)
	w.StopWaiting()
	n.write(w, stdout, strings.Repeat("x", 2*maxOverdraft))
	w.Close(time.Now())
	status := &messages.TaskStatus{State: messages.TaskState_TASK_STATE_SUCCEEDED}
	w.Conclude(status)
	got, problem := n.exact(1, 0)
	if status.State != messages.TaskState_TASK_STATE_FAILED || status.Result.StdoutBytes != 2*maxOverdraft ||
		len(got[0]) < maxOverdraft || !strings.Contains(problem, "the node lacks bytes") {
		t.Errorf("got %v, with %d bytes and %q", status, len(got[0]), problem)
	}
}

func TestATaskStaysCloseToAReaderThatReleasesItsOutput(t *testing.T) {
	const segment = 64 << 10
	n := newNode(t, segment)
	n.readers.SetReleaser(n.Release)
	from := &messages.OutputRange{Task: 1, Slot: 1}
	ranges := []*messages.OutputRange{from}
	request := &messages.ReadOutputRequest{
		Tasks: ranges, MaxBytes: segment / 3, Release: &messages.OutputRelease{Tasks: ranges},
	}
	w := n.writer(1, true)
	n.read(request)
	for total := 0; total < 40*segment; {
		total += fill(w)
		if files := len(n.segments()); files > lead+2 {
			t.Fatalf("after %d bytes there are %d files", total, files)
		}
		for _, chunk := range n.read(request).Chunks {
			n.equal("problem", chunk.Problem, "")
			from.StdoutOffset += int64(len(chunk.Data))
		}
	}
}

func TestAStoreLeavesAloneADirectoryThatHasReplacedItsOwn(t *testing.T) {
	n := newNode(t, 1<<20)
	old := n.writer(1, false)
	n.write(old, stdout, "before\n")
	n.settle()
	defer n.Close()
	n.must(os.RemoveAll(string(n.dir)))
	n.must(os.Mkdir(string(n.dir), 0o700))
	n.open()
	n.run(2, false, "the new store's\n")
	n.write(old, stdout, "the old store's\n")
	n.equal("logs", n.logs(&messages.LogQuery{}), "2:the new store's|")
}
