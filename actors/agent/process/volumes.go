package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"unicode/utf8"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

// ownVolume matches the names that messages.Volume.NameInEngine gives to volumes that are not external.
var ownVolume = regexp.MustCompile(`^troupe-.*-[0-9a-f]{12}$`)

// RefusesVolumes reports whether the node's keeper is too old to give a task volumes.
func (d *Driver) RefusesVolumes() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.keeper == nil {
		return d.foundOutdated
	}
	return d.keeper.Outdated
}

// ExternalVolumes lists the directories, and the links to directories, that an admin has put in Config.Volumes.
func (d *Driver) ExternalVolumes(context.Context) ([]string, error) {
	entries, err := os.ReadDir(d.config.Volumes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot list the volumes of processes: %w", err)
	}
	var names []string
	for _, entry := range entries {
		name := entry.Name()
		if ownVolume.MatchString(name) || !utf8.ValidString(name) {
			continue
		}
		if info, err := os.Stat(filepath.Join(d.config.Volumes, name)); err == nil && info.IsDir() {
			names = append(names, name)
		}
	}
	return names, nil
}

// RemoveEphemeral removes a temporary directory that was a driver's Config.Ephemeral, once that has shut down.
// If any volume in it holds data, it leaves the directory of volumes and returns true.
func RemoveEphemeral(ephemeral, volumes string) (keptVolumes bool, err error) {
	return layout.RemoveEphemeral(ephemeral, volumes)
}

func (d *Driver) toMounts(launch driver.Launch) []*wire.Mount {
	var mounts []*wire.Mount
	for _, mount := range launch.Spec.GetTemplate().GetProcessMounts() {
		mounts = append(mounts, d.toMount(mount, mount.VolumeIn(launch.Volumes)))
	}
	return mounts
}

func (d *Driver) toMount(mount *messages.Mount, volume *messages.Volume) *wire.Mount {
	out := &wire.Mount{Target: mount.Target}
	name := volume.GetEngineName()
	if mount.External {
		name = mount.GetVolume()
	}
	source := filepath.Join(d.config.Volumes, name)
	switch {
	case mount.Scratch:
		return out
	case mount.GetPath() != "":
		source = mount.GetPath()
		out.IfMissing = "the node has no " + source
	case filepath.Dir(source) != d.config.Volumes:
		// No file has this path, so the task fails if it has to be started.
		source = os.DevNull + "/none"
		out.IfMissing = "the task was assigned without its volume " + mount.GetVolume()
	case mount.External:
		out.IfMissing = fmt.Sprintf("the external volume %s is missing: make the directory %s", name, source)
	case volume.Used:
		out.Managed = true
		out.IfMissing = fmt.Sprintf("the volume %s has lost its data: put %s back, or forget the volume to start empty",
			volume.Name, source)
	default:
		out.Managed, out.Create = true, true
	}
	out.Source, out.IfMissing = []byte(source), wire.Text(out.IfMissing, maxText)
	return out
}
