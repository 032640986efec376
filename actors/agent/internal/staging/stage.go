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
func (s *Stager) Stage(ctx context.Context, task *messages.Task, template *messages.TaskTemplate) error {
	key := layout.KeyOf(task.Ref())
	return s.exclusively(ctx, key, func() error {
		var done bool
		s.locked(func() { done = s.staged[key] != nil })
		if done {
			return nil
		}
		return classify(ctx, s.stage(ctx, task, template))
	})
}

func (s *Stager) stage(ctx context.Context, task *messages.Task, template *messages.TaskTemplate) error {
	p := &placement{Stager: s, area: s.areas[template.Driver()], key: layout.KeyOf(task.Ref()), template: template}
	err := p.findTrees(ctx, task)
	if err != nil || len(p.targets) == 0 {
		return err
	}
	if p.owner, err = p.area.ownerOf(template); err != nil {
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
	area     *area
	key      layout.Key
	template *messages.TaskTemplate
	owner    *filetree.Owner

	// shared says of each target whether other tasks of the service get it too.
	targets []filetree.Target
	shared  []bool
}

func (p *placement) addTree(tree blob.ID, dir string, shared bool) {
	p.targets = append(p.targets, filetree.Target{Tree: tree, Dir: dir})
	p.shared = append(p.shared, shared)
}

func (p *placement) findTrees(ctx context.Context, task *messages.Task) error {
	for _, input := range p.template.Inputs {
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
	if p.template.SendItems && len(task.Inputs) == 0 {
		return errors.New("the file that its item names was never sent")
	}
	for _, input := range task.Inputs {
		if input.Job == 0 {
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
			p.addTree(slot.Tree, path.Join(input.Directory, strconv.FormatUint(slot.Slot, 10)), true)
		}
	}
	return nil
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

	placed, taken, space := &inputs{}, furnishingsOf(p.template), &spaceCheck{dir: dir}
	supply := func(target int, entry filetree.Entry) (bool, error) {
		if err := checkCollision(entry, taken); err != nil {
			return false, err
		}
		next := input{Entry: entry, Shared: p.shared[target]}
		placed.Files = append(placed.Files, next)
		if next.mayBeSpare() && p.spares.take(spareKeyOf(p.key.Service, p.template, entry), dir+"/"+entry.Path) {
			return true, nil
		}
		if p.cache.sharesAll(entry.Blobs) {
			return false, nil
		}
		return false, space.add(entry)
	}
	options := filetree.UnpackOptions{Owner: p.owner, Supply: supply, WriteAt: p.cache.writeAt}
	if err := filetree.Unpack(ctx, blobs, root, p.targets, options); err != nil {
		return nil, err
	}
	return placed, placed.stamp(dir)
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
