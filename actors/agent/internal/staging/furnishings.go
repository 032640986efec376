package staging

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/messages"
)

// furnishing is what a driver puts in a task's directory: one of the spec's files, or else a volume.
type furnishing struct {
	// path is relative to that directory.
	path string
	file *messages.File
}

func (f furnishing) String() string {
	if f.file == nil {
		return fmt.Sprintf("the volume at %q", f.path)
	}
	return fmt.Sprintf("%q under files", f.path)
}

func (f furnishing) secret() bool { return f.file.GetSecret() != "" }

// inTaskDir returns where a path of the spec is in the task's directory, if it is beneath that.
func inTaskDir(template *messages.TaskTemplate, name string) (inner string, inside bool) {
	if template.Container == nil {
		inner = path.Clean(name)
		return inner, inner != "." && filepath.IsLocal(inner)
	}
	if !path.IsAbs(name) {
		name = path.Join(cmp.Or(template.Workdir, messages.ContainerTaskDir), name)
	}
	return strings.CutPrefix(path.Clean(name), messages.ContainerTaskDir+"/")
}

func furnishingsOf(template *messages.TaskTemplate) (all []furnishing) {
	add := func(name string, file *messages.File) {
		if inner, inside := inTaskDir(template, name); inside {
			all = append(all, furnishing{inner, file})
		}
	}
	for _, file := range template.Files {
		add(file.Name, file)
	}
	for _, mount := range template.Mounts() {
		add(mount.Target, nil)
	}
	return all
}
