package staging

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/messages"
)

// Tidy implements [driver.Stager].
func (s *Stager) Tidy(ctx context.Context, end *messages.TaskStatus, template *messages.TaskTemplate) error {
	key := layout.KeyOf(end.Task)
	return s.exclusively(ctx, key, func() error {
		t := &tidying{Stager: s, area: s.areas[template.Driver()], key: key, template: template}
		t.dirs = map[string]bool{}
		// Without an exit code it may never have started, but it may also still run.
		t.handOn = end.ExitCode != nil
		t.anyOwner = template.Container != nil && os.Geteuid() == 0
		s.locked(func() { t.inputs = s.staged[key] })
		if t.inputs == nil {
			t.inputs = loadInputs(t.area.listPath(key))
		}
		var full error
		if len(template.Outputs) > 0 {
			// This comes first, since tidying makes room.
			full = checkNotFull(string(t.area.dir))
		}
		err := t.run(ctx)
		if ctx.Err() != nil {
			// The next call needs the list.
			return ctx.Err()
		}
		s.locked(func() { delete(s.staged, key) })
		_ = unix.Unlink(t.area.listPath(key)) // a task with no inputs has none
		switch {
		case full != nil:
			return &driver.StagingFailure{Err: full}
		case errors.Is(err, fs.ErrNotExist):
			return nil
		}
		return err
	})
}

// tidying is the work on one ended task's directory.
type tidying struct {
	*Stager
	area     *area
	key      layout.Key
	template *messages.TaskTemplate
	inputs   *inputs
	// handOn is set if inputs may become spares, and anyOwner if the next task's driver sets their owner anew.
	handOn, anyOwner bool

	tree *tree
	// needed has the paths that stay, with all beneath them, because the task's outputs need them.
	needed map[string]bool
	// dirs has the directories that were made for the task, which go if they are empty.
	dirs map[string]bool
}

func (t *tidying) run(ctx context.Context) (problem error) {
	dir, furnishings := t.area.dir.Task(t.key), furnishingsOf(t.template)
	for _, f := range furnishings {
		if f.secret() {
			problem = cmp.Or(problem, remove.Inside(dir, f.path))
		}
	}
	err := checkUnmounted(dir)
	if err == nil {
		t.tree, err = openTree(dir)
	}
	if err != nil {
		return cmp.Or(problem, err)
	}
	defer t.tree.close()

	t.findNeeded(dir)
	verdicts := make([]verdict, len(t.inputs.Files))
	for i := range verdicts {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		verdicts[i] = t.judge(ctx, &t.inputs.Files[i])
	}
	t.handOnDirs(verdicts)
	for i, verdict := range verdicts {
		// What was in a directory that has been handed on is gone with it.
		if file := &t.inputs.Files[i]; t.dirs[path.Dir(file.Path)] || path.Dir(file.Path) == "." {
			problem = cmp.Or(problem, t.takeInput(file, verdict))
		}
	}
	for _, f := range furnishings {
		problem = cmp.Or(problem, t.takeFurnishing(f))
	}
	if workdir, inside := inTaskDir(t.template, t.template.Workdir); inside {
		addDirs(t.dirs, workdir)
	}
	t.tree.removeEmpty(slices.DeleteFunc(slices.Collect(maps.Keys(t.dirs)), t.isNeeded))
	_ = unix.Rmdir(dir) // it stays if the task has left anything
	return problem
}

// findNeeded notes the outputs that are named exactly, and the inputs to which the task has made links.
func (t *tidying) findNeeded(dir string) {
	t.needed = map[string]bool{}
	for _, pattern := range t.template.Outputs {
		if name, exact := exactName(pattern); exact {
			t.needed[name] = true
		}
	}
	if len(t.template.Outputs) == 0 || len(t.inputs.Files) == 0 {
		return
	}
	sentLinks := map[string]string{}
	for _, file := range t.inputs.Files {
		if file.Target != "" {
			sentLinks[file.Path] = file.Target
		}
	}
	// What cannot be read here cannot be collected either, and Collect says so.
	_ = filepath.WalkDir(dir, func(link string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() != fs.ModeSymlink {
			return nil
		}
		name := link[len(dir)+1:]
		target, _ := os.Readlink(link)
		if sentLinks[name] == target && !t.needed[name] {
			return nil
		}
		for target != "" && !path.IsAbs(target) {
			name = path.Join(path.Dir(name), target)
			if t.needed[name] {
				break
			}
			t.needed[name] = true
			target = sentLinks[name]
		}
		return nil
	})
}

