package docker

import (
	"context"
	"maps"
	"slices"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
)

// No later run knows the names of the volumes that an ephemeral driver makes. So Shutdown removes those that
// were empty when their last container had ended, and KeptVolumes names the rest.

// noteMade remembers a volume that the driver has made, as one that may hold data.
func (d *Driver) noteMade(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.config.Ephemeral {
		d.madeEmpty[name] = false
	}
}

// noteMounted takes in that a new container may write to its volumes.
func (t *task) noteMounted(mounts []engine.Mount) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.madeMounts = nil
	for _, mount := range mounts {
		if _, made := t.madeEmpty[mount.Source]; made && mount.Type == "volume" {
			t.madeEmpty[mount.Source] = false
			t.madeMounts = append(t.madeMounts, mount)
		}
	}
}

// noteEmpty looks into the volumes of a container that has exited.
func (t *task) noteEmpty(ctx context.Context, id string) {
	for _, mount := range t.madeMounts {
		empty := t.engine.IsEmpty(ctx, id, mount.Target)
		t.mu.Lock()
		// Another task that has the volume may write to it yet, and looks again at its own end.
		for other := range t.active {
			shares := func(theirs engine.Mount) bool { return theirs.Source == mount.Source }
			if other != t && slices.ContainsFunc(other.madeMounts, shares) {
				empty = false
			}
		}
		t.madeEmpty[mount.Source] = empty
		t.mu.Unlock()
	}
}

// removeEmptyVolumes is for a driver that has halted.
func (d *Driver) removeEmptyVolumes(ctx context.Context) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.madeEmpty, func(name string, empty bool) bool {
		return empty && d.engine.RemoveVolume(ctx, name) == nil
	})
}

// KeptVolumes names the volumes that an ephemeral driver has left in the engine, once it is shut down.
func (d *Driver) KeptVolumes() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.madeEmpty))
}
