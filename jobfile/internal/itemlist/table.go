package itemlist

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

// sampleRows is how many of a table's first rows decide its delimiter and its header.
const sampleRows = 50

// delimiters are those that are tried. The first wins if another fits too, since values seldom have tabs.
var delimiters = []rune{'\t', ',', ';', '|'}

var delimiterNames = map[rune]string{'\t': "tab", ',': "comma", ';': "semicolon", '|': "pipe", ' ': "space"}

// ParseDelimiter reads one character, or its name.
func ParseDelimiter(text string) (rune, error) {
	for delimiter, name := range delimiterNames {
		if strings.EqualFold(text, name) {
			return delimiter, nil
		}
	}
	delimiter, size := utf8.DecodeRuneInString(strings.Replace(text, `\t`, "\t", 1))
	if text != `\t` && size != len(text) || strings.ContainsRune("\"\r\n\x00\ufffd", delimiter) {
		return 0, errors.New("a delimiter is one character that is not a quote, such as , or ; or the word tab")
	}
	return delimiter, nil
}

func nameOf(delimiter rune) string { return cmp.Or(delimiterNames[delimiter], string(delimiter)) }

// readTable makes an item of each row below the header. The delimiter is zero if it is to be worked out.
func readTable(file source.Position, text string, delimiter rune) (List, error) {
	// Excel reads a first line such as "sep=;" as the name of the delimiter.
	first, rest, _ := strings.Cut(text, "\n")
	if named, found := strings.CutPrefix(strings.Trim(first, `"`), "sep="); found {
		if declared, err := ParseDelimiter(named); err == nil {
			delimiter = cmp.Or(delimiter, declared)
			text = "\n" + rest
		}
	}
	layout, err := findLayout(file, text, delimiter)
	if err != nil {
		return List{}, err
	}
	format, err := layout.format()
	if err != nil {
		return List{}, err
	}
	var set Set
	var doubts doubts
	for r, err := range rows(file, text, layout.delimiter) {
		if err != nil {
			return List{}, err
		}
		if r.at.Line <= layout.header.at.Line {
			continue
		}
		if err := layout.check(r); err != nil {
			return List{}, err
		}
		doubts.note(r)
		if err := set.Add(item.Row(r.values[:len(format.Columns)]), tree.Field{At: r.at}); err != nil {
			return List{}, err
		}
	}
	list := set.List(tree.Field{At: file})
	list.Format = format
	if layout.guessed {
		list.Warnings = append(list.Warnings, layout.header.at.Errorf("is taken for the header, and so is no item: "+
			"if the header is the line above, take any # off that, and put values that have a %s in quotes",
			nameOf(layout.delimiter)))
	}
	list.Warnings = append(list.Warnings, doubts.warnings()...)
	return list, nil
}

// doubts finds what a spreadsheet puts in a table for people, and a program may misread. Tasks get it as it is, since
// only the table's author knows what it means.
type doubts struct {
	commaNumber error
	last        row
}

var numberWithComma = source.Pattern(`^[-+]?([0-9][0-9.]*,[0-9]+|[0-9]{1,3}(,[0-9]{3})+(\.[0-9]+)?)$`)

func (d *doubts) note(r row) {
	d.last = r
	for _, value := range r.values {
		if d.commaNumber == nil && strings.Contains(value, ",") && numberWithComma().MatchString(value) {
			d.commaNumber = r.at.Errorf("tasks get %s as it is written: if it is a number, most programs need it "+
				"without a comma, and with a point before any decimals", units.Quote(value))
		}
	}
}

func (d *doubts) warnings() (warnings []error) {
	if d.commaNumber != nil {
		warnings = append(warnings, d.commaNumber)
	}
	totals := []string{"total", "totals", "grand total", "sum"}
	if len(d.last.values) > 1 && slices.Contains(totals, strings.ToLower(d.last.values[0])) {
		warnings = append(warnings, d.last.at.Errorf("looks like a row of totals, and is an item like the others"))
	}
	return warnings
}

// layout is a way to read a table.
type layout struct {
	delimiter rune
	header    row
	// guessed is set if the row above the header could be the header too.
	guessed bool
	// problem, if set, says why the table's first rows do not fit it.
	problem error
}

// findLayout returns the one layout that fits the table's first rows.
func findLayout(file source.Position, text string, delimiter rune) (layout, error) {
	if delimiter != 0 {
		given := layoutWith(file, text, delimiter, true)
		return given, given.problem
	}
	var all, tables []layout
	for _, candidate := range delimiters {
		l := layoutWith(file, text, candidate, false)
		all = append(all, l)
		if l.problem == nil && len(l.header.values) > 1 {
			tables = append(tables, l)
		}
	}
	switch {
	case len(tables) > 1 && tables[0].delimiter != '\t':
		return layout{}, tables[0].header.at.Errorf("its columns could be divided by %ss or by %ss: give --delimiter",
			nameOf(tables[0].delimiter), nameOf(tables[1].delimiter))
	case len(tables) > 0:
		return tables[0], nil
	}
	// It has one column only if no delimiter finds more. Otherwise the widest header tells best what is wrong.
	failed := slices.DeleteFunc(slices.Clone(all), func(l layout) bool { return l.problem == nil })
	if len(failed) == 0 {
		return all[0], nil
	}
	narrower := func(a, b layout) int { return cmp.Compare(len(a.header.values), len(b.header.values)) }
	return layout{}, slices.MaxFunc(failed, narrower).problem
}

