package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf8"
)

// JSON prints a value, indented.
func JSON[T any](s *Stream, value T) error {
	text, err := appendJSON(nil, value, "  ")
	if err == nil {
		_, err = s.Write(append(text, '\n'))
	}
	return err
}

// JSONList prints a list as it comes, one element on each line.
type JSONList[T any] struct {
	to      *Stream
	endless bool
	begun   bool
}

// NewJSONList begins an array. An endless list could never close one, so it is JSON Lines instead.
func NewJSONList[T any](to *Stream, endless bool) *JSONList[T] {
	return &JSONList[T]{to: to, endless: endless}
}

// Add prints elements.
func (l *JSONList[T]) Add(elements []T) (err error) {
	var text []byte
	for _, element := range elements {
		switch {
		case l.endless:
		case l.begun:
			text = append(text, ",\n  "...)
		default:
			text = append(text, "[\n  "...)
		}
		l.begun = true
		if text, err = appendJSON(text, element, ""); err != nil {
			return err
		}
		if l.endless {
			text = append(text, '\n')
		}
	}
	_, err = l.to.Write(text)
	return err
}

// Close ends the array.
func (l *JSONList[T]) Close() (err error) {
	switch {
	case l.endless:
	case l.begun:
		_, err = l.to.Write([]byte("\n]\n"))
	default:
		_, err = l.to.Write([]byte("[]\n"))
	}
	return err
}

func appendJSON[T any](buffer []byte, value T, indent string) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	return appendEncoded(buffer, bytes.TrimSpace(text.Bytes())), nil
}

// appendEncoded escapes the controls above the space, which an encoder does not. They can occur only in strings.
func appendEncoded(buffer, text []byte) []byte {
	for _, r := range string(text) {
		if r > ' ' && needsEscape(r) {
			buffer = fmt.Appendf(buffer, `\u%04x`, r)
		} else {
			buffer = utf8.AppendRune(buffer, r)
		}
	}
	return buffer
}

// EscapingJSON is Escaping, for a logger that writes JSON.
func (s *Stream) EscapingJSON() io.Writer { return escapingJSON{s} }

type escapingJSON struct{ to *Stream }

func (e escapingJSON) Write(p []byte) (int, error) {
	_, err := e.to.Write(appendEncoded(nil, p))
	return len(p), err
}
