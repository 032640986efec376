package results

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

const (
	// partialDir holds the slots that are on their way in or out. All that is in it is Troupe's.
	partialDir = ".troupe-partial"
	// earlierDir holds the slots that the job no longer has. A shell's * passes over it.
	earlierDir = ".earlier"
	filesDir   = "files"
	// incompleteSuffix ends the name of a slot's directory if some of its results are gone.
	incompleteSuffix = ".incomplete"
	lockPollTime     = 20 * time.Millisecond
)

// directory is DIR/JOB.
type directory struct{ path string }

// Prepare makes dir, sees that the results of a request's jobs could be written there, and returns the directory of
// each. If there will be no second chance to fetch them, it also sees that the slots which are there may be replaced.
func Prepare(dir string, request *messages.ApplyRequest, lastChance bool) (jobDirs []string, err error) {
	namespaces := map[string]string{}
	for _, service := range request.Services {
		spec := service.Spec
		if !spec.IsJob() {
			continue
		}
		d := directory{path: filepath.Join(dir, spec.Name)}
		if other, taken := namespaces[spec.Name]; taken {
			return nil, fmt.Errorf("%s and %s would share %s: fetch each with `troupe results`",
				view.Name(other, spec.Name), view.Name(spec.Namespace, spec.Name), d.path)
		}
		namespaces[spec.Name] = spec.Namespace
		jobDirs = append(jobDirs, d.path)
		if err := checkWritable(d.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if lastChance {
			if err := d.mayReplaceAll(spec); err != nil {
				return nil, err
			}
		}
	}
	if len(jobDirs) == 0 {
		return nil, errors.New("only jobs have results, and the files have none")
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	return jobDirs, checkWritable(dir)
}

func checkWritable(dir string) error {
	if err := unix.Access(dir+"/", unix.W_OK|unix.X_OK); err != nil {
		return fmt.Errorf("cannot write to %s: %w", dir, err)
	}
	return nil
}

func (d directory) mayReplaceAll(spec *messages.ServiceSpec) error {
	wanted := record{Namespace: cmp.Or(spec.Namespace, messages.DefaultNamespace), Service: spec.Name}
	for _, slot := range d.slots() {
		wanted.Slot = slot
		if err := d.inspect(wanted.dirName()).mayReplace(wanted); err != nil {
			return err
		}
	}
	return nil
}

// lock makes the directory if need be, and keeps other commands from changing it. It calls waiting if that takes long.
func (d directory) lock(ctx context.Context, waiting func()) (unlock func(), err error) {
	if err := os.MkdirAll(d.path, 0o777); err != nil {
		return nil, err
	}
	defer retry.Remind(waiting)()
	lock := flock.New(d.path, flock.SetFlag(os.O_RDONLY))
	// Any other error is that of a file system that cannot lock a directory, which is no reason not to write to it.
	if locked, _ := lock.TryLockContext(ctx, lockPollTime); !locked && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return func() { _ = lock.Close() }, nil
}

// slots lists the slots that have directories.
func (d directory) slots() (slots []uint64) {
	entries, _ := os.ReadDir(d.path) // A job without results has no directory.
	for _, entry := range entries {
		if slot, err := strconv.ParseUint(entry.Name(), 10, 64); err == nil {
			slots = append(slots, slot)
		}
	}
	slices.Sort(slots)
	return slots
}

func (d directory) removePartial(ctx context.Context) {
	partial := filepath.Join(d.path, partialDir)
	if _, err := os.Lstat(partial); err != nil {
		return
	}
	if unlock, err := d.lock(ctx, func() {}); err == nil {
		defer unlock()
		_ = remove.All(partial) // The next fetch tries again.
	}
}

// setAside moves those of some slots that were fetched for a job into a new directory. What it cannot move stays.
func (d directory) setAside(ctx context.Context, slots []uint64, job record) (moved []uint64, to string) {
	unlock, err := d.lock(ctx, func() {})
	if err != nil {
		return nil, ""
	}
	defer unlock()
	to = filepath.Join(d.path, earlierDir, time.Now().Format("2006-01-02T15.04.05.000"))
	for _, slot := range slots {
		job.Slot = slot
		found := d.inspect(job.dirName())
		if found.record == nil || found.mayReplace(job) != nil {
			continue
		}
		if os.MkdirAll(to, 0o777) == nil && os.Rename(found.path, filepath.Join(to, job.dirName())) == nil {
			moved = append(moved, slot)
		}
	}
	return moved, to
}

// finding is what stands at the name of a slot's directory.
type finding struct {
	path   string
	exists bool
	// record is nil unless a fetch made the directory.
	record *record
	// whole says that each file which was written is there, with its size.
	whole bool
	// foreign is a path that a fetch did not write, or that has been changed since.
	foreign string
}

func (d directory) inspect(name string) finding {
	found := finding{path: filepath.Join(d.path, name)}
	info, err := os.Lstat(found.path)
	if errors.Is(err, fs.ErrNotExist) {
		return found
	}
	found.exists = true
	if err != nil || !info.IsDir() {
		return found
	}
	present, err := contents(found.path)
	if err != nil {
		return found
	}
	found.record = readRecord(found.path)
	if found.record == nil {
		return found
	}
	recorded := map[string]written{}
	for _, file := range found.record.Written {
		recorded[file.Path] = file
	}
	intact := 0
	for _, file := range present {
		was, known := recorded[file.Path]
		if known && file.Size == was.Size {
			intact++
		}
		// A file that is shorter and no newer was cut by a crash of the machine, and is still the fetch's own.
		if !known || !file.Modified.Equal(was.Modified) || file.Size > was.Size {
			found.foreign = filepath.Join(found.path, item.Unescape(file.Path))
		}
	}
	found.whole = intact == len(recorded)
	return found
}

// has reports whether the directory has all the results of a task.
func (f finding) has(wanted record) bool { return f.whole && f.record.describes(wanted) }

// mayReplace says why what was found must stay, if it must. An empty directory may go.
func (f finding) mayReplace(wanted record) error {
	switch {
	case !f.exists:
	case f.record == nil:
		if entries, err := os.ReadDir(f.path); err != nil || len(entries) > 0 {
			return fmt.Errorf("%s is in the way, and Troupe did not write it: move it, or name another directory",
				f.path)
		}
	case f.record.Namespace != wanted.Namespace || f.record.Service != wanted.Service:
		return fmt.Errorf("%s has the results of %s: name another directory", f.path,
			view.Name(f.record.Namespace, f.record.Service))
	case f.foreign != "":
		return fmt.Errorf("%s must be replaced, but %q was added or changed after it was fetched: move that away",
			f.path, f.foreign)
	}
	return nil
}

// replace gives a directory a name, and removes what had that name if that is the fetch's own.
func (d directory) replace(name, from string, wanted record) error {
	if err := d.clear(name, wanted); err != nil {
		return err
	}
	return os.Rename(filepath.Join(d.path, from), filepath.Join(d.path, name))
}

func (d directory) removeIfOurs(name string, wanted record) {
	_ = d.clear(name, wanted) // Otherwise it is the user's.
}

// clear frees a name in one step, so that no part of a directory is ever left under it.
func (d directory) clear(name string, wanted record) error {
	found := d.inspect(name)
	if err := found.mayReplace(wanted); err != nil || !found.exists {
		return err
	}
	if found.record == nil {
		return syscall.Rmdir(found.path)
	}
	old := filepath.Join(d.path, partialDir, "old")
	if err := remove.All(old); err != nil {
		return err
	}
	return os.Rename(found.path, old)
}
