package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/blob"
)

const (
	dataSuffix  = ".pack"
	indexSuffix = ".index"
	// packBytes is the size at which a pack takes no more. It bounds what one step of compaction copies.
	packBytes = 64 << 20
	// recordBytes divides a sector, so a record is written whole or not at all.
	recordBytes = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// pack is a file of blobs' data, and an index with a record for each. Both only grow, but records change in place.
type pack struct {
	path string
	// size and records say where the next data and record go. live is what the blobs that are left take of both files.
	size, live int64
	records    uint32
	// busy is set while a writer has the pack.
	busy bool
}

func packPath(dir string, number uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%08d", number))
}

// waste is what deleted blobs still take.
func (p *pack) waste() int64 { return p.size + int64(p.records)*recordBytes - p.live }

// remove deletes the index first, so that no record outlasts its data.
func (p *pack) remove() error {
	for _, suffix := range []string{indexSuffix, dataSuffix} {
		if err := os.Remove(p.path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// location says where a blob is, and how it has been used.
type location struct {
	pack         *pack
	record       uint32
	offset, size uint32
	checksum     uint32
	// used and marked are seconds since 1970. marked is zero if the blob is not.
	used, marked int64
}

func (l location) space() int64 { return int64(l.size) + recordBytes }

func (l location) samePlace(other location) bool {
	return l.pack == other.pack && l.record == other.record
}

// appendRecord encodes an index record: the ID; the offset, size and CRC-32C of the data in four bytes each; the two
// times in eight; and the CRC-32C of all that. The record of a blob that was deleted is all zeros.
func appendRecord(records []byte, id blob.ID, l location) []byte {
	start := len(records)
	records = append(records, id[:]...)
	for _, field := range []uint32{l.offset, l.size, l.checksum} {
		records = binary.BigEndian.AppendUint32(records, field)
	}
	records = binary.BigEndian.AppendUint64(records, uint64(l.used))
	records = binary.BigEndian.AppendUint64(records, uint64(l.marked))
	return binary.BigEndian.AppendUint32(records, checksum(records[start:]))
}

func parseRecord(record []byte) (id blob.ID, l location, ok bool) {
	order := binary.BigEndian
	if len(record) != recordBytes || order.Uint32(record[recordBytes-4:]) != checksum(record[:recordBytes-4]) {
		return id, l, false
	}
	fields := record[copy(id[:], record):]
	l = location{
		offset: order.Uint32(fields), size: order.Uint32(fields[4:]), checksum: order.Uint32(fields[8:]),
		used: int64(order.Uint64(fields[12:])), marked: int64(order.Uint64(fields[20:])),
	}
	return id, l, l.size <= blob.MaxSize
}

// edits are changes to records, by pack and place. A nil record deletes.
type edits map[*pack]map[uint32][]byte

func (e edits) add(l location, record []byte) {
	if e[l.pack] == nil {
		e[l.pack] = make(map[uint32][]byte)
	}
	e[l.pack][l.record] = record
}

// write stores the edits. An index that is gone needs none.
func (e edits) write(sync bool) error {
	var failures []error
	for p, records := range e {
		file, err := os.OpenFile(p.path+indexSuffix, os.O_WRONLY, 0)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		failures = append(failures, writeRecords(file, records, sync), file.Close())
	}
	return errors.Join(failures...)
}

func writeRecords(index *os.File, records map[uint32][]byte, sync bool) error {
	for number, record := range records {
		if record == nil {
			record = make([]byte, recordBytes)
		}
		if _, err := index.WriteAt(record, int64(number)*recordBytes); err != nil {
			return err
		}
	}
	if sync {
		return index.Sync()
	}
	return nil
}
