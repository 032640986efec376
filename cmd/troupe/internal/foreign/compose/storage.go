package compose

import (
	"cmp"
	"fmt"
	"path"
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
		text := source + ":" + mount.Target
		if mount.ReadOnly {
			text += ":ro"
		}
		v.to.Volumes = append(v.to.Volumes, text)
	}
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
		v.addFile("secrets", "/run/secrets", types.FileReferenceConfig(use), types.FileObjectConfig(v.Secrets[use.Source]))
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
	case bool(object.External) || kind == "secrets":
		// A secret's value must not be in a spec, which anyone who may look at the cluster can read.
		file.Secret = use.Source
		from := ""
		if object.External {
			file.Secret = cmp.Or(object.Name, use.Source)
		} else if object.File != "" {
			from = " < " + foreign.Quote(object.File)
		}
		v.Warn(at, "tasks wait until %s is stored: troupe secret set -n %s %s%s", use.Source, v.to.Namespace, foreign.Quote(file.Secret), from)
	case object.File != "":
		if file.From = object.File; !isFile(file.From) {
			v.Refuse(at, "the config %s needs the file %s, which is missing", use.Source, file.From)
		}
	case object.Environment != "":
		value, ok := v.lookup(object.Environment)
		if file.Content = &value; !ok {
			v.Refuse(at, "the variable %s has no value: give it one with --var %[1]s=VALUE, or in .env", object.Environment)
		}
	default:
		file.Content = &object.Content
	}
	v.ignore(kind, map[string]bool{"uid": use.UID != "", "gid": use.GID != ""})
	target := cmp.Or(use.Target, use.Source)
	if !path.IsAbs(target) {
		target = path.Join(dir, target)
	}
	v.to.Files[target] = file
}
