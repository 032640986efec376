// Package console writes to standard output and standard error.
//
// Text that goes through Line, Linef, Table, JSON or SetStatus is escaped, so whatever a user or a
// task put in it cannot drive a terminal. Colour and status lines appear only on a terminal.
package console

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

// Console is a pair of streams, with status lines that stay beneath whatever they print. It is safe
// for concurrent use.
type Console struct {
	// Out takes results, and Err takes progress, warnings and errors.
	Out, Err *Stream

	// screen guards the terminal and status. Streams that are not terminals do not take it, so a
	// full pipe holds up nothing else.
	screen sync.Mutex
	status [][]Span
	drawn  int
}

// Stream is standard output or standard error.
type Stream struct {
	console *Console
	to      io.Writer
	// size is nil unless the stream is a terminal.
	size   func() (columns, rows int)
	colour bool
	// Redirect, if set, is given each Line in place of its being printed. Set it before the stream is shared.
	Redirect func(spans ...Span)

	writing  sync.Mutex
	failOnce sync.Once
	broken   chan struct{}
	err      error
}

// New makes a console.
func New(stdout, stderr io.Writer) *Console {
	c := &Console{}
	c.Out, c.Err = c.newStream(stdout), c.newStream(stderr)
	return c
}

func (c *Console) newStream(to io.Writer) *Stream {
	s := &Stream{console: c, to: to, broken: make(chan struct{})}
	if file, ok := to.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		s.colour = os.Getenv("NO_COLOR") == "" && !dumb()
		s.size = func() (int, int) {
			if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 && rows > 0 {
				return columns, rows
			}
			return 80, 24
		}
	}
	return s
}

func dumb() bool { return os.Getenv("TERM") == "dumb" }

// Terminal reports whether the stream is one.
func (s *Stream) Terminal() bool { return s.size != nil }

// File returns the file that the stream writes to, or nil if it is something else.
func (s *Stream) File() *os.File {
	file, _ := s.to.(*os.File)
	return file
}

// Columns is the width of a terminal, and 0 for anything else.
func (s *Stream) Columns() (columns int) {
	if s.Terminal() {
		columns, _ = s.size()
	}
	return columns
}

// Broken is closed once a write has failed.
func (s *Stream) Broken() <-chan struct{} { return s.broken }

// Failure returns the error of the first write that failed, or nil.
func (s *Stream) Failure() error {
	select {
	case <-s.broken:
		return s.err
	default:
		return nil
	}
}

// Write passes bytes on as they are. On a terminal they should be whole lines.
func (s *Stream) Write(p []byte) (int, error) {
	lock := &s.writing
	if s.Terminal() {
		lock = &s.console.screen
	}
	lock.Lock()
	defer lock.Unlock()
	if s.Terminal() && s.console.drawn > 0 {
		_, _ = s.console.Err.to.Write(s.console.erase())
		defer s.console.draw()
	}
	n, err := s.to.Write(p)
	if err != nil {
		s.failOnce.Do(func() {
			s.err = err
			close(s.broken)
		})
	}
	return n, err
}

// Line prints one line.
func (s *Stream) Line(spans ...Span) {
	if s.Redirect != nil {
		s.Redirect(spans...)
		return
	}
	_, _ = s.Write(append(s.Append(nil, spans...), '\n'))
}

// Linef prints one plain line.
func (s *Stream) Linef(format string, args ...any) { s.Line(Plain.Textf(format, args...)) }

// Warn prints each warning on a line of its own.
func (s *Stream) Warn(warnings ...string) {
	for _, warning := range warnings {
		s.Line(Yellow.Text("warning: "), Plain.Text(warning))
	}
}

// Append adds spans to a buffer as Line would print them.
func (s *Stream) Append(buffer []byte, spans ...Span) []byte {
	for _, span := range spans {
		if s.colour && span.Style != Plain {
			buffer = fmt.Appendf(buffer, "\x1b[%dm%s\x1b[0m", span.Style, Escape(span.Text))
		} else {
			buffer = append(buffer, Escape(span.Text)...)
		}
	}
	return buffer
}

// ShowsStatus reports whether status lines are shown.
func (c *Console) ShowsStatus() bool { return c.Err.Terminal() && !dumb() }

// SetStatus replaces the status lines. Without any, it clears them.
func (c *Console) SetStatus(lines ...[]Span) {
	if !c.ShowsStatus() {
		return
	}
	c.screen.Lock()
	defer c.screen.Unlock()
	c.status = lines
	c.draw()
}

// erase returns what removes the status lines, and leaves the cursor where the first began.
func (c *Console) erase() []byte {
	if c.drawn == 0 {
		return nil
	}
	up := bytes.Repeat([]byte("\x1b[A"), c.drawn)
	c.drawn = 0
	return append(append([]byte{'\r'}, up...), "\x1b[J"...)
}

// draw keeps every line narrower than the terminal, since erase could not count one that wrapped.
func (c *Console) draw() {
	columns, rows := c.Err.size()
	frame := c.erase()
	for _, line := range c.status[:min(len(c.status), rows/2)] {
		frame = append(c.Err.Append(frame, fit(line, columns-1)...), '\n')
		c.drawn++
	}
	_, _ = c.Err.to.Write(frame)
}

// Escaping returns a writer that prints whole lines as Line does, for a logger.
func (s *Stream) Escaping() io.Writer { return escaping{s} }

type escaping struct{ to *Stream }

func (e escaping) Write(p []byte) (int, error) {
	var text []byte
	for line := range strings.Lines(string(p)) {
		text = append(e.to.Append(text, Plain.Text(strings.TrimSuffix(line, "\n"))), '\n')
	}
	_, err := e.to.Write(text)
	return len(p), err
}
