package blob

import (
	"io"
	"slices"
)

// WriteSize is the most that goes to a file in one write. Linux caches a larger write in one long run of free pages.
// A virtual machine gives such runs back to its host, and to get them again can take ten times as long as the write.
// Small writes fill the gaps between the pages that are in use first.
const WriteSize = 32 << 10

// WriteAt writes the data of a blob to a file.
func WriteAt(file io.WriterAt, data []byte, offset int64) error {
	for step := range slices.Chunk(data, WriteSize) {
		if _, err := file.WriteAt(step, offset); err != nil {
			return err
		}
		offset += int64(len(step))
	}
	return nil
}
