package staging

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/messages"
)

// Stage implements [driver.Stager].
func (s *Stager) Stage(ctx context.Context, task *messages.Task, spec *messages.ServiceSpec) error {
	key := layout.KeyOf(task.Ref())
	return s.exclusively(ctx, key, func() error {
		var done bool
		s.locked(func() { done = s.staged[key] != nil })
		if done {
			return nil
		}
		return classify(ctx, s.stage(ctx, task, spec))
	})
}

func (s *Stager) stage(ctx context.Context, task *messages.Task, spec *messages.ServiceSpec) error {
	p := &placement{Stager: s, area: s.areas[spec.Template.Driver()], key: layout.KeyOf(task.Ref()), spec: spec}
	err := p.findTrees(ctx, task)
	if err != nil {
		return err
	}
	if len(p.targets) == 0 {
		s.locked(func() { s.staged[p.key] = &inputs{} })
		return nil
	}
	p.owner, err = p.area.ownerOf(spec.Template)
	if err != nil {
		return err
	}
	err = p.place(ctx, s.cache.reader(true))
	if isFull(err) {
		// The task's own copy comes before those that are only kept to save time.
		s.spares.clear()
		s.cache.clear()
		err = p.place(ctx, s.cache.reader(false))
	}
	if isFull(err) {
		return fmt.Errorf("the node's disk is full: %w", err)
	}
	return err
}

func isFull(err error) bool {
	_, ofStore := errors.AsType[storeError](err)
	return !ofStore && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT))
}

// placement is the putting in place of one task's inputs.
type placement struct {
	*Stager
	area  *area
	key   layout.Key
	spec  *messages.ServiceSpec
	owner *filetree.Owner

	// sources has that of each target, or is empty for one that no other task gets.
	targets []filetree.Target
	sources []string
}

func (p *placement) addTree(tree blob.ID, dir string, shared bool) {
	target, source := filetree.Target{Tree: tree, Dir: dir}, ""
	if shared {
		source = sourceOf(p.spec, target)
	}
	p.targets = append(p.targets, target)
	p.sources = append(p.sources, source)
}

func (p *placement) findTrees(ctx context.Context, task *messages.Task) error {
	for _, input := range p.spec.Template.Inputs {
		if input.Job != "" {
			// The task's own inputs say which of that job's outputs it gets.
			continue
		}
		tree, err := blob.ParseID(input.Tree)
		if err != nil {
			return fmt.Errorf("%q was never sent", input.Path)
		}
		p.addTree(tree, "", true)
	}
	if p.spec.Template.SendItems && len(task.Inputs) == 0 {
		return errors.New("the file that its item names was never sent")
	}
	for _, input := range task.Inputs {
		if input.Job == 0 {
			if len(input.Tree) == 0 && input.Directory != "" {
				return noOutputs(input.Directory, task.Slot)
			}
			tree, err := blob.ParseID(input.Tree)
			if err != nil {
				return err
			}
			p.addTree(tree, input.Directory, false)
			continue
		}
		slots, err := p.config.JobOutputs(ctx, input.Job)
		if err != nil {
			return fmt.Errorf("cannot list the outputs of %s: %w", input.Directory, storeError{err})
		}
		for _, slot := range slots {
			if slot.Tree == (blob.ID{}) {
				return noOutputs(input.Directory, slot.Slot)
			}
			p.addTree(slot.Tree, path.Join(input.Directory, strconv.FormatUint(slot.Slot, 10)), true)
		}
	}
	return nil
}

// noOutputs is for an upstream job with a schedule, which does not run again when it is given outputs.
func noOutputs(job string, slot uint64) error {
	return fmt.Errorf("slot %d of %s ran before that job had outputs: `troupe rerun %[2]s` makes them", slot, job)
}

