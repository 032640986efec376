package filetree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"
	"syscall"

	"github.com/troupe/troupe/internal/blob"
)

// Target is a tree, and where it goes.
type Target struct {
	Tree blob.ID
	// Dir is a clean, relative path, which is made if need be. Empty is the top.
	Dir string
}

// UnpackOptions may all be left out.
type UnpackOptions struct {
	// Owner is given all that is made.
	Owner *Owner
	// Progress is told of so many more bytes that have been written. It is called from several goroutines.
	Progress func(bytes int64)
	// Supply is called in order with each entry, at its path in the root, once the directory above it is made. It is
	// not called for a file or link that an earlier tree had. It returns true if it has put a regular file there
	// itself.
	Supply func(target int, entry Entry) (bool, error)
	// WriteAt writes a blob into a file, in place of the file's own method.
	WriteAt func(file *os.File, data blob.Blob, offset int64) error
	// Resume says that whatever is in the way was left by an Unpack of the same trees that was cut short. Blobs that
	// are in place are not fetched again.
	Resume bool
}

// Unpack makes the files of trees in a directory. It replaces nothing, and passes through no link. Trees may overlap
// where they agree, and a directory that exists is used as it is. After an error, what it made is incomplete.
func Unpack(ctx context.Context, store blob.Store, root *os.Root, targets []Target, options UnpackOptions) error {
	u := &unpacker{store: store, root: root, UnpackOptions: options, dirs: map[string]bool{".": false}}
	if u.WriteAt == nil {
		u.WriteAt = writeAt
	}
	if len(targets) > 1 {
		u.made = map[string]*Entry{}
	}
	trees := make([]blob.ID, len(targets))
	for i, target := range targets {
		trees[i] = target.Tree
		if dir := cmp.Or(target.Dir, "."); dir != "." && !validPath(dir) {
			return unfit("%q is not a path inside the directory", dir)
		} else if err := u.makeDir(dir); err != nil {
			return err
		}
	}
	err := inBatches(ctx, u.writePieces, func(batches *batcher[piece]) error {
		return Read(batches.ctx, store, trees, func(tree int, entry Entry) error {
			entry.Path = path.Join(targets[tree].Dir, entry.Path)
			return u.add(batches, tree, &entry)
		})
	})
	if err != nil {
		return err
	}
	// What a directory holds comes first, since its mode may shut it.
	slices.SortStableFunc(u.unfinished, func(a, b *Entry) int { return comparePaths(b.Path, a.Path) })
	for _, entry := range u.unfinished {
		finish := func(file *os.File) error { return u.finish(file, entry) }
		if err := u.open(root, entry.Path, readFlags, finish); err != nil {
			return fileError("write", entry.Path, err)
		}
	}
	return nil
}

type unpacker struct {
	store blob.Store
	root  *os.Root
	UnpackOptions

	// dirs has the paths that are known to be real directories. It is true for those that were made here, and have not
	// had an entry yet.
	dirs map[string]bool
	// made has the files and links by their paths, if there are several trees.
	made map[string]*Entry
	// unfinished has the directories and the files of several blobs, which get their modes last.
	unfinished []*Entry
	// writing has a *sync.Mutex for the entry of each file of several blobs. A file system lets one write at a time
	// into a file, and has the others spin while they wait.
	writing sync.Map
}

// add makes an entry, or leaves that to a batch.
func (u *unpacker) add(batches *batcher[piece], target int, entry *Entry) error {
	if earlier := u.made[entry.Path]; earlier != nil {
		if earlier.Mode == entry.Mode && earlier.Target == entry.Target && slices.Equal(earlier.Blobs, entry.Blobs) {
			return nil
		}
		return clash(entry.Path)
	}
	if err := u.makeDir(path.Dir(entry.Path)); err != nil {
		return err
	}
	if u.made != nil && !entry.Mode.IsDir() {
		u.made[entry.Path] = entry
	}
	if u.Supply != nil {
		if supplied, err := u.Supply(target, *entry); supplied || err != nil {
			return err
		}
	}
	if entry.Mode.IsDir() {
		err := u.makeDir(entry.Path)
		if u.dirs[entry.Path] {
			u.dirs[entry.Path] = false
			u.unfinished = append(u.unfinished, entry)
		}
		return err
	}
	if err := u.create(entry); err != nil && (!u.Resume || !errors.Is(err, fs.ErrExist)) {
		return writeError(entry.Path, err)
	}
	for index := range entry.Blobs {
		next := piece{entry, index}
		if err := batches.add(next, next.size()); err != nil {
			return err
		}
	}
	return nil
}

const (
	writeFlags  = os.O_WRONLY | syscall.O_NONBLOCK
	createFlags = writeFlags | os.O_CREATE | os.O_EXCL
)

// create makes a link or a file, except a file of one blob, which is made when that arrives.
func (u *unpacker) create(entry *Entry) error {
	switch {
	case entry.Target != "":
		if err := u.root.Symlink(entry.Target, entry.Path); err != nil {
			return errors.Unwrap(err)
		}
		return u.chown(entry.Path)
	case len(entry.Blobs) == 0:
		return u.open(u.root, entry.Path, createFlags, func(file *os.File) error { return u.finish(file, entry) })
	case len(entry.Blobs) > 1:
		u.unfinished = append(u.unfinished, entry)
		return u.open(u.root, entry.Path, createFlags, func(*os.File) error { return nil })
	}
	return nil
}

