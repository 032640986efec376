// Package item says how an item is stored, and how a task gets it back. A stored item is always UTF-8: a row of a table
// is one line of CSV, and a byte that is not UTF-8 is a character that stands for it.
package item

import (
	"encoding/csv"
	"strings"
	"unicode/utf8"

	"github.com/troupe/troupe/messages"
)

const (
	// Variable is the environment variable that has a task's item. That of a column adds an underscore and its name.
	Variable = "TROUPE_ITEM"
	// escapeBase plus a byte from 0x80 up stands for that byte. These are the last 128 code points of Unicode, which
	// have no meaning of their own.
	escapeBase = 0x10FF00
)

func isEscape(r rune) bool { return r >= escapeBase+utf8.RuneSelf }

// Escape returns the stored form of any bytes. Text is its own stored form.
func Escape(raw string) string {
	if utf8.ValidString(raw) && !strings.ContainsFunc(raw, isEscape) {
		return raw
	}
	var stored strings.Builder
	for raw != "" {
		r, size := utf8.DecodeRuneInString(raw)
		if r == utf8.RuneError && size == 1 || isEscape(r) {
			stored.WriteRune(escapeBase + rune(raw[0]))
			size = 1
		} else {
			stored.WriteString(raw[:size])
		}
		raw = raw[size:]
	}
	return stored.String()
}

// Unescape undoes Escape.
func Unescape(stored string) string {
	if !strings.ContainsFunc(stored, isEscape) {
		return stored
	}
	var raw strings.Builder
	for _, r := range stored {
		if isEscape(r) {
			raw.WriteByte(byte(r - escapeBase))
		} else {
			raw.WriteRune(r)
		}
	}
	return raw.String()
}

// Value returns an item as its task gets it. The format may be nil.
func Value(format *messages.ItemFormat, stored string) string {
	if format.GetAnyBytes() {
		return Unescape(stored)
	}
	return stored
}

// Row returns the item for a row of a table. With one column that is the value itself.
func Row(values []string) string {
	if len(values) == 1 {
		return values[0]
	}
	var line strings.Builder
	for i, value := range values {
		if i > 0 {
			line.WriteByte(',')
		}
		// A csv.Writer would do the same, but allocates 4 KiB for each row.
		if strings.ContainsAny(value, ",\"\r\n") {
			value = `"` + strings.ReplaceAll(value, `"`, `""`) + `"`
		}
		line.WriteString(value)
	}
	return line.String()
}

// Columns returns an item's value for each column of its format, or false if it is no such row.
func Columns(format *messages.ItemFormat, stored string) ([]string, bool) {
	count := len(format.GetColumns())
	switch {
	case count == 0:
		return nil, true
	case count == 1:
		return []string{stored}, true
	case !strings.Contains(stored, `"`):
		values := strings.Split(stored, ",")
		return values, len(values) == count
	}
	rows, err := csv.NewReader(strings.NewReader(stored)).ReadAll()
	if err != nil || len(rows) != 1 {
		return nil, false
	}
	return rows[0], len(rows[0]) == count
}
