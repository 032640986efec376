// Package disk makes a store's files outlast a power cut.
package disk

import (
	"errors"
	"os"
)

// SyncDir makes the names in a directory durable, which syncing a file does not.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
