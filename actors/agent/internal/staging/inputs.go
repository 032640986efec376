package staging

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
)

// An input is unchanged if the task has not written to it, not even the same bytes. Its time of modification shows
// that, since it is set back before the task starts. A task can set it back too, but not the time of the last change of
// the inode. Where that has moved, or cannot be relied on, the content decides.

const (
	// backdating is more than the coarsest tick of a file system's clock.
	backdating = 3 * time.Second
	// Inputs of up to cheapToRead bytes in all are read again, sooner than wait for that clock to tick.
	cheapToRead = 1 << 20
	maxTickWait = 20 * time.Millisecond
)

// inputs is what was put in a task's directory. A later agent reads it, so the names of the fields must stay.
type inputs struct{ Files []input }

type input struct {
	filetree.Entry
	// Source is from sourceOf, if other tasks get the same file.
	Source string
	// Stamp is that of a file or directory as it was placed. Its Changed is zero if that cannot be relied on.
	Stamp stamp
}

type stamp struct {
	Inode             uint64
	Modified, Changed int64
	UID, GID          uint32
}

func stampOf(stat *unix.Stat_t) stamp {
	return stamp{Inode: stat.Ino, Modified: stat.Mtim.Nano(), Changed: stat.Ctim.Nano(), UID: stat.Uid, GID: stat.Gid}
}

func (s stamp) sameOwner(other stamp) bool { return s.UID == other.UID && s.GID == other.GID }

// mayBeSpare is false for a link or an empty file, which is as quickly made anew.
func (i *input) mayBeSpare() bool { return i.Source != "" && (i.Size > 0 || i.Mode.IsDir()) }

// stamp notes what the inputs look like in a directory that no task has had yet.
func (all *inputs) stamp(path string) error {
	dir, err := openTree(path)
	if err != nil {
		return err
	}
	defer dir.close()
	past := unix.NsecToTimespec(time.Now().Add(-backdating).UnixNano())
	var newest, size int64
	for i := range all.Files {
		file := &all.Files[i]
		if file.Target != "" || file.Mode.IsRegular() && file.Stamp.Changed != 0 {
			// A link needs no stamp, and a file in a spare directory has kept its own.
			continue
		}
		var stat unix.Stat_t
		parent, name, err := dir.parentOf(file.Path)
		if err == nil {
			err = unix.UtimesNanoAt(parent, name, []unix.Timespec{past, past}, unix.AT_SYMLINK_NOFOLLOW)
		}
		// A file that has no stamp counts as changed.
		if err == nil && unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
			file.Stamp = stampOf(&stat)
			newest = max(newest, file.Stamp.Changed)
			size += file.Size
		}
	}
	var now int64
	if timesShowWrites(dir.top) {
		now = clockAfter(dir.top, newest, size > cheapToRead)
	}
	for i := range all.Files {
		// A change within the same tick would leave this time as it is.
		if stamp := &all.Files[i].Stamp; stamp.Changed >= now {
			stamp.Changed = 0
		}
	}
	return nil
}

// clockAfter reads the clock of a private directory's file system, if it can once that has passed a time.
func clockAfter(dir int, passed int64, wait bool) int64 {
	deadline := time.Now().Add(maxTickWait)
	for try := 0; ; try++ {
		var stat unix.Stat_t
		if unix.Fchmod(dir, 0o700) != nil || unix.Fstat(dir, &stat) != nil {
			return 0
		}
		switch now := stat.Ctim.Nano(); {
		case now > passed || try > 0 && (!wait || time.Now().After(deadline)):
			return now
		case try > 0:
			// The second try does not wait, since Linux gives a finer time to a file that has just been looked at.
			time.Sleep(time.Millisecond)
		}
	}
}

// verdict is what has become of an input.
type verdict int

const (
	changed verdict = iota
	// unchanged is a file with the same content, which may have gained a link, an owner or an attribute.
	unchanged
	// asNew is fit for another task.
	asNew
)

