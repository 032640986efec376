package view

import (
	"errors"
	"strings"
	"testing"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

func TestLogPrinter(t *testing.T) {
	line := func(task uint64, stream messages.LogStream, text string) *messages.LogLine {
		text, partial := strings.CutSuffix(text, "+")
		return &messages.LogLine{Task: task, Slot: task, Stream: stream, Text: []byte(text), Partial: partial}
	}
	const (
		stdout = messages.LogStream_LOG_STREAM_STDOUT
		stderr = messages.LogStream_LOG_STREAM_STDERR
		notice = messages.LogStream_LOG_STREAM_NOTICE
	)
	for name, test := range map[string]struct {
		printer          LogPrinter
		lines            []*messages.LogLine
		wantOut, wantErr string
	}{
		"a lone task's bytes pass as they are": {
			LogPrinter{Alone: true},
			[]*messages.LogLine{
				line(0, stdout, "\x1b\xff+"), line(0, stderr, "oops"), line(0, stdout, "a\r"), line(0, stdout, "end+"),
			},
			"\x1b\xffa\r\nend", "oops\n",
		},
		"a lone task's last line gains no line feed, unless remarks can follow it": {
			LogPrinter{Alone: true},
			[]*messages.LogLine{
				line(0, stdout, "end+"), line(0, stdout, "+"), line(0, stderr, "oops+"), line(0, stderr, "+"),
			},
			"end", "oops\n",
		},
		"one of several is ended at once": {
			LogPrinter{Service: "web"},
			[]*messages.LogLine{line(0, stdout, "a+"), line(0, stdout, "+"), line(1, stdout, "x")},
			"web/0 | a\nweb/1 | x\n", "",
		},
		"long lines are not mixed": {
			LogPrinter{Service: "web"},
			[]*messages.LogLine{
				line(0, stdout, "a+"), line(1, stdout, "x+"), line(0, stdout, "b+"), line(0, stdout, "c"),
				line(1, notice, "gap"),
			},
			"web/0 | abc\nweb/1 | x\n", "web/1 | troupe: gap\n",
		},
	} {
		var out, errs strings.Builder
		screen := console.New(&out, &errs)
		test.printer.Stdout, test.printer.Stderr, test.printer.Notices = screen.Out, screen.Err, screen.Err
		if err := errors.Join(test.printer.Print(test.lines), test.printer.Flush()); err != nil {
			t.Fatal(err)
		}
		if out.String() != test.wantOut || errs.String() != test.wantErr {
			t.Errorf("%s: printed %q and %q, want %q and %q", name, &out, &errs, test.wantOut, test.wantErr)
		}
	}
}

func TestOutputIsEscapedForATerminal(t *testing.T) {
	got := string(EscapeOutput([]byte("a\tb\x1b]0;title\a\r50%\r")))
	if want := "a\tb" + `\x1b]0;title\a\r50%`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
