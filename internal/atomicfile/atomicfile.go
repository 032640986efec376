// Package atomicfile writes private files so that a crash leaves either the old content or all of the new.
//
// It builds on renameio, which writes a temporary file, syncs it and renames it. Three things are added here. The
// directory is synced, so that the rename outlasts a power cut. The temporary file is always beside the target, and
// never in the shared temporary directory. The mode is always 0600, whatever that of the file that is replaced.
package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// Write creates or replaces a file, and returns once that is durable. It replaces a symbolic link, not its target.
func Write(path string, data []byte) error {
	return WriteWith(path, writing(data))
}

// WriteWith is like Write, with the content that fill writes. If that fails, nothing changes.
func WriteWith(path string, fill func(io.Writer) error) error {
	return write(path, fill, (*renameio.PendingFile).CloseAtomicallyReplace)
}

func writing(data []byte) func(io.Writer) error {
	return func(file io.Writer) error {
		_, err := file.Write(data)
		return err
	}
}

// WriteIfAbsent is like Write, but succeeds without a change if the file exists, even if another process has only
// just made it. On a file system without hard links it is the same as Write.
func WriteIfAbsent(path string, data []byte) error {
	return write(path, writing(data), func(file *renameio.PendingFile) error {
		if err := file.Sync(); err != nil {
			return err
		}
		if err := os.Link(file.Name(), path); err == nil || errors.Is(err, fs.ErrExist) {
			return nil
		}
		return file.CloseAtomicallyReplace()
	})
}

func write(path string, fill func(io.Writer) error, publish func(*renameio.PendingFile) error) error {
	dir := filepath.Dir(path)
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir))
	if err != nil {
		return err
	}
	err = fill(file)
	if err == nil {
		err = publish(file)
	}
	if err := errors.Join(err, file.Cleanup()); err != nil {
		return err
	}
	return SyncDir(dir)
}

// IsTemporary reports whether a name in a directory is that of a temporary file for the target, which is another name
// in it. A process that is killed during a write leaves one behind.
func IsTemporary(name, target string) bool {
	number, found := strings.CutPrefix(name, "."+target)
	return found && number != "" && strings.Trim(number, "0123456789") == ""
}

// SyncDir makes the names in a directory durable, which syncing the files does not.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
