// Package contract holds the checks that every store makes, so that all of them refuse the same
// things in the same words.
package contract

import (
	"fmt"

	"github.com/troupe/troupe/registrar/storage"
)

// Rises refuses a record that would not raise the log's version.
func Rises(prev uint64, next storage.Head) error {
	if next.Version <= prev {
		return fmt.Errorf("cannot append version %d after version %d: versions must rise", next.Version, prev)
	}
	return nil
}

// Reached refuses a checkpoint of a version that lies beyond the log's head.
func Reached(version uint64, head storage.Head) error {
	if version > head.Version {
		return fmt.Errorf("cannot checkpoint version %d: the log has only reached version %d", version, head.Version)
	}
	return nil
}

// Tail is how many versions before a checkpoint a [storage.Shared] keeps the records of.
const Tail = 256

// Freed returns the version up to which a checkpoint frees records. It spares a tail, but nothing
// that the checkpoint before it covered, which bounds the tail in bytes too.
func Freed(previous, checkpoint, tail uint64) uint64 {
	return max(previous, checkpoint-min(tail, checkpoint))
}
