package staging

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"github.com/troupe/troupe/internal/blob"
)

// A pack is a file of the cache, with the blobs of one fetch. A file for each small blob would double the cost of a
// large tree. It holds their data, then the ID and the size of each, and then their number.

const (
	// A blob of minClone bytes or more begins at a multiple of blockSize, so that a reflink can share it.
	minClone  = 64 << 10
	blockSize = 4 << 10
	// A blob of minDirect bytes or more may go straight to the disk. It is in memory already as part of a task's file,
	// and to have it there twice costs as much as to fetch it.
	minDirect = 1 << 20

	numberSize = 4
	rowSize    = len(blob.ID{}) + numberSize
)

var errBadPack = errors.New("its list of blobs is damaged")

// packed is where a blob is in a pack.
type packed struct {
	id           blob.ID
	offset, size int
}

// packAfter places a blob behind another, which is the zero value for the first.
func packAfter(last packed, id blob.ID, size int) packed {
	offset := last.offset + last.size
	if size >= minClone {
		offset = wholeBlocks(offset)
	}
	return packed{id, offset, size}
}

func wholeBlocks(size int) int { return (size + blockSize - 1) / blockSize * blockSize }

func arrange(blobs []blob.Blob) []packed {
	places := make([]packed, len(blobs))
	var last packed
	for i, next := range blobs {
		last = packAfter(last, next.ID, len(next.Data))
		places[i] = last
	}
	return places
}

// packSize is the size of the file of a pack, which is never empty.
func packSize(places []packed) int {
	last := places[len(places)-1]
	return last.offset + last.size + len(places)*rowSize + numberSize
}

func writePack(path string, blobs []blob.Blob, places []packed, direct bool) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// The writer keeps its first error for Flush.
	out := bufio.NewWriterSize(file, min(packSize(places), minClone))
	var list []byte
	end := 0
	for i, place := range places {
		_, _ = out.Write(make([]byte, place.offset-end))
		data := blobs[i].Data
		if direct && len(data) >= minDirect && out.Flush() == nil {
			data = data[writeDirect(file, data[:len(data)/blockSize*blockSize]):]
		}
		for step := range slices.Chunk(data, blob.WriteSize) {
			_, _ = out.Write(step)
		}
		end = place.offset + place.size
		list = binary.BigEndian.AppendUint32(append(list, place.id[:]...), uint32(place.size))
	}
	_, _ = out.Write(binary.BigEndian.AppendUint32(list, uint32(len(places))))
	return cmp.Or(out.Flush(), file.Close())
}

// readPack returns what a pack of some size says that it holds.
func readPack(path string, size int64) ([]packed, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	number := make([]byte, numberSize)
	if _, err := file.ReadAt(number, size-numberSize); err != nil {
		return nil, err
	}
	count := int(binary.BigEndian.Uint32(number))
	if count == 0 || count > blob.BatchSize {
		return nil, errBadPack
	}
	list := make([]byte, count*rowSize)
	if _, err := file.ReadAt(list, size-int64(len(list)+numberSize)); err != nil {
		return nil, err
	}
	places := make([]packed, count)
	var last packed
	for i := range places {
		row := list[i*rowSize:]
		last = packAfter(last, blob.ID(row), int(binary.BigEndian.Uint32(row[len(blob.ID{}):])))
		if last.size > blob.MaxSize {
			return nil, errBadPack
		}
		places[i] = last
	}
	if int64(packSize(places)) != size {
		return nil, errBadPack
	}
	return places, nil
}
