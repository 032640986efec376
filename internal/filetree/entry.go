package filetree

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/blob"
)

const (
	// MaxEntries is the most files, directories and links in one tree.
	MaxEntries = 2_000_000
	// MaxFileSize is the size of the largest file. The IDs of its blobs fit in one blob.
	MaxFileSize = 1 << 40
	// MaxPath is the most bytes in a path, and in a link's target.
	MaxPath = 4095
	// maxManifest is the most bytes in all the parts of a manifest.
	maxManifest = 512 << 20
)

// ErrUnfit is wrapped by the errors that are the fault of the files or of a manifest, so that trying again is no use.
var ErrUnfit = errors.New("the files do not make a tree")

type unfitError struct{ error }

func (e unfitError) Unwrap() []error { return []error{e.error, ErrUnfit} }

func unfit(format string, args ...any) error { return unfitError{fmt.Errorf(format, args...)} }

// Entry is a file, a directory or a link in a tree. The directories that lead to it may have no entries.
type Entry struct {
	// Path is relative and clean. It need not be UTF-8.
	Path string
	// Mode has permission bits, and fs.ModeDir or fs.ModeSymlink.
	Mode fs.FileMode
	// Target is where a link leads.
	Target string
	Size   int64
	// Blobs make up a file. Each but the last has blob.MaxSize bytes.
	Blobs []blob.ID
}

func blobCount(size int64) int { return int((size + blob.MaxSize - 1) / blob.MaxSize) }

// piece is the part of a file that one blob holds.
type piece struct {
	entry *Entry
	index int
}

func (p piece) offset() int64 { return int64(p.index) * blob.MaxSize }
func (p piece) size() int64   { return min(p.entry.Size-p.offset(), blob.MaxSize) }
func (p piece) id() blob.ID   { return p.entry.Blobs[p.index] }

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// Name returns the path in a tree of a file that a user has named. As in tar, it loses a leading "/" or "../".
// The top of the tree is ".".
func Name(file string) string { return cmp.Or(path.Clean("/" + file)[1:], ".") }

// InTask returns a path by which a task finds a file that was sent. If it can, it leaves the path as it is.
func InTask(file string) string {
	if path.IsAbs(file) || climbs(file) {
		return "./" + Name(file)
	}
	return file
}

func climbs(name string) bool { return slices.Contains(strings.Split(name, "/"), "..") }

// validPath reports whether an entry may have this path.
func validPath(name string) bool {
	return name != "." && Name(name) == name && len(name) <= MaxPath && !strings.Contains(name, "\x00")
}

// staysInside reports whether a link, at a path beneath some directory, is sure to lead to a place in that directory.
func staysInside(link, target string) bool {
	if target == "" || path.IsAbs(target) || len(target) > MaxPath || strings.Contains(target, "\x00") {
		return false
	}
	depth := strings.Count(link, "/")
	for step := range strings.SplitSeq(target, "/") {
		switch step {
		case "", ".":
		case "..":
			depth--
		default:
			// This step may be a link, and ".." would then climb from wherever that leads.
			depth = min(depth, 0)
		}
		if depth < 0 {
			return false
		}
	}
	return true
}

// comparePaths is the order of a manifest, in which what a directory holds comes straight after it.
func comparePaths(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

// beneath reports whether a path lies somewhere under a directory.
func beneath(name, dir string) bool {
	return dir == "." || len(name) > len(dir) && name[len(dir)] == '/' && name[:len(dir)] == dir
}

// fileError says what went wrong with a file, and quotes its name, which may be any bytes.
func fileError(verb, name string, err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return fmt.Errorf("cannot %s %q: %w", verb, name, err)
}
