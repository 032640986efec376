package remove

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Ephemeral removes a temporary directory. If the directory of volumes is inside it, and any volume holds
// data, it leaves that directory and returns true.
func Ephemeral(ephemeral, volumes string) (keptVolumes bool, err error) {
	inner, err := filepath.Rel(ephemeral, volumes)
	if err != nil || !filepath.IsLocal(inner) || removeEmptyVolumes(volumes) {
		return false, All(ephemeral)
	}
	dir := ephemeral
	for kept := range strings.SplitSeq(inner, "/") {
		entries, problem := os.ReadDir(dir)
		err = errors.Join(err, problem)
		for _, entry := range entries {
			if entry.Name() != kept {
				err = errors.Join(err, All(filepath.Join(dir, entry.Name())))
			}
		}
		dir = filepath.Join(dir, kept)
	}
	return true, err
}

// removeEmptyVolumes reports whether it could remove them all, and then their directory.
func removeEmptyVolumes(volumes string) bool {
	entries, _ := os.ReadDir(volumes) // what it misses keeps the directory from being removed
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			_ = os.Remove(filepath.Join(volumes, entry.Name())) // fails for a directory that holds anything
		}
	}
	err := os.Remove(volumes)
	return err == nil || errors.Is(err, fs.ErrNotExist)
}
