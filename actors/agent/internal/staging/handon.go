package staging

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// makeSpare moves an input to where no task can reach it, and keeps it for the next. It reports whether it could.
func (t *tidying) makeSpare(file *input, contents []input) bool {
	to := t.area.newPath()
	parent, name, err := t.tree.parentOf(file.Path)
	if err == nil {
		err = changeIn(parent, func() error { return unix.Renameat(parent, name, unix.AT_FDCWD, to) })
	}
	if err == nil {
		t.spares.add(file, to, contents)
	}
	return err == nil
}

// handOnDirs makes spares of the topmost directories that are untouched, and takes those and all beneath them out of
// t.dirs. For a tree of small files, a rename for each would take about as long as it took to make them.
func (t *tidying) handOnDirs(verdicts []verdict) {
	if !t.handOn || len(t.dirs) == 0 {
		return
	}
	tops := t.untouchedDirs(verdicts)
	contents := map[*input][]input{}
	for _, file := range t.inputs.Files {
		if top := tops[path.Dir(file.Path)]; top != nil && file.Source == top.Source {
			contents[top] = append(contents[top], file)
		}
	}
	moved := map[*input]bool{}
	for dir, top := range tops {
		if dir == top.Path {
			moved[top] = t.makeSpare(top, contents[top])
		}
	}
	maps.DeleteFunc(t.dirs, func(dir string, _ bool) bool { return moved[tops[dir]] })
}

// untouchedDirs finds the directories that hold just what one shared tree has for them, all of it fit for another task.
// For each, it returns the topmost of them that it lies in.
func (t *tidying) untouchedDirs(verdicts []verdict) (tops map[string]*input) {
	sent, touched, children := map[string]*input{}, map[string]bool{}, map[string]int{}
	for i := range t.inputs.Files {
		file := &t.inputs.Files[i]
		dir := path.Dir(file.Path)
		switch {
		case !file.Mode.IsDir():
			children[dir]++
		case file.Source == "":
			// Either an earlier tree has it too, or it is not in sent and so counts as touched.
			continue
		default:
			sent[file.Path] = file
		}
		if verdicts[i] != asNew || sent[dir] == nil || sent[dir].Source != file.Source {
			addDirs(touched, dir)
		}
	}
	dirs := slices.Sorted(maps.Keys(t.dirs))
	for _, dir := range slices.Backward(dirs) {
		children[path.Dir(dir)]++
		if !touched[dir] && !t.dirIsFit(sent[dir], children[dir]) {
			addDirs(touched, dir)
		}
	}
	tops = map[string]*input{}
	for _, dir := range dirs {
		if !touched[dir] {
			tops[dir] = cmp.Or(tops[path.Dir(dir)], sent[dir])
		}
	}
	return tops
}

// dirIsFit is given nil for a directory that only leads to inputs, or is the task's own.
func (t *tidying) dirIsFit(dir *input, children int) bool {
	// The next task's own inputs may have to be put in it.
	const open = 0o700
	if dir == nil || dir.Mode&open != open || t.isNeeded(dir.Path) {
		return false
	}
	parent, name, err := t.tree.parentOf(dir.Path)
	return err == nil && dir.dirIsAsNew(parent, name, children, t.anyOwner)
}
