package compose

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

// volumes must run after the service's files and its mode have been set.
func (v *service) volumes() {
	v.to.Container.ScratchImageVolumes = v.dialect == swarmStack
	for _, given := range v.from.Volumes {
		v.volume(given)
	}
	for _, given := range v.from.Tmpfs {
		target, _, _ := strings.Cut(given, ":")
		v.tmpfs("tmpfs", path.Clean(target))
	}
}

func (v *service) volume(given types.ServiceVolumeConfig) {
	mount := &messages.Mount{Target: given.Target, ReadOnly: given.ReadOnly}
	options := orZero(given.Volume)
	if options.Subpath != "" {
		v.refuse("volumes", "cannot have a subpath: mount the whole volume")
	}
	if options.NoCopy {
		v.warn("volumes", "has nocopy, which is ignored: an empty volume gets what the image has at %s", given.Target)
	}
	switch {
	case given.Type == types.VolumeTypeTmpfs:
		v.tmpfs("volumes", given.Target)
		return
	case given.Type == types.VolumeTypeBind:
		mount.Source = &messages.Mount_Path{Path: v.bind(given)}
	case given.Type != types.VolumeTypeVolume:
		v.refuse("volumes", "of the type %s are not supported: use a path or a named volume", given.Type)
	case given.Source != "":
		mount = v.namedVolume(given.Source, mount)
	case v.dialect == swarmStack:
		mount = &messages.Mount{Target: given.Target, Scratch: true}
	}
	v.to.AddMount(mount)
}

// tmpfs mounts scratch, since an image's own volume at that target would otherwise be kept.
func (v *service) tmpfs(key, target string) {
	for _, file := range v.to.Files {
		if file.GetSecret() != "" && strings.HasPrefix(file.Name, target+"/") {
			v.warn(key, "has a tmpfs at %s, which is not mounted, since a secret cannot be in a volume", target)
			return
		}
	}
	if slices.ContainsFunc(v.to.Mounts(), func(other *messages.Mount) bool { return other.Target == target }) {
		return
	}
	v.warn(key, "has a tmpfs at %s, which ends with its task, "+
		"but is on disk and has no size or mode of its own", target)
	v.to.AddMount(&messages.Mount{Target: target, Scratch: true})
}

func (v *service) bind(given types.ServiceVolumeConfig) string {
	options := orZero(given.Bind)
	if placeholder().MatchString(given.Source) {
		v.refuse("volumes", "has a template in the path %s: "+
			"use a named volume with the template in its name", given.Source)
	}
	if options.Propagation+options.SELinux+options.Recursive != "" {
		v.warn("volumes", "mounts %s without its propagation, recursive or SELinux option", given.Source)
	}
	return v.relative(given.Source)
}

// namedVolume completes the mount of one of the project's volumes.
func (v *service) namedVolume(key string, mount *messages.Mount) *messages.Mount {
	volume, at := v.Volumes[key], v.at("volumes", key)
	device := volume.DriverOpts["device"]
	inMemory := device == "tmpfs" || volume.DriverOpts["type"] == "tmpfs"
	templated := placeholder().MatchString(volume.Name)
	switch {
	case path.IsAbs(device) && strings.Contains(volume.DriverOpts["o"], "bind"):
		mount.Source = &messages.Mount_Path{Path: device}
		return mount
	case inMemory && len(v.mounters[key]) == 1 && v.from.GetScale() <= 1:
		v.Warn(at, "the volume %s ends with its task, as a tmpfs does, but is on disk", key)
		return &messages.Mount{Target: mount.Target, Scratch: true}
	case inMemory:
		v.Warn(at, "the volume %s is no tmpfs: to be shared it is on disk, and keeps its data when its tasks end", key)
	case device != "":
		v.Refuse(at, "the volume %s is on %s, which Troupe cannot mount: mount it on the nodes, "+
			"and use its path", key, device)
	case templated && bool(volume.External):
		v.Refuse(at, "the volume %s is external, so its name cannot be a template: "+
			"write a service for each volume", key)
	case bool(volume.External):
		return v.externalVolume(volume.Name, mount)
	case cmp.Or(volume.Driver, "local") != "local" || len(volume.DriverOpts) > 0:
		v.Warn(at, "the driver and options of the volume %s are ignored: it is on one node's disk, and starts empty. "+
			"To use one that the engine has, make it external", key)
	case !templated && volume.Name != v.Name+"_"+key:
		v.Warn(at, "the volume %s is this namespace's own, not the engine's %s: to use the data that is there, "+
			"or to share it with another project, add external: true", key, volume.Name)
	}
	if templated {
		return v.templatedVolume(key, mount)
	}
	mount.Source = &messages.Mount_Volume{Volume: key}
	mount.Shared = v.shares(key)
	return mount
}

func (v *service) externalVolume(name string, mount *messages.Mount) *messages.Mount {
	if v.onePerNode() && v.from.GetScale() > 1 {
		v.refuse("volumes", "has the engine's volume %s, which keeps all replicas on one node, "+
			"and max_replicas_per_node forbids that: use the mode global", name)
	}
	mount.Source = &messages.Mount_Volume{Volume: name}
	mount.External = true
	return mount
}

