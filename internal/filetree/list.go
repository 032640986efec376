package filetree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/units"
)

// Listing is the files of one tree, as they were found on a disk. None has been read.
type Listing struct {
	// Unmatched has the patterns for which Glob found nothing.
	Unmatched []string

	disk     disk
	options  GlobOptions
	leaveOut []fs.FileInfo
	// files are in the order of a manifest.
	files []*file
	bytes int64
	// manifestBytes is no less than the size of the manifest.
	manifestBytes int
}

// Len returns the number of files, directories and links.
func (l *Listing) Len() int { return len(l.files) }

// Files returns the number of regular files.
func (l *Listing) Files() (count int) {
	for _, file := range l.files {
		if file.Mode.IsRegular() {
			count++
		}
	}
	return count
}

// Bytes returns the size of all the files.
func (l *Listing) Bytes() int64 { return l.bytes }

// file is an entry, with where it comes from.
type file struct {
	Entry
	listing *Listing
	// source is its path on the disk.
	source string
	stamp  stamp
}

// disk is an *os.Root, or the whole file system.
type disk interface {
	OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error)
	Stat(name string) (fs.FileInfo, error)
	Readlink(name string) (string, error)
}

type wholeDisk struct{}

func (wholeDisk) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }
func (wholeDisk) Readlink(name string) (string, error)  { return os.Readlink(name) }
func (wholeDisk) OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error) {
	return os.OpenFile(name, flag, perm)
}

// readFlags keep a FIFO or a terminal that has taken a file's place from blocking or capturing the reader.
const readFlags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY

// List finds a file, or a directory with all that it holds, for a tree that has it under its [Name]. A relative path
// starts at dir. If the path is a link, that is followed. A link within the directory is kept, and must stay inside it.
// The directories in leaveOut are left out where they are found beneath it.
func List(dir, name string, leaveOut ...fs.FileInfo) (*Listing, error) {
	if name == "" {
		return nil, unfit("the name of a file cannot be empty")
	}
	source := name
	if !path.IsAbs(name) && dir != "" {
		// Not path.Join, which would take "link/.." for the directory of the link.
		source = strings.TrimSuffix(dir, "/") + "/" + name
	}
	listing := &Listing{disk: wholeDisk{}, leaveOut: leaveOut}
	return listing, listing.addNamed(source, Name(name))
}

// addNamed adds a path that was named, and so is followed if it is a link.
func (l *Listing) addNamed(source, name string) error {
	info, err := l.disk.Stat(source)
	if err != nil {
		return unreadable(source, err)
	}
	return l.add(source, name, name, info)
}

// add adds a path and all beneath it. Links must stay inside top.
func (l *Listing) add(source, name, top string, info fs.FileInfo) error {
	found := &file{Entry: Entry{Path: name, Mode: info.Mode().Type() | info.Mode().Perm()}, listing: l, source: source}
	var err error
	switch info.Mode().Type() {
	case 0:
		err = found.describe(info)
	case fs.ModeSymlink:
		err = found.readLink(top)
	case fs.ModeDir:
	default:
		err = notAFile(source, info)
	}
	if err == nil && name != "." {
		err = l.append(found)
	}
	if err != nil || !info.IsDir() {
		return err
	}
	children, err := l.readDir(source, name)
	if err != nil {
		return err
	}
	for _, child := range children {
		childSource := strings.TrimSuffix(source, "/") + "/" + child.Name()
		if err := l.add(childSource, path.Join(name, child.Name()), top, child); err != nil {
			return err
		}
	}
	return nil
}

func (l *Listing) append(found *file) error {
	const entryOverhead, blobOverhead = 24, 2
	l.files = append(l.files, found)
	l.bytes += found.Size
	l.manifestBytes += entryOverhead + len(found.Path) + len(found.Target)
	l.manifestBytes += blobCount(found.Size) * (blobOverhead + len(blob.ID{}))
	switch {
	case len(found.Path) > MaxPath:
		return unfit("the path %.100q... has more than %d bytes", found.Path, MaxPath)
	case len(l.files) > MaxEntries:
		return tooMany()
	case l.manifestBytes > maxManifest:
		return unfit("the list of the files takes more than %s: pack them in an archive", units.Bytes(maxManifest))
	}
	return nil
}

// readDir returns what a directory holds, in the order of the names.
func (l *Listing) readDir(source, name string) ([]fs.FileInfo, error) {
	dir, err := l.disk.OpenFile(source, readFlags|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, unreadable(source, err)
	}
	defer dir.Close()
	var children []fs.FileInfo
	for {
		some, err := dir.Readdir(1024)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, unreadable(source, err)
		}
		children = append(children, some...)
		if len(children) > MaxEntries {
			return nil, tooMany()
		}
	}
	children = slices.DeleteFunc(children, func(child fs.FileInfo) bool {
		return l.options.Skip != nil && l.options.Skip(path.Join(name, child.Name())) ||
			slices.ContainsFunc(l.leaveOut, func(other fs.FileInfo) bool { return os.SameFile(child, other) })
	})
	slices.SortFunc(children, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	return children, nil
}

// describe takes what a regular file's entry needs from its present state.
func (f *file) describe(info fs.FileInfo) error {
	reader := f.listing.options.Reader
	switch {
	case !info.Mode().IsRegular():
		return notAFile(f.source, info)
	case info.Size() > MaxFileSize:
		return unfit("%q is larger than %s: split it", f.source, units.Bytes(MaxFileSize))
	case reader != nil && !reader.mayRead(info):
		return unfit("%q belongs to another user, and the task may not read it", f.source)
	}
	f.Mode, f.Size, f.Blobs = info.Mode().Perm(), info.Size(), nil
	f.stamp = stampOf(info)
	return nil
}

func (o *Owner) mayRead(info fs.FileInfo) bool {
	stat := info.Sys().(*syscall.Stat_t)
	switch {
	case o.UID == 0 || o.UID == int(stat.Uid):
		return true
	case o.GID == int(stat.Gid):
		return info.Mode()&0o040 != 0
	}
	return info.Mode()&0o004 != 0
}

func (f *file) readLink(top string) error {
	target, err := f.listing.disk.Readlink(f.source)
	if err != nil {
		return unreadable(f.source, err)
	}
	if !staysInside(strings.TrimPrefix(f.Path, top+"/"), target) {
		return unfit("%q is a link to %q, which may lead outside %q: make it a relative link within that, or a copy",
			f.source, target, top)
	}
	// Only some systems give a link permissions.
	f.Mode, f.Target = fs.ModeSymlink, target
	return nil
}

func notAFile(source string, info fs.FileInfo) error {
	kind := "a device"
	switch info.Mode().Type() {
	case fs.ModeNamedPipe:
		kind = "a FIFO"
	case fs.ModeSocket:
		kind = "a socket"
	case fs.ModeDir:
		return unfit("%q became a directory while it was read", source)
	}
	return unfit("%q is %s, and only files, directories and links can be stored", source, kind)
}

func unreadable(source string, err error) error { return unfitError{fileError("read", source, err)} }

func tooMany() error {
	return unfit("there are more than %s: pack them in an archive", units.Count(MaxEntries, "file"))
}
