package docker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
)

// gcDelay is how long after a task's end its network may be removed, so that a restart finds it still there.
const gcDelay = time.Minute

// collectGarbageIfDue begins a collection in the background, unless one is under way.
func (d *Driver) collectGarbageIfDue() {
	d.mu.Lock()
	defer d.mu.Unlock()
	due := d.hasGarbage || !d.gcAt.IsZero() && time.Now().After(d.gcAt)
	if !due || d.driverCtx.Err() != nil {
		return
	}
	if ok := d.gcMu.TryLock(); !ok {
		return
	}
	d.work.Go(func() {
		defer d.gcMu.Unlock()
		if err := d.collectGarbage(d.driverCtx); err != nil && d.driverCtx.Err() == nil {
			d.config.Logger.Warn("cannot remove what ended tasks left in the engine, and will try again", "error", err)
		}
	})
}

// collectGarbage removes the driver's containers, scratch volumes and networks that no active task uses, and attaches
// the other networks. The caller holds gcMu, unless the driver is closed.
func (d *Driver) collectGarbage(ctx context.Context) error {
	d.locked(func() { d.gcAt = time.Time{} })
	err := d.removeUnusedContainers(ctx)
	if err == nil {
		err = d.updateNetworks(ctx)
	}
	if err != nil {
		d.locked(func() { d.gcAt = time.Now().Add(gcDelay) })
	}
	return err
}

// removeUnusedContainers also removes unused scratch volumes. It fails only if such a container may still run, since
// anything else that is left holds up no other task. The caller holds gcMu.
func (d *Driver) removeUnusedContainers(ctx context.Context) error {
	setHasGarbage := func(value bool) { d.locked(func() { d.hasGarbage = value }) }
	setHasGarbage(false)
	containers, err := d.engine.Containers(ctx, ownerLabel, d.store.owner)
	if err != nil {
		setHasGarbage(true)
		return err
	}
	active := d.activeRecords()
	for _, c := range containers {
		if belongsTo(active, c.Labels) {
			continue
		}
		if err := d.engine.Remove(ctx, c.ID); err != nil {
			setHasGarbage(true)
			if engine.IsUnreachable(err) || c.State == "running" || c.State == "paused" {
				return fmt.Errorf("the container of task %s, which has ended, cannot be removed: %w",
					c.Labels[taskLabel], err)
			}
		}
	}
	if err := d.removeUnusedScratch(ctx); err != nil {
		setHasGarbage(true)
	}
	return nil
}

func (d *Driver) removeUnusedScratch(ctx context.Context) error {
	volumes, err := d.engine.Volumes(ctx)
	active := d.activeRecords()
	for _, volume := range volumes {
		if volume.Labels[scratchLabel] == d.store.owner && !belongsTo(active, volume.Labels) {
			err = errors.Join(err, d.engine.RemoveVolume(ctx, volume.Name))
		}
	}
	return err
}

// belongsTo reports whether labels name the task and the attempt of one of the records.
func belongsTo(records []record, labels map[string]string) bool {
	id, _ := strconv.ParseUint(labels[taskLabel], 10, 64)
	return slices.ContainsFunc(records, func(r record) bool {
		return r.Key.ID == id && fmt.Sprint(r.Attempt) == labels[attemptLabel]
	})
}

func (d *Driver) activeRecords() (records []record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for t := range d.active {
		records = append(records, t.snapshot().record)
	}
	return records
}

func (d *Driver) updateNetworks(ctx context.Context) error {
	networks, err := d.engine.Networks(ctx, ownerLabel, d.store.owner)
	active := d.activeRecords()
	for _, network := range networks {
		if slices.ContainsFunc(active, func(r record) bool { return r.Namespace == network.Labels[namespaceLabel] }) {
			b := d.attachNetwork(network)
			if b.dnsErr != nil && d.driverCtx.Err() == nil {
				d.config.Logger.Warn("containers cannot resolve names under .troupe",
					"network", b.name, "error", b.dnsErr)
			}
			continue
		}
		if own, ok := addressesOf(network); ok && d.config.Network != nil {
			d.config.Network.Detach(own.Gateway)
		}
		err = errors.Join(err, d.engine.RemoveNetwork(ctx, network.Name))
	}
	return err
}
