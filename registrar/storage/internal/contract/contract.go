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
