package docker

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

// The engine is never asked to remove a container's volumes with it. The only volumes that the driver
// deletes are those that it made as scratch, which carry scratchLabel.

// anonymousName matches the names that engines give to volumes for which nobody chose one.
var anonymousName = regexp.MustCompile(`^[0-9a-f]{64}$`)

// ExternalVolumes implements [builtin.VolumeLister].
func (d *Driver) ExternalVolumes(ctx context.Context) ([]string, error) {
	volumes, err := d.engine.Volumes(ctx)
	var names []string
	for _, volume := range volumes {
		// A volume that was copied from another engine may have lost its labels, so its name counts too.
		labelled := volume.Labels[volumeLabel] != "" || volume.Labels[scratchLabel] != ""
		if !labelled && !layout.IsManagedVolume(volume.Name) && !anonymousName.MatchString(volume.Name) {
			names = append(names, volume.Name)
		}
	}
	slices.Sort(names)
	return names, err
}

// uncoveredPaths returns the paths at which an image declares a volume and the launch mounts nothing, in order.
func uncoveredPaths(image *engine.Image, launch *driver.Launch) (paths []string) {
	for declared := range image.Config.Volumes {
		target := path.Join("/", declared)
		given := slices.ContainsFunc(launch.Volumes, func(v *messages.Volume) bool { return v.ImagePath == target })
		if target != "/" && !given && launch.Spec.Template.MountAt(target) == nil {
			paths = append(paths, target)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// awaitImageVolumes asks for the volumes of the image that the launch lacks, and adds them once Run has brought them.
func (t *task) awaitImageVolumes(ctx context.Context, image *engine.Image, launch *driver.Launch) error {
	if !launch.Spec.Template.KeepsImageVolumes() {
		return nil
	}
	var asked []string
	for {
		launch.Volumes = t.snapshot().volumes
		missing := uncoveredPaths(image, launch)
		if len(missing) == 0 {
			if asked != nil {
				t.publishStarting("making its container")
			}
			return nil
		}
		if !slices.Equal(missing, asked) {
			asked = missing
			t.askForVolumes(missing)
		}
		select {
		case <-t.volumesChanged:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (t *task) askForVolumes(paths []string) {
	waiting := &result{
		State:  messages.TaskState_TASK_STATE_STARTING,
		Reason: "waiting for the servers to record its image's volumes at " + strings.Join(paths, ", "),
	}
	for _, target := range paths {
		waiting.ImageVolumes = append(waiting.ImageVolumes, imageVolume{Path: target})
	}
	t.publish(waiting)
}

// setVolumes takes the volumes of the latest launch. Its status then no longer lists those.
func (t *task) setVolumes(volumes []*messages.Volume) {
	t.update(func() { t.volumes = volumes })
	notify(t.volumesChanged)
}

// unknownVolumes leaves out those that the task has been given. The caller holds taskMu.
func (t *task) unknownVolumes(found []imageVolume) (unknown []*messages.Volume) {
	for _, volume := range found {
		known := slices.ContainsFunc(t.volumes, func(given *messages.Volume) bool {
			return given.ImagePath == volume.Path || given.EngineName == volume.Name && volume.Name != ""
		})
		if !known {
			unknown = append(unknown, &messages.Volume{ImagePath: volume.Path, EngineName: volume.Name})
		}
	}
	return unknown
}

// anonymousVolumes returns those that the engine made for a container's image. They hold the slot's data.
func anonymousVolumes(found *engine.Inspection) (volumes []imageVolume) {
	for _, mount := range found.Mounts {
		if mount.Type == "volume" && anonymousName.MatchString(mount.Name) {
			volumes = append(volumes, imageVolume{Path: path.Join("/", mount.Destination), Name: mount.Name})
		}
	}
	slices.SortFunc(volumes, func(a, b imageVolume) int { return strings.Compare(a.Path, b.Path) })
	return volumes
}

// prepareMounts returns all that the container mounts, and makes the volumes that are new. It may be repeated.
func (t *task) prepareMounts(ctx context.Context, image *engine.Image, launch *driver.Launch) ([]engine.Mount, error) {
	var mounts []engine.Mount
	scratch := uncoveredPaths(image, launch)
	for _, mount := range launch.Spec.Template.Mounts() {
		next := engine.Mount{Type: "bind", Source: mount.GetPath(), Target: mount.Target, ReadOnly: mount.ReadOnly}
		if mount.Scratch {
			scratch = append(scratch, mount.Target)
			continue
		}
		if mount.GetVolume() != "" {
			volume := mount.VolumeIn(launch.Volumes)
			if volume == nil {
				return nil, permanentErrorf("volume %s is not on this node", mount.GetVolume())
			}
			if err := t.ensureVolume(ctx, volume); err != nil {
				return nil, err
			}
			next.Type, next.Source = "volume", volume.EngineName
		}
		mounts = append(mounts, next)
	}
	for _, volume := range keptImageVolumes(launch) {
		if err := t.ensureVolume(ctx, volume); err != nil {
			return nil, err
		}
		mounts = append(mounts, engine.Mount{Type: "volume", Source: volume.EngineName, Target: volume.ImagePath})
	}
	for _, target := range scratch {
		name, err := t.createScratch(ctx, target)
		if err != nil {
			return nil, err
		}
		mounts = append(mounts, engine.Mount{Type: "volume", Source: name, Target: target})
	}
	t.trackMounts(mounts)
	return mounts, nil
}

// keptImageVolumes returns the launch's volumes that are mounted where an image declared them.
func keptImageVolumes(launch *driver.Launch) []*messages.Volume {
	return slices.DeleteFunc(slices.Clone(launch.Volumes), func(volume *messages.Volume) bool {
		return volume.ImagePath == "" || launch.Spec.Template.MountAt(volume.ImagePath) != nil
	})
}

// ensureVolume makes a named volume, unless it should have data already.
func (t *task) ensureVolume(ctx context.Context, volume *messages.Volume) error {
	err := t.engine.FindVolume(ctx, volume.EngineName)
	switch {
	case err == nil && !volume.External:
		return t.checkUnshared(ctx, volume)
	case !engine.IsNotFound(err):
		return err
	case volume.External:
		return permanentErrorf("the engine has no volume %s, and Troupe never makes an external one: "+
			"make it with `docker volume create %[1]s`", volume.EngineName)
	case volume.Used:
		return permanentErrorf("volume %s has gone from the engine, where it was %s: restore it there, "+
			"or stop the service and run `troupe volume forget %[1]s` to start on an empty one",
			volume.Name, volume.EngineName)
	}
	labels := map[string]string{namespaceLabel: volume.Namespace, volumeLabel: volume.Name}
	t.trackVolume(volume.EngineName)
	return t.engine.CreateVolume(ctx, volume.EngineName, labels)
}

// checkUnshared refuses a volume on which a container of another owner runs. The driver cannot stop one that it
// started before its directory was deleted or moved, and the two would write to the same data.
func (t *task) checkUnshared(ctx context.Context, volume *messages.Volume) error {
	users, err := t.engine.RunningOn(ctx, volume.EngineName)
	for _, c := range users {
		if owner := c.Labels[ownerLabel]; owner != "" && owner != t.store.owner {
			return permanentErrorf("volume %s is still mounted by the container of task %s, "+
				"of which this agent has no record: stop it with `docker stop %.12s`",
				volume.Name, c.Labels[taskLabel], c.ID)
		}
	}
	return err
}

func (t *task) createScratch(ctx context.Context, target string) (string, error) {
	id, attempt := fmt.Sprint(t.key.ID), fmt.Sprint(t.snapshot().record.Attempt)
	name := messages.EngineName("scratch", id, attempt, digest(t.store.owner, target))
	t.taskMu.Lock()
	if !slices.Contains(t.record.Scratch, name) {
		t.record.Scratch = append(t.record.Scratch, name)
	}
	t.taskMu.Unlock()
	labels := map[string]string{scratchLabel: t.store.owner, taskLabel: id, attemptLabel: attempt}
	return name, t.engine.CreateVolume(ctx, name, labels)
}

// remove removes the task's container and its scratch volumes.
func (t *task) remove(ctx context.Context) error {
	r := t.snapshot().record
	err := t.engine.Remove(ctx, r.Container)
	for _, name := range r.Scratch {
		if err == nil {
			err = t.engine.RemoveVolume(ctx, name)
		}
	}
	return err
}