// templatedVolume reads from a name such as {{.Service.Name}}-{{.Task.Slot}} which tasks have the same copy.
func (v *service) templatedVolume(key string, mount *messages.Mount) *messages.Mount {
	name := v.Volumes[key].Name
	if strings.Contains(name, ".Task.ID") || strings.Contains(name, ".Task.Name") {
		return &messages.Mount{Target: mount.Target, Scratch: true}
	}
	if strings.Contains(name, ".Service.") && len(v.mounters[key]) > 1 {
		key = v.from.Name + "-" + key
	}
	mount.Source = &messages.Mount_Volume{Volume: key}
	mount.Shared = !strings.Contains(name, ".Task.Slot") && v.shares(key)
	return mount
}

// shares reports whether the service's replicas have one copy of a volume. Under Docker, the tasks on one machine do.
// So all do, unless a stack shows that it expects them on different machines.
func (v *service) shares(key string) bool {
	others := slices.DeleteFunc(slices.Clone(v.mounters[key]), func(other *service) bool { return other == v })
	replicas := v.from.GetScale()
	// A numbered service's own copies belong to its items, where a service without items would not find them.
	numbered := v.numbered && !slices.ContainsFunc(others, func(other *service) bool { return !other.numbered })
	switch {
	case v.isGlobal():
		if i := slices.IndexFunc(others, func(other *service) bool { return !other.isGlobal() }); i >= 0 {
			v.refuse("volumes", "has %s, of which a global service has a copy on each node that %s cannot share: "+
				"make it external, or mount a path", key, others[i].from.Name)
		}
		return false
	case v.onePerNode():
		return false
	case replicas > 1 && (numbered || v.dialect == swarmStack && v.to.Placement.Spread != ""):
		v.warn("volumes", "has %s, of which each replica gets its own copy, as it would on a node of its own: "+
			"to share one, make it external", key)
		return false
	case numbered:
		return false
	case v.dialect != composeFile && (replicas > 1 || len(others) > 0):
		v.Warn(v.at("volumes", key), "the volume %s has one copy, so the tasks that mount it are kept on one node. "+
			"For a copy for each replica, put {{.Task.Slot}} in its name", key)
	}
	return true
}

func (v *service) onePerNode() bool {
	return !v.isGlobal() && orZero(v.from.Deploy).Placement.MaxReplicas == 1
}

// noteMounts adds the service to the mounters of its named volumes.
func (v *service) noteMounts() {
	for _, given := range v.from.Volumes {
		if given.Type == types.VolumeTypeVolume && !slices.Contains(v.mounters[given.Source], v) {
			v.mounters[given.Source] = append(v.mounters[given.Source], v)
		}
	}
}

// needsVolumeAlone reports whether an old and a new task of a slot must not overlap. Replicas that share a
// volume already have several writers.
func (v *service) needsVolumeAlone() bool {
	return slices.ContainsFunc(v.to.Mounts(), func(mount *messages.Mount) bool {
		if mount.Shared || mount.External {
			return !mount.ReadOnly && (v.to.IsGlobal() || v.from.GetScale() <= 1)
		}
		return mount.GetPath() == "" && !mount.Scratch
	})
}

// relative makes a path inside the project relative to it, so that the converted file can move with the project.
func (s *stack) relative(name string) string {
	if inside, ok := strings.CutPrefix(name+"/", s.first.Dir+"/"); ok {
		return strings.TrimSuffix("./"+inside, "/")
	}
	return name
}

func (v *service) files() {
	for _, use := range v.from.Configs {
		v.addFile("configs", "/", types.FileReferenceConfig(use), types.FileObjectConfig(v.Configs[use.Source]))
	}
	for _, use := range v.from.Secrets {
		secret := types.FileObjectConfig(v.Project.Secrets[use.Source])
		v.addFile("secrets", "/run/secrets", types.FileReferenceConfig(use), secret)
	}
}

func (v *service) addFile(kind, dir string, use types.FileReferenceConfig, object types.FileObjectConfig) {
	at := v.at(kind, use.Source)
	file := &messages.File{Name: source.Resolve(dir, cmp.Or(use.Target, use.Source)), Mode: new(uint32(0o444))}
	if use.Mode != nil {
		*file.Mode = foreign.Count(uint64(*use.Mode))
	}
	secret := foreign.Secret{At: at, Namespace: v.to.Namespace, Name: use.Source}
	switch {
	case object.TemplateDriver != "" || object.Driver != "":
		v.Refuse(at, "%s has a driver, which is not supported: give its final text", use.Source)
	case bool(object.External):
		secret.Name = cmp.Or(object.Name, use.Source)
		file.Source = &messages.File_Secret{Secret: secret.Name}
		v.AskToStore(secret)
	case object.File != "" && !isFile(object.File):
		v.Refuse(at, "%s needs the file %s, which is missing", use.Source, object.File)
	case kind == "secrets":
		file.Source = &messages.File_Secret{Secret: secret.Name}
		secret.File, secret.Value = object.File, v.content(at, object)
		if secret.File+secret.Value != "" && !slices.Contains(v.Import.Secrets, secret) {
			v.Import.Secrets = append(v.Import.Secrets, secret)
		}
	case object.File != "":
		v.to.FilePaths[file] = v.relative(object.File)
	default:
		file.Source = &messages.File_Content{Content: []byte(v.content(at, object))}
	}
	v.ignore(kind, map[string]bool{"uid": use.UID != "", "gid": use.GID != ""})
	foreign.Put(&v.to.Files, file)
}

// content returns the text of a config or secret that has no file.
func (v *service) content(at source.Position, object types.FileObjectConfig) string {
	if object.Environment == "" {
		return object.Content
	}
	value, _ := v.lookup(object.Environment)
	if value == "" {
		v.Refuse(at, "the variable %s has no value: give it one with --var %[1]s=VALUE, or in .env", object.Environment)
	}
	return value
}
