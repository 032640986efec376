package etcd

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"

	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

const (
	formatFile   = "format"
	creatingFile = "creating"
	removedFile  = "removed"
	// joining is the text of the creating file of a member that joins a cluster.
	joining = "join"
)

var errInUse = errors.New("the directory is in use by another process; stop that one, or use another data directory")

// directory is a data directory that this process holds. It is checked before etcd sees it, because
// etcd writes as it starts, waits for ever for a database in use, and panics at one it cannot open.
type directory struct {
	path   string
	format *fileutil.LockedFile
	// fresh means that no start has completed here, so that nothing was ever acknowledged.
	fresh bool
}

func lockDirectory(config Config) (*directory, error) {
	path := config.Dir
	// etcd would found a new cluster in the place of a member that is gone.
	if _, err := os.Stat(datadir.ToMemberDir(path)); config.Established && errors.Is(err, fs.ErrNotExist) {
		return nil, layout.Damaged("etcd's files are missing")
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	format, err := fileutil.TryLockFile(filepath.Join(path, formatFile), os.O_RDWR|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, errInUse
	}
	if err != nil {
		return nil, err
	}
	d := &directory{path: path, format: format}
	if err := d.prepare(config.Join != nil); err != nil {
		_ = d.release()
		return nil, err
	}
	return d, nil
}

func (d *directory) release() error { return d.format.Close() }

func (d *directory) prepare(join bool) error {
	if err := d.checkFormat(); err != nil {
		return err
	}
	if fileutil.Exist(filepath.Join(d.path, removedFile)) {
		return ErrRemoved
	}
	if err := os.Chmod(d.path, 0o700); err != nil {
		return err
	}
	begun, err := os.ReadFile(filepath.Join(d.path, creatingFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		d.fresh = !fileutil.Exist(datadir.ToMemberDir(d.path))
	case err != nil:
		return err
	case string(begun) != joining:
		d.fresh = true
	default:
		// A joiner may acknowledge entries as soon as it has a log, and must then never forget them.
		d.fresh = !wal.Exist(datadir.ToWALDir(d.path))
		if d.fresh && !join {
			return errors.New("this member was cut short as it joined a cluster; " +
				"join again, or empty the directory to start a new cluster")
		}
	}
	if !d.fresh {
		return checkMember(d.path)
	}
	// A first start that was cut short may have left a member that can never elect itself.
	if err := d.clear(); err != nil {
		return err
	}
	if join {
		return d.mark(creatingFile, joining)
	}
	return d.mark(creatingFile, "")
}

func (d *directory) clear() error { return os.RemoveAll(datadir.ToMemberDir(d.path)) }

func (d *directory) mark(name, text string) error {
	return atomicfile.Write(filepath.Join(d.path, name), []byte(text))
}

func (d *directory) checkFormat() error {
	stored, err := io.ReadAll(d.format)
	if err != nil {
		return err
	}
	if len(stored) > 0 {
		return layout.CheckFormat(stored)
	}
	if _, err := d.format.WriteString(layout.Format + "\n"); err != nil {
		return err
	}
	return d.format.Sync()
}

// started records that the member is whole. It must precede the first write.
func (d *directory) started() error {
	if err := os.Remove(filepath.Join(d.path, creatingFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// etcd syncs its files, but not all the directories that lead to them.
	return errors.Join(atomicfile.SyncDir(datadir.ToSnapDir(d.path)), atomicfile.SyncDir(d.path),
		atomicfile.SyncDir(filepath.Dir(d.path)))
}

// checkMember refuses a member without its log, which etcd would silently start afresh, or with a
// database that etcd could not open.
func checkMember(dir string) error {
	if logs, err := fileutil.ReadDir(datadir.ToWALDir(dir), fileutil.WithExt(".wal")); len(logs) == 0 {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return layout.Damaged("etcd's write-ahead log is missing")
	}
	path := datadir.ToBackendFileName(dir)
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	var errno syscall.Errno
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return errInUse
	case errors.As(err, &errno) && errno != syscall.ENOENT:
		return err
	case err != nil:
		return layout.Damaged("etcd's database is damaged (%v)", err)
	}
	return errors.Join(checkPages(db), db.Close())
}

// checkPages visits every page of a database. etcd does so on a goroutine of its own, where the panic
// or the fault that a damaged one causes would end the process.
func checkPages(db *bbolt.DB) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = layout.Damaged("etcd's database is damaged (%v)", cause)
		}
	}()
	info, err := os.Stat(db.Path())
	if err != nil {
		return err
	}
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return layout.Damaged("etcd's database has %d of its %d bytes", info.Size(), tx.Size())
		}
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
			var last []byte
			return bucket.ForEach(func(key, _ []byte) error {
				if bytes.Compare(last, key) >= 0 {
					return layout.Damaged("etcd's database is damaged (its keys are out of order)")
				}
				last = key
				return nil
			})
		})
	})
}
