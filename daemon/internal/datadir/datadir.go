// Package datadir guards a daemon's data directory: one process uses it at a time, and nothing is
// written into one that is of a newer format or is somebody else's.
package datadir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/troupe/troupe/internal/atomicfile"
)

const (
	// Format 2 has a node's output in one log for each job or service, beside any that format 1 has stored.
	version      = 2
	formatFile   = "format"
	formatPrefix = "troupe data directory, format "
	lockFile     = "lock"
	// lockTimeout lets a process that has just been killed finish dying.
	lockTimeout = 500 * time.Millisecond
)

// These are wrapped by the errors of Open.
var (
	ErrInUse   = errors.New("in use by another troupe")
	ErrForeign = errors.New("not a Troupe data directory")
)

// Dir is a data directory.
type Dir struct {
	path string
	// lock is nil until the directory exists. Its file is closed on exec, so no child keeps it.
	lock *flock.Flock
}

// Open locks a data directory. If there is none at the path yet, it leaves that to Create.
func Open(path string) (*Dir, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{path: absolute}
	exists, err := d.inspect()
	if err == nil && exists {
		err = d.acquire()
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

// Fresh reports whether the directory has yet to be created.
func (d *Dir) Fresh() bool { return d.lock == nil }

// Create makes and locks the directory, if it is fresh.
func (d *Dir) Create() error {
	if !d.Fresh() {
		return nil
	}
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	if err := d.acquire(); err != nil {
		return err
	}
	// Another process may have come and gone since Open.
	if exists, err := d.inspect(); exists || err != nil {
		return err
	}
	if err := os.Chmod(d.path, 0o700); err != nil && !errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("make the data directory private: %w", err)
	}
	return d.MarkPresentFormat()
}

// MarkPresentFormat makes earlier releases refuse the directory. Call it before storing what they would overlook.
func (d *Dir) MarkPresentFormat() error {
	present := fmt.Appendf(nil, "%s%d\n", formatPrefix, version)
	if found, _ := os.ReadFile(d.Path(formatFile)); bytes.Equal(found, present) {
		return nil
	}
	return atomicfile.Write(d.Path(formatFile), present)
}

// Path returns the absolute path of the directory, or of something in it.
func (d *Dir) Path(names ...string) string { return filepath.Join(d.path, filepath.Join(names...)) }

// Discard removes what is named, in that order, and then what makes this a data directory.
func (d *Dir) Discard(names ...string) error {
	for _, name := range slices.Concat(names, []string{formatFile, lockFile}) {
		if err := os.RemoveAll(d.Path(name)); err != nil {
			return err
		}
	}
	return nil
}

// Close frees the directory for another process.
func (d *Dir) Close() error {
	if d.lock == nil {
		return nil
	}
	return d.lock.Close()
}

// inspect reports whether the path holds a data directory. It fails if it holds anything else.
func (d *Dir) inspect() (bool, error) {
	entries, err := os.ReadDir(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("cannot use %s as a data directory: %w", d.path, err)
	}
	if !slices.ContainsFunc(entries, isContent) {
		return false, nil
	}

	text, err := os.ReadFile(d.Path(formatFile))
	if errors.Is(err, fs.ErrPermission) {
		return false, fmt.Errorf("cannot use %s as a data directory: %w", d.path, err)
	}
	number, ours := strings.CutPrefix(string(text), formatPrefix)
	number, _, _ = strings.Cut(number, "\n")
	found, err := strconv.Atoi(number)
	switch {
	case !ours || err != nil || found < 1:
		return false, fmt.Errorf("%s is not empty and is %w: give --data-dir a new or empty one", d.path, ErrForeign)
	case found > version:
		return false, fmt.Errorf("the data directory %s has format %d, which is newer than this troupe reads (%d): "+
			"upgrade troupe", d.path, found, version)
	}
	return true, nil
}

// isContent is false for what a start that was killed early leaves, and for what a new file system has.
func isContent(entry fs.DirEntry) bool {
	name := entry.Name()
	// Earlier releases wrote the format file by way of one that ends in ".new".
	ignored := []string{lockFile, formatFile + ".new", "lost+found"}
	return !slices.Contains(ignored, name) && !atomicfile.IsTemporary(name, formatFile)
}

func (d *Dir) acquire() error {
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	lock := flock.New(d.Path(lockFile))
	_, err := lock.TryLockContext(ctx, 20*time.Millisecond)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the data directory %s is %w: stop that one, or give --data-dir another", d.path, ErrInUse)
	case err != nil:
		return fmt.Errorf("lock the data directory: %w", err)
	}
	d.lock = lock
	return nil
}
