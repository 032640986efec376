package console

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// JSON prints a value, indented.
func JSON[T any](s *Stream, value T) error { return encode(s, value, "  ") }

// JSONLine prints a value on one line.
func JSONLine[T any](s *Stream, value T) error { return encode(s, value, "") }

func encode[T any](s *Stream, value T, indent string) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// The encoder escapes only the controls below the space. The others can occur only in strings.
	safe := make([]byte, 0, text.Len())
	for _, r := range text.String() {
		if r > ' ' && hazardous(r) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = append(safe, string(r)...)
		}
	}
	_, err := s.Write(safe)
	return err
}
