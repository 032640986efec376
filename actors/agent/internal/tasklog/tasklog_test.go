package tasklog

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

const (
	stdout = messages.LogStream_LOG_STREAM_STDOUT
	stderr = messages.LogStream_LOG_STREAM_STDERR
	notice = messages.LogStream_LOG_STREAM_NOTICE
)

// store is a directory of logs, written as the keeper would, on a clock that ticks once for each write.
type store struct {
	*Readers
	t       *testing.T
	writers map[uint64]*Writer
	clock   int64
}

func newStore(t *testing.T) *store {
	return &store{Readers: NewReaders(layout.Dir(t.TempDir())), t: t, writers: map[uint64]*Writer{}}
}

func keyOf(id uint64) layout.Key { return layout.Key{Service: 1, Slot: id % 10, ID: id} }

func (s *store) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *store) now() time.Time {
	s.clock++
	return time.Unix(0, s.clock)
}

func (s *store) writer(id uint64) *Writer {
	if s.writers[id] == nil {
		s.must(s.dir.MakeTask(keyOf(id)))
		s.writers[id] = NewWriter(s.dir, keyOf(id), 3)
	}
	return s.writers[id]
}

func (s *store) write(id uint64, text string) {
	s.writer(id).Write(stdout, []byte(text), s.now())
	s.NotifyGrowth(keyOf(id), 3, s.writer(id).End())
}

// flood writes numbered lines of 1 KiB.
func (s *store) flood(id uint64, from, to int) {
	for ; from < to; from += 64 {
		var text strings.Builder
		for i := from; i < from+64; i++ {
			fmt.Fprintf(&text, "%-1023d\n", i)
		}
		s.write(id, text.String())
	}
}

// available returns what a reader has without waiting, and whether it is done.
func (s *store) available(r *Reader) (lines []*messages.LogLine, done bool) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	for {
		batch, err := r.Next(ctx)
		s.must(err)
		if size := proto.Size(batch); size > maxBatch+2*maxText {
			s.t.Errorf("a batch of %d bytes", size)
		}
		lines = append(lines, batch.Lines...)
		if batch.Done || len(batch.Lines) == 0 {
			return lines, batch.Done
		}
	}
}

func (s *store) all() []*messages.LogLine {
	lines, _ := s.available(s.Open(&messages.LogQuery{Service: 1}))
	return lines
}

// want checks what is available, written as "text|partial+|!notice|done".
func (s *store) want(r *Reader, want string) {
	s.t.Helper()
	lines, done := s.available(r)
	var parts []string
	for _, line := range lines {
		text := string(line.Text)
		if line.Stream == notice {
			text = "!" + text
		} else if line.Partial {
			text += "+"
		}
		parts = append(parts, text)
	}
	if done {
		parts = append(parts, "done")
	}
	if got := strings.Join(parts, "|"); got != want {
		s.t.Errorf("got %.300q, want %q", got, want)
	}
}

func TestAnyBytesComeBackAsWritten(t *testing.T) {
	s, random := newStore(t), rand.New(rand.NewPCG(1, 2))
	written := map[messages.LogStream][]byte{}
	w := s.writer(1)
	for range 400 {
		stream := stdout + messages.LogStream(random.IntN(2))
		length := []int{0, 1, 80, maxText - 1, maxText, maxText + 1, 3 * maxText}[random.IntN(7)]
		line := append(bytes.Repeat([]byte{byte(11 + random.IntN(256-1))}, length), '\n')
		written[stream] = append(written[stream], line...)
		for chunk := range slices.Chunk(line, 1+random.IntN(20_000)) {
			w.Write(stream, chunk, s.now())
			if random.IntN(10) == 0 {
				w.Flush(stream, s.now())
			}
		}
	}
	read := map[messages.LogStream][]byte{}
	for _, line := range s.all() {
		if len(line.Text) > maxText || line.Task != 1 || line.Slot != 1 || line.Attempt != 3 {
			t.Fatalf("got %.100v", line)
		}
		read[line.Stream] = append(read[line.Stream], line.Text...)
		if !line.Partial {
			read[line.Stream] = append(read[line.Stream], '\n')
		}
	}
	if len(read) != 2 || !bytes.Equal(read[stdout], written[stdout]) || !bytes.Equal(read[stderr], written[stderr]) {
		t.Error("the streams differ from what was written")
	}
}