func (t *tidying) isNeeded(name string) bool {
	for ; len(t.needed) > 0 && name != "."; name = path.Dir(name) {
		if t.needed[name] {
			return true
		}
	}
	return false
}

// exactName returns the one path that a pattern matches, unless it has wildcards or is the directory itself.
func exactName(pattern string) (name string, exact bool) {
	var plain strings.Builder
	for i := 0; i < len(pattern); i++ {
		switch {
		case pattern[i] == '\\' && i+1 < len(pattern):
			i++
		case strings.IndexByte("*?[", pattern[i]) >= 0:
			return "", false
		}
		plain.WriteByte(pattern[i])
	}
	name = path.Clean(plain.String())
	return name, name != "."
}

// addDirs notes a directory, and those that lead to it.
func addDirs(dirs map[string]bool, dir string) {
	for ; dir != "." && !dirs[dir]; dir = path.Dir(dir) {
		dirs[dir] = true
	}
}

// removeEmpty removes those of the directories that hold nothing but each other.
func (t *tree) removeEmpty(dirs []string) {
	slices.Sort(dirs)
	for _, dir := range slices.Backward(dirs) {
		if parent, name, err := t.parentOf(dir); err == nil {
			_ = unlink(parent, name, unix.AT_REMOVEDIR) // it stays if it holds anything
		}
	}
}

// find returns where something that was put in the directory is now, unless it is to stay or out of reach.
func (t *tidying) find(file string) (parent int, name string, found bool) {
	addDirs(t.dirs, path.Dir(file))
	if t.isNeeded(file) {
		return 0, "", false
	}
	parent, name, err := t.tree.parentOf(file)
	return parent, name, err == nil
}

// judge says what has become of an input. One that is to stay counts as changed.
func (t *tidying) judge(ctx context.Context, file *input) verdict {
	if file.Mode.IsDir() {
		// It is looked at only if all that it holds is as new.
		addDirs(t.dirs, file.Path)
		return asNew
	}
	parent, name, found := t.find(file.Path)
	if !found {
		return changed
	}
	return file.check(ctx, parent, name, t.anyOwner)
}

// takeInput makes a spare of an input, or removes it, unless it has changed.
func (t *tidying) takeInput(file *input, verdict verdict) error {
	if verdict == changed || file.Mode.IsDir() {
		return nil
	}
	if verdict == asNew && t.handOn && file.mayBeSpare() && t.makeSpare(file, nil) {
		return nil
	}
	parent, name, err := t.tree.parentOf(file.Path)
	if err != nil {
		return err
	}
	return unlink(parent, name, 0)
}

// takeFurnishing removes one of the spec's files if it is unchanged, or what stands for a volume.
func (t *tidying) takeFurnishing(f furnishing) error {
	parent, name, found := t.find(f.path)
	switch {
	case !found || f.secret():
	case f.file == nil && t.template.Container != nil:
		addDirs(t.dirs, f.path)
	case f.file == nil:
		if _, isLink := readLink(parent, name); isLink {
			return unlink(parent, name, 0)
		}
	case hasContent(parent, name, f.file.GetContent()):
		return unlink(parent, name, 0)
	}
	return nil
}

func hasContent(parent int, name string, content []byte) bool {
	file, err := openFile(parent, name)
	if err != nil {
		return false
	}
	defer file.Close()
	found, err := io.ReadAll(io.LimitReader(file, int64(len(content))+1))
	return err == nil && bytes.Equal(found, content)
}