// makeDir sees to it that a path and all that lead to it are directories, and not links.
func (u *unpacker) makeDir(name string) error {
	if _, known := u.dirs[name]; known {
		return nil
	}
	if err := u.makeDir(path.Dir(name)); err != nil {
		return err
	}
	if u.made[name] != nil {
		return clash(name)
	}
	err := u.root.Mkdir(name, 0o755)
	if errors.Is(err, fs.ErrExist) {
		if info, err := u.root.Lstat(name); err == nil && info.IsDir() {
			u.dirs[name] = u.Resume
			return nil
		}
	} else if err == nil {
		u.dirs[name] = true
		err = u.chown(name)
	}
	return writeError(name, err)
}

func (u *unpacker) writePieces(ctx context.Context, pieces []piece) error {
	if u.Resume {
		pieces = slices.DeleteFunc(pieces, u.inPlace)
	}
	ids := make([]blob.ID, len(pieces))
	for i, piece := range pieces {
		ids[i] = piece.id()
	}
	// A root walks a path step by step each time, so the directory of the last file is kept open.
	var dir *os.Root
	var dirName string
	closeDir := func() {
		if dir != nil {
			dir.Close()
		}
	}
	defer closeDir()
	done := 0
	err := u.store.Get(ctx, ids, func(got blob.Blob) (err error) {
		next := pieces[done]
		if name := path.Dir(next.entry.Path); name != dirName {
			closeDir()
			// With the final ".", anything but a directory is refused before it is opened.
			dir, err = u.root.OpenRoot(name + "/.")
			dirName = name
		}
		if err == nil {
			err = u.write(dir, next, got)
		}
		done++
		return writeError(next.entry.Path, err)
	})
	if errors.Is(err, blob.ErrGone) {
		return u.nameGone(ctx, pieces[done:], err)
	}
	return err
}

// inPlace reports whether a file has a piece already. It removes a file of one piece that is not as it should be.
func (u *unpacker) inPlace(piece piece) bool {
	whole := len(piece.entry.Blobs) == 1
	err := u.open(u.root, piece.entry.Path, readFlags, func(file *os.File) error {
		buffer := blob.Borrow(int(piece.size()))
		defer buffer.Return()
		if _, err := file.ReadAt(buffer.Bytes, piece.offset()); err != nil {
			return err
		}
		if err := (blob.Blob{ID: piece.id(), Data: buffer.Bytes}).Check(); err != nil || !whole {
			return err
		}
		return u.finish(file, piece.entry)
	})
	switch {
	case err == nil:
		u.report(piece)
	case whole && !errors.Is(err, fs.ErrNotExist):
		_ = u.root.Remove(piece.entry.Path) // If it stays, making it again fails.
	}
	return err == nil
}

func (u *unpacker) report(written piece) {
	if u.Progress != nil {
		u.Progress(written.size())
	}
}

// nameGone finds the file that a blob is gone from.
func (u *unpacker) nameGone(ctx context.Context, pieces []piece, cause error) error {
	for _, piece := range pieces {
		err := u.store.Get(ctx, []blob.ID{piece.id()}, func(blob.Blob) error { return nil })
		if err != nil {
			return fmt.Errorf("cannot get %q: %w", piece.entry.Path, err)
		}
	}
	return cause
}

func (u *unpacker) write(dir *os.Root, piece piece, data blob.Blob) error {
	if int64(len(data.Data)) != piece.size() {
		return unfit("its blobs do not add up to its size")
	}
	whole := len(piece.entry.Blobs) == 1
	flags := writeFlags
	if whole {
		flags = createFlags
	} else {
		turn, _ := u.writing.LoadOrStore(piece.entry, &sync.Mutex{})
		turn.(*sync.Mutex).Lock()
		defer turn.(*sync.Mutex).Unlock()
	}
	return u.open(dir, path.Base(piece.entry.Path), flags, func(file *os.File) error {
		if err := u.WriteAt(file, data, piece.offset()); err != nil {
			return err
		}
		u.report(piece)
		if whole {
			return u.finish(file, piece.entry)
		}
		return nil
	})
}

func writeAt(file *os.File, data blob.Blob, offset int64) error {
	return blob.WriteAt(file, data.Data, offset)
}

func (u *unpacker) open(dir *os.Root, name string, flags int, use func(*os.File) error) error {
	file, err := dir.OpenFile(name, flags, 0o600)
	if err != nil {
		return err
	}
	err = use(file)
	return cmp.Or(err, file.Close())
}

// finish gives a file its owner and its mode, whatever the umask.
func (u *unpacker) finish(file *os.File, entry *Entry) error {
	if u.Owner != nil {
		if err := file.Chown(u.Owner.UID, u.Owner.GID); err != nil {
			return err
		}
	}
	return file.Chmod(entry.Mode.Perm())
}

func (u *unpacker) chown(name string) error {
	if u.Owner == nil {
		return nil
	}
	return u.root.Lchown(name, u.Owner.UID, u.Owner.GID)
}

func clash(name string) error { return unfit("there are two different things for the path %q", name) }

func writeError(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrExist):
		return clash(name)
	}
	return fileError("write", name, err)
}