func TestUnterminatedLines(t *testing.T) {
	s := newStore(t)
	w := s.writer(1)
	w.EndStream(stderr, s.now())
	s.write(1, "a")
	due := w.FlushDeadline(stdout)
	s.write(1, "b")
	if _, err := os.Stat(s.dir.Log(keyOf(1))); err == nil || due.IsZero() || !w.FlushDeadline(stdout).Equal(due) {
		t.Errorf("a file was made early (%v), or the line's deadline moved from %v", err, due)
	}
	w.Flush(stdout, s.now())
	w.EndStream(stdout, s.now())
	s.write(1, "c\nd")
	w.EndStream(stdout, s.now())
	w.EndStream(stdout, s.now())
	s.want(s.Open(&messages.LogQuery{Service: 1}), "ab+|+|c|d+|+|done")
}

func TestQueries(t *testing.T) {
	s := newStore(t)
	for _, text := range []string{"1a\n", "2a\n", "3a\n", "2b\n", "1b\n1c\n", "2c"} {
		s.write(map[byte]uint64{'1': 1, '2': 2, '3': 11}[text[0]], text)
	}
	s.writer(2).Flush(stdout, s.now())
	s.write(2, "2d\n")
	for want, query := range map[string]*messages.LogQuery{
		"1a|2a|3a|2b|1b|1c|2c+|2d|done": {Service: 1, Tail: proto.Uint32(1<<32 - 1)},
		"1a|3a|1b|1c|done":              {Service: 1, Slots: []uint64{1}},
		"3a|done":                       {Service: 1, Slots: []uint64{1}, Tasks: []uint64{2, 11}},
		"2b|1b|1c|2c+|2d|done":          {Service: 1, Since: 4},
		"3a|1c|2c+|2d|done":             {Service: 1, Tail: proto.Uint32(1)},
		"1b|1c|done":                    {Service: 1, Tail: proto.Uint32(2), Tasks: []uint64{1}},
		"done":                          {Service: 2},
	} {
		s.want(s.Open(query), want)
	}
}

func TestFollow(t *testing.T) {
	s := newStore(t)
	s.write(1, "old\n")
	r := s.Open(&messages.LogQuery{Service: 1, Follow: true, Tail: proto.Uint32(0), Slots: []uint64{1, 2}})
	s.clock = time.Now().UnixNano()
	s.write(1, "before the first read\n")
	s.want(r, "before the first read")
	s.write(2, "later task\n")
	s.write(3, "other slot\n")
	s.want(r, "later task")

	s.writer(11).Write(stdout, []byte("no notification\n"), s.now())
	s.want(r, "")
	s.Rescan()
	s.want(r, "no notification")
	s.writer(12).Write(stdout, []byte("notification on its way\n"), s.now())
	r.Finish()
	s.want(r, "notification on its way|done")
	if len(s.services) > 0 {
		t.Error("the reader is still registered")
	}
}

func TestWaitingReaderIsWoken(t *testing.T) {
	for name, wake := range map[string]func(*store, *Reader){
		"output":         func(s *store, _ *Reader) { s.write(1, "x\n") },
		"finish":         func(_ *store, r *Reader) { r.Finish() },
		"close":          func(_ *store, r *Reader) { r.Close() },
		"driver's close": func(s *store, _ *Reader) { s.Finish() },
	} {
		s := newStore(t)
		r := s.Open(&messages.LogQuery{Service: 1, Follow: true})
		s.want(r, "")
		batches := make(chan *messages.LogBatch)
		go func() {
			batch, _ := r.Next(t.Context())
			batches <- batch
		}()
		wake(s, r)
		if batch := <-batches; batch.GetDone() == (len(batch.GetLines()) > 0) {
			t.Errorf("%s: got %v", name, batch)
		}
	}
}

