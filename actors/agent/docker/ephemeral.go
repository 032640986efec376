package docker

import (
	"context"
	"maps"
	"slices"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
)

// No later run knows the names of the volumes that an ephemeral driver makes. So Shutdown removes those that
// were empty when their last container had ended, and KeptVolumes names the rest.

// trackVolume records a volume that the driver has made, as one that may hold data.
func (d *Driver) trackVolume(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.config.Ephemeral {
		d.ownVolumes[name] = false
	}
}

// trackMounts marks a new container's volumes as ones that may hold data.
func (t *task) trackMounts(mounts []engine.Mount) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ownMounts = nil
	for _, mount := range mounts {
		if _, made := t.ownVolumes[mount.Source]; made && mount.Type == "volume" {
			t.ownVolumes[mount.Source] = false
			t.ownMounts = append(t.ownMounts, mount)
		}
	}
}

// checkVolumesEmpty finds out which volumes of a container that has exited are empty.
func (t *task) checkVolumesEmpty(ctx context.Context, id string) {
	for _, mount := range t.ownMounts {
		empty := t.engine.IsEmpty(ctx, id, mount.Target)
		t.mu.Lock()
		// Another task that has the volume may still write to it. That one checks again when it ends.
		for other := range t.active {
			shares := func(theirs engine.Mount) bool { return theirs.Source == mount.Source }
			if other != t && slices.ContainsFunc(other.ownMounts, shares) {
				empty = false
			}
		}
		t.ownVolumes[mount.Source] = empty
		t.mu.Unlock()
	}
}

// removeEmptyVolumes is called once the driver has stopped its work.
func (d *Driver) removeEmptyVolumes(ctx context.Context) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.ownVolumes, func(name string, empty bool) bool {
		return empty && d.engine.RemoveVolume(ctx, name) == nil
	})
}

// KeptVolumes names the volumes that an ephemeral driver has left in the engine, once it is shut down.
func (d *Driver) KeptVolumes() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.ownVolumes))
}
