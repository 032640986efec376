package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"unicode/utf8"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

// ExternalVolumes lists the directories, and the links to directories, that an admin has put in Config.Volumes.
func (d *Driver) ExternalVolumes(context.Context) ([]string, error) {
	entries, err := os.ReadDir(d.config.Volumes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot list the volumes of processes: %w", err)
	}
	var names []string
	for _, entry := range entries {
		name := entry.Name()
		if layout.IsManagedVolume(name) || !utf8.ValidString(name) {
			continue
		}
		if info, err := os.Stat(filepath.Join(d.config.Volumes, name)); err == nil && info.IsDir() {
			names = append(names, name)
		}
	}
	return names, nil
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
	out.Source = []byte(source)
	out.IfMissing = wire.Text(out.IfMissing, wire.MaxText)
	return out
}
