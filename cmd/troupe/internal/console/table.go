package console

import (
	"bytes"
	"strings"
)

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
