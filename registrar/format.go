package registrar

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/golang/snappy"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/storage"
)

// A record or a checkpoint's chunk is a format version and a CRC-32C of the rest, both big-endian
// and of 32 bits, and then Effects. The version rises when an older Troupe would misread the data.
//
// Large Effects are compressed: a zero, with which no message begins, and then a Snappy block. That pays because
// tasks shrink to a third, and etcd copies what it is given a dozen times.
const (
	format     = 1
	headerSize = 8

	compressedMark = 0
	compressFrom   = 8 << 10
	// maxCompression is more than Snappy can reach, whose best is to make 64 bytes into 3.
	maxCompression = 22
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func encode(effects *plumbing.Effects) ([]byte, error) {
	data, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(make([]byte, headerSize), effects)
	if err != nil {
		return nil, fmt.Errorf("encode effects: %w", err)
	}
	data = compress(data)
	binary.BigEndian.PutUint32(data, format)
	binary.BigEndian.PutUint32(data[4:], crc32.Checksum(data[headerSize:], castagnoli))
	return data, nil
}

// compress returns a record as it is, unless it is large and would shrink by an eighth. The header is yet to be filled.
func compress(data []byte) []byte {
	body := data[headerSize:]
	most := snappy.MaxEncodedLen(len(body))
	if len(body) < compressFrom || most < 0 {
		return data
	}
	smaller := make([]byte, headerSize+1+most)
	smaller[headerSize] = compressedMark
	block := snappy.Encode(smaller[headerSize+1:], body)
	if len(block) >= len(body)-len(body)/8 {
		return data
	}
	return smaller[:headerSize+1+len(block)]
}

func decode(data []byte) (*plumbing.Effects, error) {
	if len(data) < headerSize {
		return nil, fmt.Errorf("%w: a record is cut short", storage.ErrUnreadable)
	}
	if version := binary.BigEndian.Uint32(data); version != format {
		return nil, fmt.Errorf("%w: it is in format %d and this Troupe reads format %d; use a newer Troupe",
			storage.ErrUnreadable, version, format)
	}
	if binary.BigEndian.Uint32(data[4:]) != crc32.Checksum(data[headerSize:], castagnoli) {
		return nil, fmt.Errorf("%w: a record fails its checksum", storage.ErrUnreadable)
	}
	effects := &plumbing.Effects{}
	body, err := uncompress(data)
	if err == nil {
		err = proto.Unmarshal(body, effects)
	}
	if err == nil {
		err = checkKinds(effects)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", storage.ErrUnreadable, err)
	}
	return effects, nil
}

func compressed(data []byte) bool {
	return len(data) > headerSize && data[headerSize] == compressedMark
}

// uncompressedSize is the size of a record as it is replayed.
func uncompressedSize(data []byte) int {
	if compressed(data) {
		if size, err := snappy.DecodedLen(data[headerSize+1:]); err == nil {
			return headerSize + size
		}
	}
	return len(data)
}

func uncompress(data []byte) ([]byte, error) {
	switch {
	case !compressed(data):
		return data[headerSize:], nil
	case uncompressedSize(data) > maxCompression*len(data):
		return nil, errors.New("a packed record claims more than it can hold")
	}
	return snappy.Decode(nil, data[headerSize+1:])
}

// checkKinds refuses a kind of object from a newer Troupe. Unlike a field, which stays with its object,
// it could not be kept, and the next checkpoint would drop it for good.
func checkKinds(effects *plumbing.Effects) error {
	if effects == nil {
		return errors.New("a section has no effects")
	}
	for _, holder := range []proto.Message{effects, effects.Put, effects.Deleted} {
		if len(holder.ProtoReflect().GetUnknown()) > 0 {
			return errors.New("it has a kind of object that this Troupe does not know; use a newer Troupe")
		}
	}
	for _, section := range effects.Sections {
		if err := checkKinds(section.Effects); err != nil {
			return err
		}
	}
	return nil
}
