package console

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// styled matches a span that Append has coloured, or the plain text between two.
var styled = regexp.MustCompile("\x1b\\[([0-9]+)m([^\x1b]*)\x1b\\[0m|[^\x1b]+")

// Screen is a result on a terminal that is drawn again in its place. It changes none of the terminal's
// modes, so the program may end at any moment, and the last picture stays.
type Screen struct {
	to    *Stream
	shown []string
}

// NewScreen returns nil for a stream on which nothing can be drawn again.
func NewScreen(to *Stream) *Screen {
	if !to.Terminal() || dumb() {
		return nil
	}
	return &Screen{to: to}
}

// Show replaces the picture with what draw prints, cut to the terminal's size.
func (s *Screen) Show(draw func(*Stream)) {
	var text bytes.Buffer
	draw(&Stream{to: &text, colour: s.to.colour, broken: make(chan struct{})})
	lines := slices.Collect(strings.Lines(text.String()))
	// The cursor rests on the last row, and could not go back to a line that has scrolled away or wrapped.
	columns, rows := s.to.size()
	if room := max(rows-1, 2); len(lines) > room {
		lines = append(lines[:room-1], fmt.Sprintf("and %d more lines", len(lines)-room+1))
	}
	for i, line := range lines {
		lines[i] = string(s.to.Append(nil, fit(spansOf(strings.TrimSuffix(line, "\n")), columns-1)...))
	}
	if slices.Equal(lines, s.shown) {
		return
	}
	// Each line is erased only as it is written, so that nothing flickers.
	frame := "\r" + strings.Repeat("\x1b[A", len(s.shown)) + strings.Join(append(lines, ""), "\x1b[K\n") + "\x1b[J"
	s.shown = lines
	_, _ = s.to.Write([]byte(frame))
}

// spansOf undoes Append.
func spansOf(line string) (spans []Span) {
	for _, match := range styled.FindAllStringSubmatch(line, -1) {
		if style, err := strconv.Atoi(match[1]); err == nil {
			spans = append(spans, Style(style).Text(match[2]))
		} else {
			spans = append(spans, Plain.Text(match[0]))
		}
	}
	return spans
}
