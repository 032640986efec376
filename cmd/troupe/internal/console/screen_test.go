package console

import (
	"io"
	"strings"
	"testing"
)

func TestScreenIsDrawnInPlaceAndFitsTheTerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	var terminal strings.Builder
	out := New(&terminal, io.Discard).Out
	if NewScreen(out) != nil {
		t.Fatal("a pipe has a screen")
	}
	out.colour, out.size = true, func() (int, int) { return 20, 4 }
	screen := NewScreen(out)
	for _, step := range []struct {
		names []string
		want  string
	}{
		{[]string{"a", "\x1b[2J"}, "\ra \x1b[32mrunning\x1b[0m\x1b[K\n\\x1b[2J \x1b[32mrunning\x1b[0m\x1b[K\n\x1b[J"},
		{[]string{"a", "\x1b[2J"}, ""},
		{[]string{"a-very-long-one"}, "\r\x1b[A\x1b[Aa-very-long-one \x1b[32mru…\x1b[0m\x1b[K\n\x1b[J"},
		{[]string{"a", "b", "c", "d"},
			"\r\x1b[Aa \x1b[32mrunning\x1b[0m\x1b[K\nb \x1b[32mrunning\x1b[0m\x1b[K\nand 2 more lines\x1b[K\n\x1b[J"},
	} {
		terminal.Reset()
		screen.Show(func(out *Stream) {
			for _, name := range step.names {
				out.Line(Plain.Text(name+" "), Green.Text("running"))
			}
		})
		if got := terminal.String(); got != step.want {
			t.Errorf("%q:\n got %q\nwant %q", step.names, got, step.want)
		}
	}
}
