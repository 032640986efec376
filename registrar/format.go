package registrar

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"

	"github.com/golang/snappy"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/storage"
)

// A record or a checkpoint's chunk is a format version and a CRC-32C of the rest, both big-endian
// and of 32 bits, and then Effects. The version rises when an older Troupe would misread the data.
//
// Large Effects are packed: a zero, with which no message begins, and then a Snappy block. Tasks shrink to
// a third, and etcd copies what it is given a dozen times.
const (
	format     = 1
	headerSize = 8

	packedMark = 0
	packFrom   = 8 << 10
	// maxPacking is beyond what Snappy can reach, whose best is 64 bytes from 3.
	maxPacking = 22
)

// scratch has room for a record before and after it is packed.
type scratch struct{ plain, packed []byte }

var scratches = sync.Pool{New: func() any { return &scratch{} }}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func encode(effects *plumbing.Effects) ([]byte, error) {
	room := scratches.Get().(*scratch)
	defer scratches.Put(room)
	body, err := appendEffects(room.plain[:0], effects)
	if err != nil {
		return nil, fmt.Errorf("encode effects: %w", err)
	}
	room.plain = body
	if most := snappy.MaxEncodedLen(len(body)); len(body) >= packFrom && most > 0 {
		room.packed = append(slices.Grow(room.packed[:0], 1+most), packedMark)
		if block := snappy.Encode(room.packed[1:1+most], body); len(block) < len(body)-len(body)/8 {
			body = room.packed[:1+len(block)]
		}
	}
	data := append(make([]byte, headerSize, headerSize+len(body)), body...)
	binary.BigEndian.PutUint32(data, format)
	binary.BigEndian.PutUint32(data[4:], crc32.Checksum(data[headerSize:], castagnoli))
	return data, nil
}

func decode(data []byte) (*plumbing.Effects, error) {
	if len(data) < headerSize {
		return nil, fmt.Errorf("%w: a record is cut short", storage.ErrUnreadable)
	}
	if version := binary.BigEndian.Uint32(data); version != format {
		return nil, fmt.Errorf("%w: it is in format %d and this Troupe reads format %d; use a newer Troupe", storage.ErrUnreadable, version, format)
	}
	if binary.BigEndian.Uint32(data[4:]) != crc32.Checksum(data[headerSize:], castagnoli) {
		return nil, fmt.Errorf("%w: a record fails its checksum", storage.ErrUnreadable)
	}
	effects := &plumbing.Effects{}
	body, err := unpack(data)
	if err == nil {
		err = proto.Unmarshal(body, effects)
	}
	if err == nil {
		err = checkShape(effects)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", storage.ErrUnreadable, err)
	}
	return effects, nil
}

func packed(data []byte) bool { return len(data) > headerSize && data[headerSize] == packedMark }

// unpackedSize measures a record by what it takes to replay it.
func unpackedSize(data []byte) int {
	if packed(data) {
		if size, err := snappy.DecodedLen(data[headerSize+1:]); err == nil {
			return headerSize + size
		}
	}
	return len(data)
}

func unpack(data []byte) ([]byte, error) {
	switch {
	case !packed(data):
		return data[headerSize:], nil
	case unpackedSize(data) > maxPacking*len(data):
		return nil, errors.New("a packed record claims more than it can hold")
	}
	return snappy.Decode(nil, data[headerSize+1:])
}

// checkShape refuses a kind of object from a newer Troupe. Unlike a field, which stays with its object,
// it could not be kept, and the next checkpoint would drop it for good.
func checkShape(effects *plumbing.Effects) error {
	if effects == nil {
		return errors.New("a section has no effects")
	}
	for _, holder := range []proto.Message{effects, effects.Put, effects.Deleted} {
		if len(holder.ProtoReflect().GetUnknown()) > 0 {
			return errors.New("it has a kind of object that this Troupe does not know; use a newer Troupe")
		}
	}
	for _, section := range effects.Sections {
		if err := checkShape(section.Effects); err != nil {
			return err
		}
	}
	return nil
}
