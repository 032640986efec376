package console

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// Style is how a span looks on a terminal with colour.
type Style int

// The styles are numbered as terminals number them.
const (
	Plain  Style = 0
	Bold   Style = 1
	Faint  Style = 2
	Red    Style = 31
	Green  Style = 32
	Yellow Style = 33
	Cyan   Style = 36
)

// Span is text in one style.
type Span struct {
	Style Style
	Text  string
}

// Text makes a span.
func (s Style) Text(text string) Span { return Span{Style: s, Text: text} }

// Textf makes a span as fmt.Sprintf does.
func (s Style) Textf(format string, args ...any) Span { return s.Text(fmt.Sprintf(format, args...)) }

// needsEscape reports whether a character moves the cursor, begins a control sequence or reorders text.
func needsEscape(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Escape spells out control characters, and bytes that are not UTF-8, as a Go string would.
func Escape(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, needsEscape) {
		return text
	}
	var escaped strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		character := text[:size]
		if needsEscape(r) || r == utf8.RuneError && size == 1 {
			character = strings.Trim(strconv.Quote(character), `"`)
		}
		escaped.WriteString(character)
		text = text[size:]
	}
	return escaped.String()
}

// Width is how many columns a text takes once it is escaped.
func Width(text string) int {
	columns := 0
	for _, r := range Escape(text) {
		columns += runeWidth(r)
	}
	return columns
}

func runeWidth(r rune) int {
	if r < utf8.RuneSelf {
		return 1
	}
	if unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf) {
		return 0
	}
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

// Clip escapes a text and shortens it to a number of columns, marking the cut.
func Clip(text string, columns int) string {
	text = Escape(text)
	if Width(text) <= columns {
		return text
	}
	for at, r := range text {
		columns -= runeWidth(r)
		if columns < 1 {
			return text[:at] + "…"
		}
	}
	return text
}

// fit shortens a line to a number of columns.
func fit(line []Span, columns int) []Span {
	var fitted []Span
	for _, span := range line {
		if columns <= 0 {
			break
		}
		span.Text = Clip(span.Text, columns)
		columns -= Width(span.Text)
		fitted = append(fitted, span)
	}
	return fitted
}

const (
	gutter = 2
	// maxPadding keeps one very long cell from widening every row.
	maxPadding = 100
)

// Table prints rows in aligned columns, beneath a header if there is one. An empty cell that has
// others after it shows as a dash, so that fields can be counted.
func (s *Stream) Table(header []string, rows [][]Span) {
	if len(header) > 0 {
		titles := make([]Span, len(header))
		for i, title := range header {
			titles[i] = Bold.Text(title)
		}
		rows = append([][]Span{titles}, rows...)
	}
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 1)
			}
			widths[i] = max(widths[i], min(Width(cell.Text), maxPadding))
		}
	}

	var text []byte
	for _, row := range rows {
		for i, cell := range row {
			if cell.Text == "" && i < len(row)-1 {
				cell = Faint.Text("-")
			}
			if cell.Text != "" {
				text = s.Append(text, cell)
				text = append(text, strings.Repeat(" ", max(widths[i]-Width(cell.Text), 0)+gutter)...)
			}
		}
		text = append(bytes.TrimRight(text, " "), '\n')
	}
	_, _ = s.Write(text)
}