func TestRotation(t *testing.T) {
	s := newStore(t)
	follow := &messages.LogQuery{Service: 1, Follow: true}
	prompt, late, next := s.Open(follow), s.Open(follow), 0
	check := func(lines []*messages.LogLine, first int) int {
		for i, line := range lines {
			if got := strings.TrimSpace(string(line.Text)); got != fmt.Sprint(first+i) {
				t.Fatalf("got line %.40q, want %d", got, first+i)
			}
		}
		return first + len(lines)
	}
	const step, total = 3 << 10, 12 << 10
	for from := 0; from < total; from += step {
		s.flood(1, from, from+step)
		lines, _ := s.available(prompt)
		next = check(lines, next)
	}
	lines, _ := s.available(late)
	if next != total || string(lines[0].Text) != rotatedNotice || len(lines) < 3900 {
		t.Fatalf("one reader had %d lines, and the other %d from %.40q", next, len(lines), lines[0].Text)
	}
	check(lines[1:], total-len(lines)+1)
	for _, path := range []string{s.dir.Log(keyOf(1)), s.dir.OldLog(keyOf(1))} {
		if info, err := os.Stat(path); err != nil || info.Size() > maxFile {
			t.Errorf("%s is missing or too large: %v", path, err)
		}
	}
	tail, _ := s.available(s.Open(&messages.LogQuery{Service: 1, Tail: proto.Uint32(4000)}))
	if check(tail, total-4000) != total {
		t.Errorf("a tail over both files has %d lines", len(tail))
	}
}

func TestPrunedOutput(t *testing.T) {
	s := newStore(t)
	r := s.Open(&messages.LogQuery{Service: 1, Follow: true})
	s.write(1, "read in time\n")
	s.want(r, "read in time")
	s.write(2, "too late\n")
	s.must(s.dir.RemoveTask(keyOf(1)))
	s.must(s.dir.RemoveTask(keyOf(2)))
	s.want(r, "!"+prunedNotice)
}

func TestFollowerIsBounded(t *testing.T) {
	s := newStore(t)
	r := s.Open(&messages.LogQuery{Service: 1, Follow: true})
	s.write(1, "kept\n")
	s.want(r, "kept")
	for id := range uint64(minCursors) {
		s.NotifyGrowth(keyOf(id+2), 1, 0)
	}
	s.want(r, "")
	if len(r.merge.cursors) != 1 {
		t.Errorf("%d cursors for one task on disk", len(r.merge.cursors))
	}
	s.write(1, "found by a scan\n")
	for id := range uint64(maxInbox) {
		s.NotifyGrowth(keyOf(id+2), 1, 0)
	}
	s.want(r, "!"+behindNotice+"|found by a scan")
}

func TestManyTasksMergeInOrder(t *testing.T) {
	s := newStore(t)
	const tasks, rounds = 600, 3
	for round := range rounds {
		for id := range uint64(tasks) {
			// Longer than a cursor's share of the read-ahead, in the second round.
			s.write(id, strings.Repeat("x", round%2*10_000)+"\n")
		}
	}
	lines := s.all()
	for i, line := range lines {
		if line.At != int64(i+1) || line.Task != uint64(i%tasks) {
			t.Fatalf("line %d is of task %d at %d", i, line.Task, line.At)
		}
	}
	if len(lines) != tasks*rounds {
		t.Errorf("got %d lines", len(lines))
	}
}

func TestOutputThatCannotBeStoredIsReported(t *testing.T) {
	s := newStore(t)
	s.writer(1)
	path := s.dir.Log(keyOf(1))
	s.must(os.Mkdir(path, 0o700))
	s.write(1, "dropped\n")
	s.must(os.Remove(path))
	s.write(1, "stored\n")
	s.want(s.Open(&messages.LogQuery{Service: 1}),
		"!about 22 B of output could not be stored: is a directory|stored|done")

	s.must(os.Remove(path))
	s.write(1, "after a clean-up\n")
	s.want(s.Open(&messages.LogQuery{Service: 1}), "!"+rotatedNotice+"|after a clean-up|done")
}

func TestFilesLeftByACrash(t *testing.T) {
	record := header{at: 9, length: 4, stream: stdout}.appendTo(nil)
	for rest, want := range map[string]string{
		string(record[:5]):           "whole|done",
		string(record) + "ha":        "whole|done",
		strings.Repeat("\x00", 4096): "whole|!" + damagedNotice + "|done",
	} {
		s := newStore(t)
		s.write(1, "whole\n")
		s.must(writeAt(s.dir.Log(keyOf(1)), 0, []byte(rest), int64(fileHeader)+s.writer(1).End()))
		s.must(os.WriteFile(s.dir.Log(keyOf(2)), nil, 0o600))
		s.want(s.Open(&messages.LogQuery{Service: 1, Tail: proto.Uint32(5)}), want)
	}
}