// check looks at an input that is a file or a link. If anyOwner is set, the next task's driver sets the owner anew.
func (i *input) check(ctx context.Context, parent int, name string, anyOwner bool) verdict {
	if i.Target != "" {
		if target, isLink := readLink(parent, name); isLink && target == i.Target {
			return asNew
		}
		return changed
	}
	var stat unix.Stat_t
	if unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return changed
	}
	was, now := i.Stamp, stampOf(&stat)
	switch {
	case !i.looksUnwritten(&stat):
		return changed
	case now == was:
		return asNew
	}
	// If it is handed on, it is stamped anew.
	i.Stamp.Changed = 0
	file, err := openFile(parent, name)
	if err != nil {
		return changed
	}
	defer file.Close()
	switch {
	case !hasBlobs(ctx, file, i.Blobs):
		return changed
	case stat.Nlink > 1 || !now.sameOwner(was) && !anyOwner || hasAttributes(file):
		return unchanged
	}
	return asNew
}

// dirIsAsNew reports whether an input that is a directory has so many names, and is otherwise as it was placed.
func (i *input) dirIsAsNew(parent int, name string, count int, anyOwner bool) bool {
	fd, err := unix.Openat(parent, name, dirFlags, 0)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || !i.hasMode(&stat, unix.S_IFDIR) || hasAttributes(dir) {
		return false
	}
	names, err := dir.Readdirnames(count + 1)
	listed := err == nil || errors.Is(err, io.EOF)
	return listed && len(names) == count && (anyOwner || stampOf(&stat).sameOwner(i.Stamp))
}

// looksUnwritten reports whether a file is the one that was placed, unless someone has hidden a write to it.
func (i *input) looksUnwritten(stat *unix.Stat_t) bool {
	now := stampOf(stat)
	sameStamp := now.Inode == i.Stamp.Inode && now.Modified == i.Stamp.Modified
	return sameStamp && stat.Size == i.Size && i.hasMode(stat, unix.S_IFREG)
}

// areIntact reports whether inputs have been left alone while they were spares, now that they are in a directory.
func areIntact(dir string, files []input) bool {
	for i := range files {
		var stat unix.Stat_t
		file := &files[i]
		if unix.Lstat(dir+"/"+file.Path, &stat) != nil || file.Mode.IsRegular() && !file.looksUnwritten(&stat) {
			return false
		}
	}
	return true
}

func (i *input) hasMode(stat *unix.Stat_t, kind uint32) bool {
	return uint32(stat.Mode) == kind|uint32(i.Mode.Perm()) //nolint:unconvert // it is narrower on macOS
}

func hasBlobs(ctx context.Context, file *os.File, ids []blob.ID) bool {
	buffer := blob.Borrow(128 << 10)
	defer buffer.Return()
	for _, id := range ids {
		hash := blob.NewHash()
		_, err := io.CopyBuffer(hash, io.LimitReader(file, blob.MaxSize), buffer.Bytes)
		if err != nil || ctx.Err() != nil || blob.ID(hash.Sum(nil)) != id {
			return false
		}
	}
	return true
}

// hasAttributes reports whether a file has extended attributes, such as an ACL, besides those that a system gives to
// every file.
func hasAttributes(file *os.File) bool {
	names := make([]byte, 256)
	size, err := unix.Flistxattr(int(file.Fd()), names)
	if err != nil {
		return !errors.Is(err, unix.ENOTSUP)
	}
	for name := range bytes.SplitSeq(names[:size], []byte{0}) {
		if len(name) > 0 && string(name) != "security.selinux" && string(name) != "com.apple.provenance" {
			return true
		}
	}
	return false
}

func (all *inputs) save(path string) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(all); err != nil {
		return err
	}
	return os.WriteFile(path, encoded.Bytes(), 0o600)
}

// loadInputs returns none if the list is missing or torn. All that is in the directory then counts as the task's.
func loadInputs(path string) *inputs {
	all := &inputs{}
	encoded, err := os.ReadFile(path)
	if err != nil || gob.NewDecoder(bytes.NewReader(encoded)).Decode(all) != nil {
		return &inputs{}
	}
	return all
}
