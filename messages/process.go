package messages

import (
	"cmp"
	"path"
	"slices"
)

// Permissions returns the file's mode, or the default for its kind.
func (f *File) Permissions() uint32 {
	switch {
	case f.Mode != nil:
		return *f.Mode
	case f.GetSecret() != "":
		return 0o600
	}
	return 0o644
}

func (t *TaskTemplate) fillProcessDefaults() {
	for _, file := range t.Files {
		mode := file.Permissions()
		file.Name, file.Mode = path.Clean(file.Name), &mode
	}
	slices.SortFunc(t.Files, func(a, b *File) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(t.Sidecars, func(a, b *Sidecar) int { return cmp.Compare(a.Name, b.Name) })
	if h := t.Hooks; len(h.GetPreStart())+len(h.GetPostStart())+len(h.GetStop())+len(h.GetPostStop()) == 0 {
		t.Hooks = nil
	}
}

// HookPoint is a point in a task's life, by its key in a job file, with the commands that run there.
type HookPoint struct {
	Key      string
	Commands []*Command
}

// Points returns every point, in order.
func (h *Hooks) Points() []HookPoint {
	return []HookPoint{
		{"pre_start", h.GetPreStart()}, {"post_start", h.GetPostStart()}, {"stop", h.GetStop()},
		{"post_stop", h.GetPostStop()},
	}
}
