package blob

import (
	"io"
	"slices"
)

// WriteSize is the most that goes to a file in one write. For a write of megabytes, Linux takes huge pages for its
// cache. A virtual machine gives those back to its host whenever they are free, and to get them again can take ten
// times as long as the write.
const WriteSize = 256 << 10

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
