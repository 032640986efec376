package messages

import (
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
)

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

// NameInEngine returns a name for the volume that no other has, even in another cluster on the same engine.
func (v *Volume) NameInEngine(cluster string) string {
	if v.External {
		return v.Name
	}
	identity := strings.Join([]string{cluster, v.Namespace, v.Name, v.Owner}, "\x00")
	return EngineName(v.Namespace, v.Name, v.Owner, shortHash(identity))
}
