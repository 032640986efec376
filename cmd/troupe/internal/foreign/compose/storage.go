package compose

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/troupe/troupe/cmd/troupe/internal/foreign"
)

func (v *service) volumes() {
	for _, mount := range v.from.Volumes {
		source := mount.Source
		switch {
		case mount.Type == types.VolumeTypeTmpfs || mount.Type == types.VolumeTypeVolume && source == "":
			v.warn("volumes", "has %s, which is not mounted: what is written there goes to the container's own disk, and ends with it", mount.Target)
			continue
		case mount.Type == types.VolumeTypeVolume:
			source = v.namedVolume(source)
		case mount.Type != types.VolumeTypeBind:
			v.refuse("volumes", "of the type %s are not supported: use a path or a named volume", mount.Type)
		case placeholder().MatchString(source):
			v.refuse("volumes", "has a template in the path %s: use a named volume, of which each slot has its own", source)
		case mount.Bind != nil && mount.Bind.Propagation+mount.Bind.SELinux != "":
			v.warn("volumes", "mounts %s without its propagation or SELinux option", source)
		}
		if mount.Volume != nil && mount.Volume.Subpath != "" {
			v.refuse("volumes", "cannot have a subpath: mount the whole volume")
		}
		if mount.Type == types.VolumeTypeBind {
			source = v.relative(source)
		}
		text := source + ":" + mount.Target
		if mount.ReadOnly {
			text += ":ro"
		}
		v.to.Volumes = append(v.to.Volumes, text)
	}
}

// relative spells a path inside the project without the project's own, so that the converted file can move with it.
func (s *stack) relative(name string) string {
	if inside, ok := strings.CutPrefix(name+"/", s.first.Dir+"/"); ok {
		return strings.TrimSuffix("./"+inside, "/")
	}
	return name
}

// namedVolume returns the source to mount for one of the project's volumes.
func (v *service) namedVolume(name string) string {
	volume, at := v.Volumes[name], v.at("volumes", name)
	switch device := volume.DriverOpts["device"]; {
	case path.IsAbs(device) && strings.Contains(volume.DriverOpts["o"], "bind"):
		return device
	case device != "" && device != "tmpfs":
		v.Refuse(at, "the volume %s is on %s, which Troupe cannot mount: mount it on the nodes, and use its path", name, device)
	case bool(volume.External):
		v.Warn(at, "the volume %s is external, but Troupe makes its own, which starts empty: to keep the data, mount its path", name)
	case cmp.Or(volume.Driver, "local") != "local" || len(volume.DriverOpts) > 0:
		v.Warn(at, "the driver and options of the volume %s are ignored: it is on one node's disk, and starts empty", name)
	case volume.Name != v.Name+"_"+name && !placeholder().MatchString(volume.Name):
		v.Warn(at, "the volume %s is not Docker's %s, but one of this namespace, which starts empty: to keep or share the data, mount its path", name, volume.Name)
	}
	if v.from.GetScale() > 1 && !placeholder().MatchString(volume.Name) {
		v.warn("volumes", "has %s, of which each replica gets its own copy: mount a path to share data", name)
	}
	return name
}

func (v *service) files() {
	for _, use := range v.from.Configs {
		v.addFile("configs", "/", types.FileReferenceConfig(use), types.FileObjectConfig(v.Configs[use.Source]))
	}
	for _, use := range v.from.Secrets {
		v.addFile("secrets", "/run/secrets", types.FileReferenceConfig(use), types.FileObjectConfig(v.Project.Secrets[use.Source]))
	}
}

func (v *service) addFile(kind, dir string, use types.FileReferenceConfig, object types.FileObjectConfig) {
	file, at := foreign.File{Mode: "0444"}, v.at(kind, use.Source)
	if use.Mode != nil {
		file.Mode = fmt.Sprintf("%04o", int64(*use.Mode))
	}
	switch {
	case object.TemplateDriver != "" || object.Driver != "":
		v.Refuse(at, "%s has a driver, which is not supported: give its final text", use.Source)
	case bool(object.External):
		file.Secret = cmp.Or(object.Name, use.Source)
		v.AskToStore(foreign.Secret{At: at, Namespace: v.to.Namespace, Name: file.Secret})
	case object.File != "" && !isFile(object.File):
		v.Refuse(at, "%s needs the file %s, which is missing", use.Source, object.File)
	case kind == "secrets":
		file.Secret = use.Source
		secret := foreign.Secret{At: at, Namespace: v.to.Namespace, Name: use.Source, File: object.File, Value: v.content(at, object)}
		if secret.File+secret.Value != "" && !slices.Contains(v.Import.Secrets, secret) {
			v.Import.Secrets = append(v.Import.Secrets, secret)
		}
	case object.File != "":
		file.From = v.relative(object.File)
	default:
		file.Content = new(v.content(at, object))
	}
	v.ignore(kind, map[string]bool{"uid": use.UID != "", "gid": use.GID != ""})
	target := cmp.Or(use.Target, use.Source)
	if !path.IsAbs(target) {
		target = path.Join(dir, target)
	}
	v.to.Files[target] = file
}

// content returns the text of a config or secret that has no file.
func (v *service) content(at foreign.Place, object types.FileObjectConfig) string {
	if object.Environment == "" {
		return object.Content
	}
	value, _ := v.lookup(object.Environment)
	if value == "" {
		v.Refuse(at, "the variable %s has no value: give it one with --var %[1]s=VALUE, or in .env", object.Environment)
	}
	return value
}
