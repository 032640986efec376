package jobfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	stdinPath     = "-"
	byteOrderMark = "\ufeff"
)

var (
	errTooLarge = errors.New("is too large")
	lineEnds    = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
)

func displayName(path string) string {
	if path == stdinPath {
		return "standard input"
	}
	return path
}

// readText returns a file as UTF-8 with line feeds and no byte-order mark, however it was saved.
func readText(path string, stdin io.Reader, limit int) (string, error) {
	at := position{file: displayName(path)}
	data, err := readBytes(path, stdin, limit+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	switch {
	case err != nil:
		return "", at.errorf("cannot be read: %w", err)
	case len(data) > limit:
		return "", at.errorf("%w (the limit is %d MiB)", errTooLarge, limit>>20)
	case bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff")):
		return "", at.errorf("is UTF-32: save it as UTF-8")
	case bytes.HasPrefix(data, []byte("PK\x03\x04")), bytes.HasPrefix(data, []byte("\x1f\x8b")):
		return "", at.errorf("is an archive or a spreadsheet, not text: unpack it, or save it as UTF-8 text")
	}
	if order := utf16Order(data); order != nil {
		data = fromUTF16(data, order)
	}
	text := lineEnds.Replace(strings.TrimPrefix(string(data), byteOrderMark))
	for i, r := range text {
		switch {
		case r == 0:
			return "", lineAt(at.file, text, i).errorf("has a NUL byte, so it is not text: save it as UTF-8, with line breaks between the lines")
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)):
			return "", lineAt(at.file, text, i).errorf("this line is not valid UTF-8 or UTF-16: save the file as UTF-8")
		}
	}
	return text, nil
}

func readBytes(path string, stdin io.Reader, limit int) ([]byte, error) {
	from := stdin
	if path != stdinPath {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	}
	if from == nil {
		return nil, os.ErrClosed
	}
	return io.ReadAll(io.LimitReader(from, int64(limit)))
}

// utf16Order returns the byte order of UTF-16, or nil for anything else. Text without a byte-order
// mark is known by the zero halves of its first two characters.
func utf16Order(data []byte) binary.ByteOrder {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		ascii := func(i int) bool {
			return len(data) >= i+2 && order.Uint16(data[i:]) > 0 && order.Uint16(data[i:]) < utf8.RuneSelf
		}
		marked := len(data) >= 2 && order.Uint16(data) == 0xfeff
		if marked || ascii(0) && ascii(2) && len(data)%2 == 0 {
			return order
		}
	}
	return nil
}

// fromUTF16 converts to UTF-8. At the first damage it ends with a byte that is not UTF-8 either.
func fromUTF16(data []byte, order binary.ByteOrder) []byte {
	const damage = 0xff
	text := make([]byte, 0, len(data)/2)
	for len(data) > 0 {
		if len(data) < 2 {
			return append(text, damage)
		}
		r := rune(order.Uint16(data))
		data = data[2:]
		if utf16.IsSurrogate(r) {
			if len(data) < 2 {
				return append(text, damage)
			}
			r = utf16.DecodeRune(r, rune(order.Uint16(data)))
			if r == utf8.RuneError {
				return append(text, damage)
			}
			data = data[2:]
		}
		text = utf8.AppendRune(text, r)
	}
	return text
}

func lineAt(file, text string, offset int) position {
	return position{file, 1 + strings.Count(text[:offset], "\n")}
}

// quote shows a user's text in a message: on one line, and cut short if it is long.
func quote(text string) string {
	const shown = 60
	if utf8.RuneCountInString(text) > shown {
		return fmt.Sprintf("%.*q...", shown, text)
	}
	return strconv.Quote(text)
}
