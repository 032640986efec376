package registrar

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
)

// A record or a checkpoint's chunk is a format version and a CRC-32C of the rest, both big-endian
// and of 32 bits, and then Effects. The version rises when an older Troupe would misread the data.
const (
	format     = 1
	headerSize = 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func encode(effects *messages.Effects) ([]byte, error) {
	data, err := appendEffects(make([]byte, headerSize, headerSize+usualTaskBytes*len(effects.GetPut().GetTasks())), effects)
	if err != nil {
		return nil, fmt.Errorf("encode effects: %w", err)
	}
	binary.BigEndian.PutUint32(data, format)
	binary.BigEndian.PutUint32(data[4:], crc32.Checksum(data[headerSize:], castagnoli))
	return data, nil
}

func decode(data []byte) (*messages.Effects, error) {
	if len(data) < headerSize {
		return nil, fmt.Errorf("%w: a record is cut short", storage.ErrUnreadable)
	}
	if version := binary.BigEndian.Uint32(data); version != format {
		return nil, fmt.Errorf("%w: it is in format %d and this Troupe reads format %d; use a newer Troupe", storage.ErrUnreadable, version, format)
	}
	if binary.BigEndian.Uint32(data[4:]) != crc32.Checksum(data[headerSize:], castagnoli) {
		return nil, fmt.Errorf("%w: a record fails its checksum", storage.ErrUnreadable)
	}
	effects := &messages.Effects{}
	err := proto.Unmarshal(data[headerSize:], effects)
	if err == nil {
		err = checkShape(effects)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", storage.ErrUnreadable, err)
	}
	return effects, nil
}

// checkShape refuses a kind of object from a newer Troupe. Unlike a field, which stays with its object,
// it could not be kept, and the next checkpoint would drop it for good.
func checkShape(effects *messages.Effects) error {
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