// layoutWith finds the header of a table with a delimiter, which is certain if the user has given it.
func layoutWith(file source.Position, text string, delimiter rune, certain bool) layout {
	var sample []row
	var unreadable error
	for r, err := range rows(file, text, delimiter) {
		if err != nil || len(sample) == sampleRows {
			unreadable = err
			break
		}
		sample = append(sample, r)
	}
	if len(sample) == 0 {
		return layout{problem: cmp.Or(unreadable, file.Errorf("is empty, so it has no header"))}
	}
	at := headerIndex(sample, certain)
	l := layout{delimiter: delimiter, header: sample[at], guessed: at > 0 && mayBeHeader(sample[at-1], sample[at])}
	for _, r := range sample[at+1:] {
		l.problem = cmp.Or(l.problem, l.check(r))
	}
	l.problem = cmp.Or(l.problem, unreadable)
	return l
}

// headerIndex passes over the titles above a table's header. If it is not clear that there are any, the first row
// counts as the header.
func headerIndex(sample []row, certain bool) int {
	// The last row could only be the header of nothing.
	for i := 1; i < len(sample)-1; i++ {
		above, candidate := sample[i-1], sample[i]
		belowComment := isComment(above, candidate)
		isTitle := above.width() == 1 || belowComment
		if !isTitle && !candidate.afterGap {
			return 0
		}
		if candidate.filled() < 2 || isComment(candidate, sample[i+1]) {
			continue
		}
		// A spreadsheet pads a title to the table's width. A first line that is bare and unmarked may instead be the
		// header of one column, whose values happen to have the delimiter in them.
		marked := candidate.afterGap || len(above.values) > 1 || belowComment
		narrower := above.width() < candidate.width() || belowComment
		if narrower && !hasNumber(candidate) && (marked || certain || slices.ContainsFunc(sample[i+1:], hasNumber)) {
			return i
		}
		return 0
	}
	return 0
}

// isComment reports whether a row begins with "#", and is no header such as "#id,path" of the row below it.
func isComment(r, below row) bool {
	rest, marked := strings.CutPrefix(r.values[0], "#")
	fits := len(r.values) > 1 && len(r.values) == len(below.values) && r.filled() == len(r.values) && !below.afterGap
	return marked && (!fits || strings.ContainsAny(rest, " #"))
}

// mayBeHeader reports whether a row that was passed over could as well be the header, with the next as an item.
func mayBeHeader(r, next row) bool {
	oneColumn := len(r.values) == 1 && !strings.HasPrefix(r.values[0], "#")
	return !next.afterGap && (oneColumn || r.width() == next.width())
}

var number = source.Pattern(`^[-+]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$`)

func hasNumber(r row) bool { return slices.ContainsFunc(r.values, number().MatchString) }

// check refuses a row that lacks a column of the header, or has a value beyond them.
func (l layout) check(r row) error {
	columns := l.header.width()
	switch {
	case columns == 1 && r.width() > 1:
		return r.at.Errorf("has a %s, but the header on line %d names one column: remove that line if it is a title, "+
			"or else put this value in quotes, or give another --delimiter", nameOf(l.delimiter), l.header.at.Line)
	case len(r.values) < columns:
		return r.at.Errorf("has %s, but the header on line %d has %d columns: add the rest, or remove the line",
			units.Count(len(r.values), "value"), l.header.at.Line, columns)
	case r.width() > columns:
		return r.at.Errorf("has %d values, but the header on line %d names %d columns: name them all, or put a "+
			"value that has a %s in quotes", r.width(), l.header.at.Line, columns, nameOf(l.delimiter))
	}
	return nil
}

// format names the variable of each column.
func (l layout) format() (*messages.ItemFormat, error) {
	format := &messages.ItemFormat{}
	headings := map[string]string{}
	for i, heading := range l.header.values[:l.header.width()] {
		// A whole number may be a year. Any other is a value.
		if _, err := strconv.ParseUint(heading, 10, 64); err != nil && number().MatchString(heading) {
			return nil, l.header.at.Errorf("%s is no name for a column: begin the list with a line that names them",
				units.Quote(heading))
		}
		words := strings.FieldsFunc(heading, func(r rune) bool { return !syntax.IsAlphanumeric(r) && r != '_' })
		name := cmp.Or(strings.ToUpper(strings.Join(words, "_")), fmt.Sprint(i+1))
		if other, taken := headings[name]; taken {
			return nil, l.header.at.Errorf("the columns %s and %s would both be %s_%s: rename one", units.Quote(other),
				units.Quote(heading), item.Variable, name)
		}
		headings[name] = heading
		format.Columns = append(format.Columns, name)
	}
	return format, nil
}
