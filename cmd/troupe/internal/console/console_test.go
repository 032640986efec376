package console

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
)

// onTerminal returns a console whose streams share a terminal of some width.
func onTerminal(columns int) (*Console, *strings.Builder) {
	var screen strings.Builder
	c := New(&screen, &screen)
	c.Out.size = func() (int, int) { return columns, 24 }
	c.Err.size = c.Out.size
	return c, &screen
}

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		`plain "é" 日本 \n`: `plain "é" 日本 \n`,
		"\x1b[2J":         `\x1b[2J`,
		"a\tb\r\n\x7f":    `a\tb\r\n\x7f`,
		"\u009b31m":       `\u009b31m`,
		"\x9b\xff":        `\x9b\xff`,
		"abc\u202edef":    `abc\u202edef`,
	} {
		if got := Escape(text); got != want {
			t.Errorf("Escape(%q) = %s, want %s", text, got, want)
		}
	}
}

func TestTableAlignsWhatIsShown(t *testing.T) {
	var out strings.Builder
	row := func(a, b, c string) []Span { return []Span{Plain.Text(a), Red.Text(b), Plain.Text(c)} }
	New(&out, io.Discard).Out.Table([]string{"A", "B", "C"}, [][]Span{
		row("日本", "", "x"), row("a\nb", "e\u0301", ""), row("", "long", "y"),
	})
	want := "A     B     C\n日本  -     x\na\\nb  e\u0301\n-     long  y\n"
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestJSONKeepsTextAndEscapesControls(t *testing.T) {
	var out strings.Builder
	const text = "<a>\x1b\x7f\u009b\u202e日本"
	if err := JSON(New(&out, io.Discard).Out, text); err != nil {
		t.Fatal(err)
	}
	var back string
	err := json.Unmarshal([]byte(out.String()), &back)
	if err != nil || back != text || out.String() != `"<a>\u001b\u007f\u009b\u202e日本"`+"\n" {
		t.Errorf("printed %s, which reads as %q, %v", &out, back, err)
	}
}

func TestJSONList(t *testing.T) {
	for _, test := range []struct {
		endless bool
		batches [][]int
		want    string
	}{
		{false, [][]int{{}}, "[]\n"},
		{false, [][]int{{1}, {}, {2, 3}}, "[\n  1,\n  2,\n  3\n]\n"},
		{true, [][]int{{1}, {2}}, "1\n2\n"},
	} {
		var out strings.Builder
		list := NewJSONList[int](New(&out, io.Discard).Out, test.endless)
		for _, batch := range test.batches {
			if err := list.Add(batch); err != nil {
				t.Fatal(err)
			}
		}
		if err := list.Close(); err != nil || out.String() != test.want {
			t.Errorf("printed %q, %v; want %q", &out, err, test.want)
		}
	}
}

func TestStatusStaysBeneathOutput(t *testing.T) {
	t.Setenv("TERM", "xterm")
	c, screen := onTerminal(8)
	c.SetStatus([]Span{Plain.Text("too long "), Plain.Text("to fit")})
	c.Out.Linef("result")
	c.SetStatus()
	const bar, erase = "too lo…\n", "\r\x1b[A\x1b[J"
	if want := bar + erase + "result\n" + bar + erase; screen.String() != want {
		t.Errorf("got %q, want %q", screen, want)
	}
}

func TestNoStatusOrColourOffATerminal(t *testing.T) {
	var out strings.Builder
	c := New(&out, &out)
	c.SetStatus([]Span{Plain.Text("bar")})
	c.Err.Line(Red.Text("failed"))
	if out.String() != "failed\n" {
		t.Errorf("got %q", &out)
	}
}
