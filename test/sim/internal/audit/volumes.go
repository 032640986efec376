package audit

import (
	"fmt"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// The workloads have one image that declares a volume, which is at /var/data.
const (
	imageWithVolume   = "database"
	imageVolumeSuffix = "@var.data"
)

// volume is one copy of a volume. The workloads give a task at most one: a named one, or that of its image.
type volume struct{ name, owner string }

// namedMount returns a template's mount of a named volume, or nil.
func namedMount(template *messages.TaskTemplate) *messages.Mount {
	for _, mounts := range [][]*messages.Mount{template.ProcessMounts, template.Container.GetMounts()} {
		if len(mounts) > 0 && mounts[0].GetVolume() != "" {
			return mounts[0]
		}
	}
	return nil
}

func hasVolume(template *messages.TaskTemplate) bool {
	container := template.Container
	return namedMount(template) != nil || container.GetImage() == imageWithVolume && !container.ScratchImageVolumes
}

func (s *service) mounts() bool { return hasVolume(s.spec.Template) }

// volumeOf returns the volume that a slot uses. The spec must have one.
func volumeOf(spec *messages.ServiceSpec, slot uint64, item string) volume {
	mount := namedMount(spec.Template)
	v := volume{mount.GetVolume(), item}
	if mount == nil {
		v.name = spec.Name + imageVolumeSuffix
	}
	switch {
	case mount.GetShared():
		v.owner = "0"
	case spec.Mode == messages.Mode_MODE_GLOBAL || spec.Mode == messages.Mode_MODE_GLOBAL_JOB:
		v.owner = fmt.Sprint("node-", slot)
	case item == "":
		v.owner = fmt.Sprint(slot)
	}
	return v
}

func (t *task) uses(v volume) bool {
	return hasVolume(t.spec.Template) && volumeOf(t.spec, t.record.Slot, t.record.Item) == v
}

// pinnedNode returns the only node that a slot can be on, or nil if it can be on any.
func (a *Audit) pinnedNode(s *service, slot uint64) *node {
	switch {
	case s.global():
		return a.node(slot)
	case !s.mounts():
		return nil
	case s.spec.Itemised:
		return a.volumes[volumeOf(s.spec, slot, a.itemOwner(s).items[slot])]
	}
	return a.volumes[volumeOf(s.spec, slot, "")]
}

// checkVolume keeps the audit's own account of where named volumes are, from the tasks that were placed.
func (a *Audit) checkVolume(t *task) {
	if !hasVolume(t.spec.Template) {
		return
	}
	v := volumeOf(t.spec, t.record.Slot, t.record.Item)
	switch home := a.volumes[v]; home {
	case nil:
		if namedMount(t.spec.Template) != nil {
			a.volumes[v] = t.node
		}
	case t.node:
		a.Seen["placements at a volume"]++
	default:
		a.Fail(Rules, "%s was placed there, and its volume %v is on %s", t, v, home.name)
	}
}

// mirrorImageVolumes must run after a record's placements have been checked, since those may have been decided before
// the volumes were known.
func (a *Audit) mirrorImageVolumes(put *plumbing.Objects) {
	for _, record := range put.GetVolumes() {
		if record.ImagePath != "" {
			a.volumes[volume{record.Name, record.Owner}] = a.node(record.Node)
		}
	}
}

// forgetVolumes drops the volumes that a record forgets, even one that the same record makes again.
func (a *Audit) forgetVolumes(put, deleted *plumbing.Objects) {
	for _, record := range deleted.GetVolumes() {
		a.forgetVolume(volume{record.Name, record.Owner})
	}
	for _, record := range put.GetVolumes() {
		v := volume{record.Name, record.Owner}
		if serial := a.serials[v]; serial != 0 && serial != record.Serial && forgets(put, record) {
			a.forgetVolume(v)
		}
		a.serials[v] = record.Serial
	}
}

// forgets reports whether a record has the receipt of a user's request to forget a volume.
func forgets(put *plumbing.Objects, record *messages.Volume) bool {
	for _, receipt := range put.GetReceipts() {
		for _, change := range receipt.Changes {
			if change.Action == "forgotten" && change.Name == record.EngineName {
				return true
			}
		}
	}
	return false
}

func (a *Audit) forgetVolume(v volume) {
	a.Seen["volumes forgotten"]++
	a.note("volume %v is forgotten", v)
	home := a.volumes[v]
	delete(a.volumes, v)
	delete(a.serials, v)
	delete(a.data.copies, v)
	for _, t := range a.tasks {
		if t.node != home || !t.uses(v) || t.placed == 0 {
			continue
		}
		// One that was lost may yet start there, behind a partition.
		a.data.givenUp[t.record.Id] = true
		if t.live() {
			a.Fail(Rules, "volume %v was forgotten, and %s has it", v, t)
		}
	}
}