// place makes the inputs where no task can reach them, and then moves them into the task's directory.
func (p *placement) place(ctx context.Context, blobs blob.Store) error {
	dir := p.area.newPath()
	placed, err := p.unpack(ctx, blobs, dir)
	if err == nil {
		err = placed.save(p.area.listPath(p.key))
	}
	if err == nil {
		err = p.moveIn(dir)
	}
	switch {
	case err == nil:
		p.locked(func() { p.staged[p.key] = placed })
	case ctx.Err() != nil:
		// The task's end does not wait for this.
		p.background.Go(func() { p.removeAll(dir) })
	default:
		p.removeAll(dir)
	}
	return err
}

func (p *placement) unpack(ctx context.Context, blobs blob.Store, dir string) (*inputs, error) {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrNotExist) {
		if err = p.area.makeTmp(); err == nil {
			err = os.Mkdir(dir, 0o700)
		}
	}
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()

	s := &supplier{
		placement: p, dir: dir, furnishings: furnishingsOf(p.spec.Template), space: spaceCheck{dir: dir},
		spareDirs: map[string]int{},
	}
	options := filetree.UnpackOptions{Owner: p.owner, Supply: s.supply, WriteAt: p.cache.writeAt}
	if err := filetree.Unpack(ctx, blobs, root, p.targets, options); err != nil {
		return nil, err
	}
	placed := &inputs{Files: s.placed}
	return placed, placed.stamp(dir)
}

// supplier sees each input before it is unpacked into a directory, and puts a spare there if it has one.
type supplier struct {
	*placement
	dir         string
	placed      []input
	furnishings []furnishing
	space       spaceCheck
	// spareDirs has the target of each directory that has come as a spare, or inside one.
	spareDirs map[string]int
}

func (s *supplier) supply(target int, entry filetree.Entry) (supplied bool, _ error) {
	if err := checkCollision(entry, s.furnishings); err != nil {
		return false, err
	}
	above, inSpare := s.spareDirs[path.Dir(entry.Path)]
	supplied = inSpare && above == target || s.add(input{Entry: entry, Source: s.sources[target]})
	if supplied && entry.Mode.IsDir() {
		s.spareDirs[entry.Path] = target
	}
	if supplied || s.cache.sharesAll(entry.Blobs) {
		return supplied, nil
	}
	return false, s.space.add(entry)
}

// add notes an input, and reports whether there was a spare for it.
func (s *supplier) add(next input) (taken bool) {
	if next.Source != "" && next.Mode.IsDir() {
		if _, err := os.Lstat(s.dir + "/" + next.Path); err == nil {
			// No spare can replace a directory that an earlier tree has made, so it must not become one either.
			next.Source = ""
		}
	}
	if next.mayBeSpare() {
		if brought := s.spares.take(&next, s.dir); brought != nil {
			s.placed = append(s.placed, brought...)
			return true
		}
	}
	s.placed = append(s.placed, next)
	return false
}

// checkCollision refuses an input that the driver would replace or hide with one of the spec's files or volumes.
func checkCollision(entry filetree.Entry, taken []furnishing) error {
	for _, other := range taken {
		inTheWay := strings.HasPrefix(other.path, entry.Path+"/") && !entry.Mode.IsDir()
		if inTheWay || within(entry.Path, other.path) {
			return fmt.Errorf("the input %q collides with %s", entry.Path, other)
		}
	}
	return nil
}

// within reports whether a path is another, or lies beneath it.
func within(inner, outer string) bool {
	return strings.HasPrefix(inner, outer) && (len(inner) == len(outer) || inner[len(outer)] == '/')
}

// moveIn makes a directory the task's. If the task has one already, as when it is restarted in place, each name at
// the top of the inputs replaces what is there.
func (p *placement) moveIn(dir string) error {
	taskDir := p.area.dir.Task(p.key)
	err := unix.Rename(dir, taskDir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = p.area.dir.MakeTask(p.key); err == nil {
			err = unix.Rename(dir, taskDir)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		err = merge(dir, taskDir)
	}
	if err != nil {
		return fmt.Errorf("cannot make the task's directory: %w", err)
	}
	return nil
}

func merge(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := remove.Inside(to, entry.Name()); err != nil {
			return err
		}
		if err := os.Rename(from+"/"+entry.Name(), to+"/"+entry.Name()); err != nil {
			return err
		}
	}
	return os.Remove(from)
}
