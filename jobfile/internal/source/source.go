// Package source reads users' files, and names places in them for messages. It is the only place where the bytes of a
// file become text.
package source

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// Stdin is the path that stands for standard input.
	Stdin = "-"
	// MaxFileBytes is the limit of a job file, and of each file that an importer reads.
	MaxFileBytes = 16 << 20
	// MaxRequestBytes leaves room for the rest of a request within the 64 MiB that the API takes.
	MaxRequestBytes = 63 << 20
	// unmarkedUTF16 is about a file in which one half of each of the first two characters is zero.
	unmarkedUTF16 = "looks like UTF-16 with no byte-order mark: save it as UTF-8, as with iconv -f UTF-16%s -t UTF-8"
)

// ErrTooLarge is about a file that is over its limit.
var ErrTooLarge = errors.New("is too large")

// NotTextError is about a file that has zero bytes, or bytes that are no characters.
type NotTextError struct{ error }

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// ReadText returns a file as UTF-8 with line feeds. The file is UTF-8, unless a byte-order mark says that it is UTF-16.
func ReadText(path string, stdin io.Reader, limit int) (string, error) {
	at := Position{File: Name(path)}
	data, err := ReadWhole(path, stdin, limit)
	switch {
	case err != nil:
		return "", err
	case bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff")):
		return "", at.Errorf("is UTF-32: save it as UTF-8")
	case bytes.HasPrefix(data, []byte("PK\x03\x04")), bytes.HasPrefix(data, []byte("\x1f\x8b")):
		return "", at.Errorf("is an archive or a spreadsheet, not text: unpack it, or save it as UTF-8 text")
	case len(data) >= 4 && data[0] != 0 && data[1] == 0 && data[2] != 0 && data[3] == 0:
		return "", NotTextError{at.Errorf(unmarkedUTF16, "LE")}
	case len(data) >= 4 && data[0] == 0 && data[1] != 0 && data[2] == 0 && data[3] != 0:
		return "", at.Errorf(unmarkedUTF16, "BE")
	}
	decoded, _, err := transform.Bytes(utf.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", at.Errorf("cannot be read: %w", err)
	}
	text := lineEnds.Replace(string(decoded))
	if i := strings.IndexByte(text, 0); i >= 0 {
		return "", NotTextError{LineAt(at.File, text, i).Errorf(
			"has a NUL byte, so it is not text: save it as UTF-8, with line breaks between the lines")}
	}
	// Damage reads as U+FFFD. Only in a file that is sound UTF-8 is that character known to be meant.
	if i := strings.IndexRune(text, utf8.RuneError); i >= 0 && !utf8.Valid(data) {
		return "", NotTextError{LineAt(at.File, text, i).Errorf(
			"this line is not valid UTF-8 or UTF-16: save the file as UTF-8")}
	}
	return text, nil
}

// ReadWhole returns a file as it is, and refuses one that is over a limit.
func ReadWhole(path string, stdin io.Reader, limit int) ([]byte, error) {
	at := Position{File: Name(path)}
	data, err := ReadBytes(path, stdin, limit+1)
	switch {
	case err != nil:
		return nil, at.Errorf("cannot be read: %w", Cause(err))
	case len(data) > limit:
		return nil, at.Errorf("%w (the limit is %d MiB)", ErrTooLarge, limit>>20)
	}
	return data, nil
}

// ReadBytes returns a file as it is, up to a limit.
func ReadBytes(path string, stdin io.Reader, limit int) ([]byte, error) {
	from := stdin
	if path != Stdin {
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

// Cause strips the operation and the path from an error, for a message that names the file itself.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// Name returns what messages call the file at a path.
func Name(path string) string {
	if path == Stdin {
		return "standard input"
	}
	return path
}

// Origin says where a job file is.
type Origin struct {
	// Path is recorded with its services, and Dir is where their tasks start. Both are absolute.
	Path, Dir string
	// Base is Dir as the user spells it, for messages about the files that this one names.
	Base string
}

// OriginOf returns the origin of the file at a path.
func OriginOf(path string) (origin Origin, err error) {
	// A pipe, such as a shell's <(...), is in no directory that means anything.
	origin = Origin{Path: Name(path), Base: "."}
	if info, missing := os.Stat(path); path != Stdin && missing == nil && info.Mode().IsRegular() {
		origin.Base = filepath.Dir(path)
		origin.Path, err = filepath.Abs(path)
	}
	if err == nil {
		origin.Dir, err = filepath.Abs(origin.Base)
	}
	if err != nil {
		return Origin{}, fmt.Errorf("cannot tell which directory it is in: %w", err)
	}
	if !utf8.ValidString(origin.Path) || !utf8.ValidString(origin.Dir) {
		return Origin{}, errors.New("its path is not UTF-8: rename the file or its directory")
	}
	return origin, nil
}

// Resolve returns a path that a file in a directory names.
func Resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// Position is a line of a file, or a whole file if the line is zero.
type Position struct {
	File string
	Line int
}

// LineAt returns the position of a byte of a file's text.
func LineAt(file, text string, offset int) Position {
	return Position{file, 1 + strings.Count(text[:offset], "\n")}
}

// Lines yields the lines of a file that are not blank, without the spaces around them.
func Lines(file, text string) iter.Seq2[Position, string] {
	return func(yield func(Position, string) bool) {
		at := Position{File: file}
		for line := range strings.Lines(text) {
			at.Line++
			// Files that were joined end to end have byte-order marks in the middle.
			line = strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
			if line != "" && !yield(at, line) {
				return
			}
		}
	}
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Errorf returns an error that begins with the position.
func (p Position) Errorf(format string, args ...any) error {
	if p.File == "" {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

// Pattern returns an expression that is compiled when it is first used, so that daemons never pay for it.
func Pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
