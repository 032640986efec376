package tasklog

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

func TestLinesAreWholeWhereverWritesCutThem(t *testing.T) {
	n := newNode(t, 1<<20)
	at := time.Now()
	first, second := n.writer(1, false), n.writer(2, false)
	first.Write(n.ctx, stdout, []byte("one\n\ntw"), at)
	second.Write(n.ctx, stdout, []byte("other\nunended"), at)
	first.Write(n.ctx, stderr, []byte("error\n"), at)
	first.Write(n.ctx, stdout, []byte("o\n"), at)
	second.Notice("a remark", at)
	second.Close(at)
	n.equal("logs", n.logs(&messages.LogQuery{}), "1:one|1:|2:other|1:error|1:two|<a remark>2:unended~2:~")
	n.equal("one task", n.logs(&messages.LogQuery{Tasks: []uint64{1}}), "1:one|1:|1:error|1:two|")
}

func TestALongLineIsSplit(t *testing.T) {
	n := newNode(t, 1<<20)
	full := strings.Repeat("x", maxLine)
	n.run(1, false, full+"\n"+full+full+"y\n")
	n.equal("logs", n.logs(&messages.LogQuery{}), "1:"+full+"|1:"+full+"~1:"+full+"~1:y|")
}

func TestTailAndSinceChooseLinesOfEachTask(t *testing.T) {
	n := newNode(t, 256)
	began := time.Now().Add(-time.Hour)
	writers := []*Writer{n.writer(1, true), n.writer(2, true)}
	for i := range 20 {
		writers[i%2].Write(n.ctx, stdout, fmt.Appendf(nil, "%da\n%[1]db\n", i), began.Add(time.Duration(i)*time.Second))
	}
	n.equal("tail 3", n.logs(&messages.LogQuery{Tail: new(uint32(3))}), "1:16b|2:17b|1:18a|1:18b|2:19a|2:19b|")
	n.equal("tail 0", n.logs(&messages.LogQuery{Tail: new(uint32(0))}), "")
	n.equal("a tail longer than the log", n.logs(&messages.LogQuery{Tail: new(uint32(99))}), n.logs(&messages.LogQuery{}))
	since := began.Add(17 * time.Second).UnixNano()
	n.equal("since", n.logs(&messages.LogQuery{Since: since, Slots: []uint64{2}}), "2:17a|2:17b|2:19a|2:19b|")
}

func TestAFollowerGetsEachLineOnceAndAPromptWithoutItsEnd(t *testing.T) {
	n := newNode(t, 256)
	n.run(1, true, "skipped\nlast\n")
	follower := n.readers.Open(&messages.LogQuery{Service: service, Follow: true, Tail: new(uint32(1))})
	defer follower.Close()
	n.equal("the tail", transcript(n.lines(follower, 1)), "1:last|")
	w := n.writer(2, true)
	for i := range 10 {
		n.write(w, stdout, fmt.Sprintln(i))
		n.equal("a new line", transcript(n.lines(follower, 1)), fmt.Sprintf("2:%d|", i))
	}
	n.write(w, stdout, "name? ")
	n.equal("the prompt", transcript(n.lines(follower, 1)), "2:name? ~")
	n.write(w, stdout, "done\n")
	follower.Finish()
	n.equal("the rest", transcript(n.lines(follower, -1)), "2:done|")
}

func TestAServiceIsRotatedBySizeAndAReaderIsTold(t *testing.T) {
	n := newNode(t, 1<<10)
	behind := n.readers.Open(&messages.LogQuery{Service: service, Follow: true})
	defer behind.Close()
	n.run(1, false, "first\n")
	n.lines(behind, 1)
	for id := range uint64(200) {
		n.run(id+2, false, "more\n")
	}
	if files := len(n.segments()); files != serviceSegmentCount {
		t.Errorf("there are %d files", files)
	}
	behind.Finish()
	lines := n.lines(behind, -1)
	if text := transcript(lines); !strings.Contains(string(lines[0].Text), "was rotated away") || lines[0].Lost ||
		!strings.HasSuffix(text, "200:more|201:more|") {
		t.Errorf("got %s", text)
	}
	n.equal("a tail that is all there", n.logs(&messages.LogQuery{Tasks: []uint64{201}, Tail: new(uint32(1))}), "201:more|")
}

func TestTheFirstCrashOfALoopOutlastsTheLoop(t *testing.T) {
	n := newNode(t, 1<<10)
	for id := range uint64(500) {
		if id == 250 {
			n.restart()
		}
		w, err := n.NewWriter(Task{Key: layout.Key{Service: service, ID: id + 1}, Attempt: uint32(id + 1)})
		n.must(err)
		n.write(w, stderr, fmt.Sprintln("crash", id+1))
		w.Close(time.Now())
		w.NoteCrash()
	}
	logs := n.logs(&messages.LogQuery{})
	if !strings.HasPrefix(logs, "1:crash 1|") || !strings.HasSuffix(logs, "500:crash 500|") ||
		len(n.segments()) > serviceSegmentCount+2 {
		t.Errorf("%d files have %s", len(n.segments()), logs)
	}
}

func TestOnlyAServicesOutputGoesWithAge(t *testing.T) {
	for job, want := range map[bool]string{true: "1:old|2:new|", false: "2:new|"} {
		n := newNode(t, 1<<20)
		n.run(1, job, "old\n")
		long := time.Now().Add(-serviceAge - time.Hour)
		n.must(os.Chtimes(n.segments()[0], long, long))
		n.deleteAged()
		n.run(2, job, "new\n")
		logs := n.logs(&messages.LogQuery{})
		_, afterNotice, _ := strings.Cut(logs, "its first crashes>")
		n.equal("logs", map[bool]string{true: logs, false: afterNotice}[job], want)
	}
}

func TestTheLastErrorIsTheLastLineThatIsNotBlank(t *testing.T) {
	n := newNode(t, 1<<20)
	for want, writes := range map[string][]string{
		"second":                          {"first\nsecond\n\n  \n"},
		"sh: x: not found":                {"first\nsh: x", ": not", " found\n", "\n"},
		"unended":                         {"first\n", "unended"},
		strings.Repeat("x", maxLastError): {strings.Repeat("x", 2*maxLastError), "y\n"},
	} {
		w := n.writer(1, false)
		for _, text := range writes {
			n.write(w, stderr, text)
		}
		n.equal("last error", w.LastError(), want)
	}
}
