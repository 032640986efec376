package layout

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/troupe/troupe/registrar/storage"
)

// Format is the version of the layout that this package reads and writes.
const Format = "1"

// FormatKey is the key that holds the layout's version.
const FormatKey = "format"

// HeadKey is the key that every append changes. It sorts straight after the last record, so that in a
// B-tree an append dirties one leaf.
const HeadKey = "log/head"

const (
	checkpointKey = "checkpoint"

	records      = "log/"
	recordPieces = "piece/"
	chunkPieces  = "chunk/"
)

// The first byte of a piece.
const (
	continues byte = iota
	ends
)

// CheckFormat refuses a stored format version other than [Format].
func CheckFormat(stored []byte) error {
	text := strings.TrimSpace(string(stored))
	if text == Format {
		return nil
	}
	if version, err := strconv.ParseUint(text, 10, 64); err == nil && version > 0 {
		return fmt.Errorf("%w: it was written by a newer Troupe (format %d, and this one reads format %s); "+
			"upgrade Troupe", storage.ErrUnreadable, version, Format)
	}
	return Damaged("its format version is %.20q", text)
}

// Damaged returns an error that wraps [storage.ErrUnreadable] and describes the damage.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", storage.ErrUnreadable, fmt.Sprintf(format, args...))
}

func numbered(prefix string, n uint64) string { return fmt.Sprintf("%s%016x", prefix, n) }

// past returns a key that sorts after all that begin with prefix, and before any later one.
func past(prefix string) string { return prefix + "~" }

func under(prefix string) Range { return Range{prefix, past(prefix)} }

// except returns what is left of r without the keys that begin with prefix.
func (r Range) except(prefix string) []Range {
	return []Range{{r.From, prefix}, {past(prefix), r.To}}
}

func encode(numbers ...uint64) []byte {
	value := make([]byte, 0, 8*len(numbers))
	for _, n := range numbers {
		value = binary.BigEndian.AppendUint64(value, n)
	}
	return value
}

// decode reads the numbers at the start of a key's value, and returns the rest.
func decode(key string, value []byte, numbers ...*uint64) ([]byte, error) {
	if len(value) < 8*len(numbers) {
		return nil, Damaged("the key %s is missing or cut short", key)
	}
	for _, n := range numbers {
		*n, value = binary.BigEndian.Uint64(value), value[8:]
	}
	return value, nil
}

func decodeHead(value []byte) (storage.Head, error) {
	var head storage.Head
	_, err := decode(HeadKey, value, &head.Version, &head.Batch)
	return head, err
}

// versionIn holds while the version that begins a key's value is at least from and less than to.
// Such a value is longer than its version, so it sorts above it.
func versionIn(key string, from, to uint64) Condition {
	return Condition{Key: key, Above: encode(from), Below: encode(to)}
}

// manifest names the pieces of one record or checkpoint.
type manifest struct{ version, writer, pieces uint64 }

func decodeCheckpoint(value []byte) (manifest, error) {
	var m manifest
	_, err := decode(checkpointKey, value, &m.version, &m.writer, &m.pieces)
	return m, err
}

// prefix begins the keys of the manifest's pieces, in the area recordPieces or chunkPieces.
func (m manifest) prefix(area string) string {
	return fmt.Sprintf("%s%016x/%016x/", area, m.version, m.writer)
}

// record is an entry of the log. It has data or pieces, never both.
type record struct {
	manifest
	prev uint64
	data []byte
}

func decodeRecord(key string, value []byte) (r record, err error) {
	if r.version, err = strconv.ParseUint(strings.TrimPrefix(key, records), 16, 64); err != nil {
		return r, Damaged("the key %q names no record", key)
	}
	r.data, err = decode(key, value, &r.prev, &r.writer, &r.pieces)
	return r, err
}
