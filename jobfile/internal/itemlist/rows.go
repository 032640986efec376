package itemlist

import (
	"encoding/csv"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/source"
)

// row is a record of a table that has at least one value.
type row struct {
	at     source.Position
	values []string
	// afterGap is set if an empty line or row comes before it.
	afterGap bool
}

// filled counts the values that are not empty.
func (r row) filled() int {
	count := 0
	for _, value := range r.values {
		if value != "" {
			count++
		}
	}
	return count
}

// width counts the values up to the last that is not empty.
func (r row) width() int {
	width := len(r.values)
	for width > 0 && r.values[width-1] == "" {
		width--
	}
	return width
}

// rows yields the rows of a table. A value without quotes loses the spaces around it, and may have quotes within.
func rows(file source.Position, text string, delimiter rune) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		reader := csv.NewReader(strings.NewReader(text))
		reader.Comma = delimiter
		reader.FieldsPerRecord = -1
		reader.LazyQuotes = true
		// The reader would take a delimiter that is white space for such a space too.
		reader.TrimLeadingSpace = delimiter != '\t' && delimiter != ' '
		lines := lineFinder{rest: text, number: 1}
		for lastEnd := int64(0); ; {
			start := reader.InputOffset()
			values, err := reader.Read()
			if errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(row{}, file.Errorf("%w", err))
				return
			}
			r := row{at: file, values: values, afterGap: start != lastEnd || text[start] == '\n'}
			r.at.Line, _ = reader.FieldPos(0)
			for i, value := range values {
				written := lines.from(reader.FieldPos(i))
				if !strings.HasPrefix(written, `"`) {
					values[i] = trim(value)
				} else if !strings.HasPrefix(written, `"`+strings.ReplaceAll(value, `"`, `""`)+`"`) {
					// With LazyQuotes the reader has taken all that follows, up to the next quote, for this value.
					yield(row{}, r.at.Errorf(`value %d begins with a quote, and does not end with one: `+
						`put all of it in quotes, and write "" for a quote within`, i+1))
					return
				}
			}
			if !slices.ContainsFunc(values, func(value string) bool { return trim(value) != "" }) {
				continue
			}
			lastEnd = reader.InputOffset()
			if !yield(r, nil) {
				return
			}
		}
	}
}

// lineFinder finds positions in a text, which must be asked for in order.
type lineFinder struct {
	// rest is the text from the start of the line that has the number.
	rest   string
	number int
}

// from returns the text from a line and a column on. Both count from 1.
func (f *lineFinder) from(line, column int) string {
	for ; f.number < line; f.number++ {
		_, f.rest, _ = strings.Cut(f.rest, "\n")
	}
	return f.rest[min(column-1, len(f.rest)):]
}
