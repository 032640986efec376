package tasklog

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

// restart gives task 1 the writer of a later attempt.
func (s *store) restart(attempt uint32) { s.writers[1] = NewWriter(s.dir, keyOf(1), attempt) }

// attempts reads what a reader has ready, as "3:text 4:text".
func (s *store) attempts(r *Reader) string {
	s.t.Helper()
	batch, err := r.poll()
	s.must(err)
	var lines []string
	for _, line := range batch.Lines {
		lines = append(lines, fmt.Sprintf("%d:%s", line.Attempt, line.Text))
	}
	return strings.Join(lines, " ")
}

func TestALogIsContinuedAfterACrash(t *testing.T) {
	torn := append(header{at: 9, length: 400, stream: stdout}.appendTo(nil), strings.Repeat("z", 99)...)
	for name, crash := range map[string]func(s *store) error{
		"within a record": func(s *store) error {
			return writeAt(s.dir.Log(keyOf(1)), 0, torn, int64(fileHeader)+s.writer(1).End())
		},
		"between two files": func(s *store) error { return os.Rename(s.dir.Log(keyOf(1)), s.dir.OldLog(keyOf(1))) },
	} {
		s := newStore(t)
		s.write(1, "before\n")
		s.must(crash(s))
		follower := s.Open(&messages.LogQuery{Service: 1, Follow: true})
		followed := s.attempts(follower)
		s.restart(4)
		s.write(1, "after\n")
		followed += " " + s.attempts(follower)
		if read := s.attempts(s.Open(&messages.LogQuery{Service: 1})); read != "3:before 4:after" || followed != read {
			t.Errorf("%s: read %q, and followed %q", name, read, followed)
		}
	}
}

func TestRestartsShareOneBound(t *testing.T) {
	s := newStore(t)
	s.write(1, "first\n")
	for attempt := range uint32(4) {
		s.restart(4 + attempt)
		s.flood(1, 0, 3<<10)
	}
	for _, path := range []string{s.dir.Log(keyOf(1)), s.dir.OldLog(keyOf(1))} {
		info, err := os.Stat(path)
		s.must(err)
		if info.Size() > maxFile {
			t.Errorf("%s has %d bytes", path, info.Size())
		}
	}
	if got := s.attempts(s.Open(&messages.LogQuery{Service: 1})); !strings.HasPrefix(got, "6:"+rotatedNotice+" 6:") {
		t.Errorf("the log begins with %.100q", got)
	}
}
