package messages

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
)

const maxMounts = 64

// Mounts returns what the template mounts, whether it is a container or a process.
func (t *TaskTemplate) Mounts() []*Mount {
	if container := t.GetContainer(); container != nil {
		return container.Mounts
	}
	return t.GetProcessMounts()
}

// HasVolumes reports whether the template mounts a named volume of any kind.
func (t *TaskTemplate) HasVolumes() bool {
	return slices.ContainsFunc(t.Mounts(), func(mount *Mount) bool { return mount.GetVolume() != "" })
}

// HasSlotVolumes reports whether the template mounts a volume of which each slot has its own copy.
func (t *TaskTemplate) HasSlotVolumes() bool {
	return slices.ContainsFunc(t.Mounts(), (*Mount).PerSlot)
}

// KeepsImageVolumes reports whether the volumes that the template's image may declare are kept for each slot.
func (t *TaskTemplate) KeepsImageVolumes() bool {
	return t.GetContainer() != nil && !t.Container.ScratchImageVolumes
}

// MountAt returns the template's mount at a target, or nil.
func (t *TaskTemplate) MountAt(target string) *Mount {
	for _, mount := range t.Mounts() {
		if path.Clean(mount.Target) == path.Clean(target) {
			return mount
		}
	}
	return nil
}

// PerSlot reports whether the mount is of a volume of which each slot has its own copy.
func (m *Mount) PerSlot() bool {
	return m.GetVolume() != "" && !m.Shared && !m.External
}

// VolumeIn returns the one of a task's volumes that the mount names, or nil.
func (m *Mount) VolumeIn(volumes []*Volume) *Volume {
	for _, volume := range volumes {
		if volume.Name == m.GetVolume() && volume.External == m.GetExternal() {
			return volume
		}
	}
	return nil
}

// VolumeNames returns the named volumes that the template mounts, in order and each once.
func (t *TaskTemplate) VolumeNames() (names []string) {
	for _, mount := range t.Mounts() {
		if name := mount.GetVolume(); name != "" {
			names = append(names, name)
		}
	}
	return sortedSet(names)
}

// HasProcessVolumes reports whether the node's agent gives processes their volumes.
func (n *Node) HasProcessVolumes() bool {
	return slices.ContainsFunc(n.GetDrivers(), (*DriverState).GetProcessVolumes)
}

// HasExternalVolume reports whether a driver of the node offers a volume that Troupe did not make.
func (n *Node) HasExternalVolume(driver, volume string) bool {
	return slices.ContainsFunc(n.GetDrivers(), func(state *DriverState) bool {
		return state.Name == driver && slices.Contains(state.ExternalVolumes, volume)
	})
}

// AnonymousVolumePrefix is how the names of a service's anonymous volumes begin.
func AnonymousVolumePrefix(service string) string {
	const longest = 64
	if len(service) > longest {
		service = service[:longest-len(shortHash(""))] + shortHash(service)
	}
	return service + "@"
}

// AnonymousVolume names the volume that a service has at a target for which nobody chose a name, such as
// db@var.lib.data. Different targets give different names.
func AnonymousVolume(service, target string) string {
	target = strings.TrimPrefix(path.Clean(target), "/")
	spelled := strings.Map(func(r rune) rune {
		if syntax.IsAlphanumeric(r) || r == '_' || r == '-' {
			return r
		}
		return '.'
	}, target)
	name := AnonymousVolumePrefix(service) + spelled
	if strings.ReplaceAll(spelled, ".", "/") == target && len(name) <= syntax.MaxNameLength {
		return name
	}
	suffix := ".." + shortHash(target)
	return name[:min(len(name), syntax.MaxNameLength-len(suffix))] + suffix
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:6])
}

func (s *ServiceSpec) nameAnonymousVolumes() {
	for _, mount := range s.Template.Mounts() {
		if mount != nil && mount.Source == nil && !mount.Scratch {
			mount.Source = &Mount_Volume{Volume: AnonymousVolume(s.Name, mount.Target)}
		}
	}
}

// EngineName joins parts into a name that container engines accept. Different parts may give the same name.
func EngineName(parts ...string) string {
	const longestPart = 40
	name := "troupe"
	for _, part := range parts {
		part = strings.Map(func(r rune) rune {
			if syntax.IsAlphanumeric(r) || strings.ContainsRune("_.-", r) {
				return r
			}
			return '_'
		}, part)
		name += "-" + part[:min(len(part), longestPart)]
	}
	return name
}

// ForgetCommand returns the command that gives the volume up, ready to be pasted into a shell.
func (v *Volume) ForgetCommand() string {
	command := "troupe volume forget " + v.Name
	if v.Namespace != DefaultNamespace {
		command += " -n " + v.Namespace
	}
	if syntax.IsName(v.Owner) {
		return command + " --slot " + v.Owner
	}
	return command + " --slot '" + strings.ReplaceAll(v.Owner, "'", `'\''`) + "'"
}

// IsEngineName reports whether text can be the name of a volume on its node. Such a name is never a path.
func IsEngineName(text string) bool {
	const longest = 255
	return syntax.IsName(text) && len(text) <= longest
}

