package results

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/messages"
)

// errMissing marks the error of a slot whose output or files the cluster could not give.
var errMissing = errors.New("missing")

// slot is a slot that is being fetched.
type slot struct {
	result *messages.SlotResult
	record record
	// partial is where it is put together, as a path in the job's directory.
	partial string
	// outputGone and filesGone say why a part of it could not be had.
	outputGone, filesGone error
}

// batch is some slots of a job that are fetched together.
type batch struct {
	*job
	slots []*slot
	// resumed is set if a fetch that was cut short had begun any of them.
	resumed bool
	written atomic.Int64
}

// fetchBatch settles each of the results, or returns an error that is no one slot's.
func (j *job) fetchBatch(ctx context.Context, results []*messages.SlotResult) error {
	select {
	case j.turns <- struct{}{}:
		defer func() { <-j.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	waiting := func() { j.out.Err.Linef("waiting for another command that writes to %s", j.dir.path) }
	unlock, err := j.dir.lock(ctx, waiting)
	if err != nil {
		return err
	}
	defer unlock()

	b := &batch{job: j}
	for _, result := range results {
		if err := b.add(result); err != nil {
			return err
		}
	}
	if len(b.slots) == 0 {
		return nil
	}
	defer b.foresee(ctx)()
	if err := b.download(ctx); err != nil {
		return err
	}
	for _, s := range b.slots {
		err := b.publish(s)
		if errors.Is(err, syscall.ENOSPC) {
			return err
		}
		j.settle(s.result, err)
	}
	return nil
}

// add begins a slot's directory, unless there is nothing to fetch or nowhere to put it.
func (b *batch) add(result *messages.SlotResult) error {
	wanted := newRecord(b.status, result, b.nodes[result.Node])
	there := b.dir.inspect(wanted.dirName())
	switch {
	case there.has(wanted):
		b.settle(result, nil)
		return nil
	case result.Expired:
		b.settle(result, errors.New("its results have expired"))
		return nil
	case result.Task == 0 && !result.Blocked:
		b.settle(result, errors.New("no record of its task is left"))
		return nil
	}
	if err := there.mayReplace(wanted); err != nil {
		b.settle(result, err)
		return nil
	}
	s := &slot{result: result, record: wanted}
	s.partial = path.Join(partialDir, fmt.Sprintf("%d-%d-%d", result.Slot, result.Task, result.EndedAt))
	b.slots = append(b.slots, s)
	err := os.Mkdir(b.path(s), 0o777)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(b.path(s), 0o777)
	} else if errors.Is(err, fs.ErrExist) {
		b.resumed = true
		return nil
	}
	return err
}

func (b *batch) path(s *slot, names ...string) string {
	return filepath.Join(b.dir.path, s.partial, filepath.Join(names...))
}

// foresee adds the batch to what the progress bar counts as under way, until the function that it returns is called.
func (b *batch) foresee(ctx context.Context) (done func()) {
	var size int64
	var trees []blob.ID
	for _, s := range b.slots {
		size += outputSize(s.result)
		if tree, err := blob.ParseID(s.result.Result.GetFiles()); err == nil {
			trees = append(trees, tree)
		}
	}
	if b.out.ShowsStatus() && !b.quiet {
		// If this fails, so does the download.
		_ = filetree.Read(ctx, b.client.Blobs(), trees, func(_ int, entry filetree.Entry) error {
			size += entry.Size
			return nil
		})
	}
	b.foreseen.Add(size)
	b.busyBytes.Add(size)
	b.busySlots.Add(int64(len(b.slots)))
	return func() {
		b.foreseen.Add(b.written.Load() - size)
		b.busyBytes.Add(-size)
		b.busySlots.Add(-int64(len(b.slots)))
	}
}

func (b *batch) count(bytes int64) {
	b.written.Add(bytes)
	b.bytes.Add(bytes)
}

// download gets the output from the nodes, and meanwhile the files from the blob store.
func (b *batch) download(ctx context.Context) error {
	root, err := os.OpenRoot(b.dir.path)
	if err != nil {
		return err
	}
	defer root.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	withFiles := slices.DeleteFunc(slices.Clone(b.slots), func(s *slot) bool {
		return len(s.result.Result.GetFiles()) == 0
	})
	unpacked := make(chan error)
	go func() { unpacked <- b.unpack(ctx, root, withFiles, b.resumed) }()
	err = b.writeOutput()
	if err != nil {
		cancel()
	}
	return cmp.Or(err, <-unpacked)
}

// unpack writes the files of some slots. If the fault of a failure lies with one of them, it halves them to find which.
func (b *batch) unpack(ctx context.Context, root *os.Root, slots []*slot, resume bool) error {
	targets := make([]filetree.Target, len(slots))
	for i, s := range slots {
		targets[i].Dir = path.Join(s.partial, filesDir)
		copy(targets[i].Tree[:], s.result.Result.Files)
	}
	options := filetree.UnpackOptions{Progress: b.count, Resume: resume}
	var resumed []string
	if resume {
		options.Supply = func(_ int, entry filetree.Entry) (bool, error) {
			resumed = append(resumed, entry.Path)
			return false, nil
		}
	}
	err := filetree.Unpack(ctx, b.client.Blobs(), root, targets, options)
	if err == nil {
		err = checkDistinct(root, resumed)
	}
	slotsFault := slices.ContainsFunc([]error{blob.ErrGone, filetree.ErrUnfit, syscall.ENAMETOOLONG, syscall.EILSEQ},
		func(fault error) bool { return errors.Is(err, fault) })
	switch {
	case !slotsFault && (!resume || !errors.Is(err, fs.ErrPermission)):
		return err
	case len(slots) > 1:
		half := len(slots) / 2
		if err := b.unpack(ctx, root, slots[:half], true); err != nil {
			return err
		}
		return b.unpack(ctx, root, slots[half:], true)
	}
	// What was written may be shut by its modes, or hide a clash of names, so the last word is with a fresh start.
	if err := remove.All(b.path(slots[0], filesDir)); err != nil {
		return err
	}
	if resume {
		return b.unpack(ctx, root, slots, false)
	}
	// The hidden name of the slot's directory would mean nothing to the user.
	slots[0].filesGone = errors.New(strings.ReplaceAll(exit.Message(err), slots[0].partial+"/", ""))
	return nil
}

// checkDistinct fails if two names lead to one file, as "a" and "A" do where case is ignored. A fetch that resumes
// would have taken the first for a damaged copy of the second.
func checkDistinct(root *os.Root, names []string) error {
	inodes := make(map[uint64]bool, len(names))
	for _, name := range names {
		info, err := root.Lstat(name)
		if err != nil {
			return err
		}
		inode := info.Sys().(*syscall.Stat_t).Ino
		if inodes[inode] && !info.IsDir() {
			return filetree.ErrUnfit
		}
		inodes[inode] = true
	}
	return nil
}

// publish moves a slot into its place. One that is not whole gets another name, and an error.
func (b *batch) publish(s *slot) error {
	var gone error
	switch {
	case s.outputGone != nil && s.filesGone != nil:
		gone = fmt.Errorf("its output is %w: %w; so are its files: %w", errMissing, s.outputGone, s.filesGone)
	case s.outputGone != nil:
		gone = fmt.Errorf("its output is %w: %w", errMissing, s.outputGone)
	case s.filesGone != nil:
		gone = fmt.Errorf("its files are %w: %w", errMissing, s.filesGone)
	}
	if err := s.record.write(b.path(s)); err != nil {
		return err
	}
	incomplete := s.record.dirName() + incompleteSuffix
	if gone == nil {
		if err := b.dir.replace(s.record.dirName(), s.partial, s.record); err != nil {
			return err
		}
		b.dir.removeIfOurs(incomplete, s.record)
		return nil
	}
	// An earlier fetch may have got more.
	if earlier := b.dir.inspect(incomplete); !earlier.has(s.record) || earlier.record.size() < s.record.size() {
		if b.dir.replace(incomplete, s.partial, s.record) != nil {
			return gone
		}
	}
	return fmt.Errorf("%w; the rest is in %s", gone, filepath.Join(b.dir.path, incomplete))
}
