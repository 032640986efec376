package logstream

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

// parse reads lines written as "1@5a": the task, the time and the text, one character each.
func parse(text string) (lines []*messages.LogLine) {
	for word := range strings.FieldsSeq(text) {
		line := &messages.LogLine{Task: uint64(word[0] - '0'), At: int64(word[2] - '0'), Text: []byte(word[3:])}
		lines = append(lines, line)
	}
	return lines
}

func texts(lines []*messages.LogLine) (all string) {
	for _, line := range lines {
		all += string(line.Text)
	}
	return all
}

func TestBookmarkDropsOnlyWhatANewStreamRepeats(t *testing.T) {
	bookmark := NewBookmark()
	for _, stream := range []struct{ about, lines, want string }{
		{"the first stream", "1@5a 1@7b 2@3c", "abc"},
		{"a stream that breaks while it repeats", "1@5a", ""},
		{"a new line at the time of the last, and an earlier source", "3@1x 1@5a 1@7b 1@7d 2@3c", "xd"},
		{"a clock that is set back after the repeats", "1@7b 1@7d 1@8e 1@2f", "ef"},
	} {
		bookmark.BeginStream()
		if got := texts(bookmark.KeepNew(parse(stream.lines))); got != stream.want {
			t.Errorf("%s: kept %q, want %q", stream.about, got, stream.want)
		}
	}
}

func TestSkipThroughCoversEveryLineOfThatTime(t *testing.T) {
	bookmark := NewBookmark()
	bookmark.SkipThrough(Source{Task: 1}, 5)
	bookmark.BeginStream()
	got := texts(bookmark.KeepNew(parse("1@4a 1@5b 1@5c 2@5d 1@6e")))
	if last := bookmark.Last(Source{Task: 1}); got != "de" || last != 6 {
		t.Errorf("kept %q, and the last line is at %d", got, last)
	}
}

func TestBookmarkIsBounded(t *testing.T) {
	const sources = 2 * maxMarks
	bookmark := NewBookmark()
	for task := range uint64(sources) {
		bookmark.Advance(Source{Task: task}, int64(task))
	}
	kept := len(bookmark.marks)
	if kept > maxMarks || kept < maxMarks/2 || bookmark.Since() != int64(sources-kept) {
		t.Errorf("%d marks are kept, from %d on", kept, bookmark.Since())
	}
}

func TestMergerGoesByTimeThenRankAndKeepsEachOrder(t *testing.T) {
	var merger Merger[*Batch]
	merger.Add(&Batch{parse("1@2c 1@5e 1@1f")}, 1)
	merger.Add(&Batch{parse("2@1a 2@2b 2@3d 2@9g")}, 0)
	var got string
	for merger.Len() > 0 {
		line, _, drained := merger.Take()
		got += string(line.Text)
		if drained {
			got += "|"
		}
	}
	if want := "abcdef|g|"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