// Validate checks a volume that a node says it has.
func (v *Volume) Validate() error {
	if !IsEngineName(v.GetEngineName()) || v.Owner == "" || v.Namespace == "" {
		return errors.New("a volume has a namespace, an owner and a name on its node")
	}
	return validateNameIn(v.Namespace, v.Name)
}

// NameInEngine returns a name for the volume that no other has, even in another cluster on the same engine.
func (v *Volume) NameInEngine(cluster string) string {
	if v.External {
		return v.Name
	}
	identity := strings.Join([]string{cluster, v.Namespace, v.Name, v.Owner}, "\x00")
	return EngineName(v.Namespace, v.Name, v.Owner, shortHash(identity))
}

// Validate checks all that can be checked without a cluster.
func (r *ForgetVolumeRequest) Validate() error {
	if r.GetName() == "" {
		return errors.New("the request names no volume")
	}
	return cmp.Or(validateRequestID(r.RequestId), validateNameIn(r.Namespace, r.Name))
}

func (s *ServiceSpec) validateMounts() *InvalidError {
	t := s.GetTemplate()
	mounts := t.Mounts()
	named := slices.ContainsFunc(mounts, func(mount *Mount) bool { return mount.GetPath() == "" && !mount.GetScratch() })
	switch {
	case len(t.GetProcessMounts()) > 0 && t.Driver() != ProcessDriver:
		return invalid("volumes", "are only for processes and containers")
	case len(mounts) > maxMounts:
		return invalid("volumes", "are at most %d", maxMounts)
	case s.Gang && named:
		return invalid("volumes", "of a gang cannot be named ones, since its slots must be free to move together: mount a path")
	case len(s.Placement.GetReplaces()) > 0 && named:
		return invalid("placement.replaces", "cannot be set with a named volume, which keeps each slot on its own node")
	}
	for i, mount := range mounts {
		problem := cmp.Or(t.validateTarget(mount), mount.validateSource(), validateBeside(mount, mounts[:i]))
		if problem != nil {
			return problem
		}
		if mount.Shared && s.IsGlobal() {
			return invalid("volumes", "of a global %s cannot be shared, since each node has its own", s.Noun())
		}
	}
	return nil
}

func (t *TaskTemplate) validateTarget(mount *Mount) *InvalidError {
	target := path.Clean(mount.GetTarget())
	switch {
	case syntax.NotText(mount.GetPath() + target):
		return invalid("volumes", notTextProblem)
	case t.Container != nil && (!path.IsAbs(target) || target == "/"):
		return invalid("volumes", "the target %q must be an absolute path in the container, other than /", mount.GetTarget())
	case t.Container != nil:
		return nil
	case !filepath.IsLocal(target) || target == ".":
		return invalid("volumes", "the target %q of a process must be a path inside its directory, as in data:db", mount.GetTarget())
	case mount.ReadOnly:
		return invalid("volumes", "of a process cannot be read-only, since nothing would enforce that")
	}
	for _, other := range t.ProcessMounts {
		if strings.HasPrefix(path.Clean(other.GetTarget()), target+"/") {
			return invalid("volumes", "the target %q is inside the volume at %q", other.Target, target)
		}
	}
	for _, file := range t.Files {
		name := path.Clean(file.GetName())
		if strings.HasPrefix(name+"/", target+"/") || strings.HasPrefix(target, name+"/") {
			return invalid("files."+file.GetName(), "is in the way of the volume at %q: give it another name", target)
		}
	}
	return nil
}

func (m *Mount) validateSource() *InvalidError {
	_, isPath := m.GetSource().(*Mount_Path)
	_, isVolume := m.GetSource().(*Mount_Volume)
	switch {
	case m.Scratch && (m.Source != nil || m.Shared || m.External || m.ReadOnly):
		return invalid("volumes", "one that is scratch starts empty, and has only a target")
	case isPath && !path.IsAbs(m.GetPath()):
		return invalid("volumes", "the path %q must be absolute", m.GetPath())
	case isPath && (m.Shared || m.External):
		return invalid("volumes", "the path %q cannot be shared or external, which are for named volumes", m.GetPath())
	case m.External && !isVolume:
		return invalid("volumes", "one that is external needs its name as the source")
	case isVolume && (!syntax.IsName(m.GetVolume()) || len(m.GetVolume()) > syntax.MaxNameLength):
		return invalid("volumes", "%.80q is neither the name of a volume nor a path, which begins with / or ./", m.GetVolume())
	}
	return nil
}

// validateBeside checks a mount against those that come before it.
func validateBeside(mount *Mount, earlier []*Mount) *InvalidError {
	for _, other := range earlier {
		sameVolume := mount.GetVolume() != "" && other.GetVolume() == mount.GetVolume() && other.External == mount.External
		switch {
		case path.Clean(other.Target) == path.Clean(mount.Target):
			return invalid("volumes", "two are mounted at %q", path.Clean(mount.Target))
		case sameVolume && other.Shared != mount.Shared:
			return invalid("volumes", "%s is shared in one place and not in another", mount.GetVolume())
		}
	}
	return nil
}
