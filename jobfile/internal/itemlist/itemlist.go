// Package itemlist reads lists of items: lines, items that end in a zero byte, and tables with a header.
package itemlist

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

// Options say what kind of list a file is. The zero is one item on each line.
type Options struct {
	// Zero is set if each item ends in a zero byte.
	Zero bool
	// Header is set for a table. Its Delimiter is worked out unless it is given.
	Header    bool
	Delimiter rune
}

// List is the items of a file.
type List struct {
	Items []string
	// Format is nil if the items are plain text.
	Format   *messages.ItemFormat
	Warnings []error
}

// Read reads a list, from stdin if the path is "-".
func Read(path string, stdin io.Reader, options Options) (List, error) {
	file := source.Position{File: source.Name(path)}
	if options.Zero {
		return readZeroEnded(path, stdin, file)
	}
	text, err := source.ReadText(path, stdin, source.MaxRequestBytes)
	if _, notText := errors.AsType[source.NotTextError](err); notText && !options.Header {
		return List{}, fmt.Errorf("%w; or, for items that are any bytes, %s", err, zeroAdvice)
	} else if err != nil {
		return List{}, err
	}
	if i := strings.Index(text, "\x1b["); i >= 0 {
		return List{}, source.LineAt(file.File, text, i).Errorf(
			"has a terminal's colour codes: make the list again without colour, as with --color=never")
	}
	if options.Header {
		return readTable(file, text, options.Delimiter)
	}
	return readLines(file, text)
}

const zeroAdvice = "end each item with a zero byte, as find -print0 does, and give -0 (in a job file, zero: true)"

func readZeroEnded(path string, stdin io.Reader, file source.Position) (List, error) {
	data, err := source.ReadWhole(path, stdin, source.MaxRequestBytes)
	if err != nil {
		return List{}, err
	}
	if !bytes.Contains(data, []byte{0}) && bytes.Contains(data, []byte("\n")) {
		return List{}, file.Errorf("has lines and no zero byte: leave out -0, or make the list with find -print0")
	}
	var set Set
	for raw := range strings.SplitSeq(string(data), "\x00") {
		if raw == "" {
			continue
		}
		if err := set.Add(item.Escape(raw), tree.Field{At: file}); err != nil {
			return List{}, err
		}
	}
	list := set.List(tree.Field{At: file})
	list.Format = &messages.ItemFormat{AnyBytes: true}
	return list, nil
}

// readLines keeps rows exactly, and takes the spaces from around other lines.
func readLines(file source.Position, text string) (List, error) {
	var set Set
	// padded has the first line of each item that had spaces around it.
	padded := map[string]string{}
	allRows := isTabular(text)
	at := file
	for line := range strings.Lines(text) {
		at.Line++
		// Files that were joined end to end have byte-order marks in the middle.
		line = strings.Trim(line, "\n\ufeff")
		value := trim(line)
		if value == "" {
			continue
		}
		if allRows || strings.Contains(value, "\t") {
			value = line
		}
		if !set.seen[value] && value != line {
			padded[value] = line
		}
		if first := cmp.Or(padded[value], value); first != line {
			return List{}, at.Errorf("%s differs from the earlier %s only in the spaces around it, which a line "+
				"loses: remove one, or to keep both, %s", units.Quote(line), units.Quote(first), zeroAdvice)
		}
		if err := set.Add(value, tree.Field{At: at}); err != nil {
			return List{}, err
		}
	}
	return set.List(tree.Field{At: file}), nil
}

// isTabular reports whether some line has a tab between its words, and every line has as many tabs. A line such as
// "<TAB>adam" is then a row whose first column is empty.
func isTabular(text string) bool {
	tabs := -1
	hasRow := false
	for line := range strings.Lines(text) {
		words := trim(line)
		if words == "" {
			continue
		}
		count := strings.Count(line, "\t")
		if tabs >= 0 && count != tabs {
			return false
		}
		tabs = count
		hasRow = hasRow || strings.Contains(words, "\t")
	}
	return hasRow
}

func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
}
