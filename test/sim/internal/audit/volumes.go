package audit

import (
	"fmt"

	"github.com/troupe/troupe/messages"
)

// volume is one slot's copy of a named volume. The workloads mount at most one in a task.
type volume struct{ name, owner string }

func (s *service) mounts() bool { return s.spec.Template.Container != nil }

func volumeOf(spec *messages.ServiceSpec, slot uint64, item string) volume {
	v := volume{spec.Template.Container.Mounts[0].GetVolume(), item}
	switch {
	case spec.Mode == messages.Mode_MODE_GLOBAL || spec.Mode == messages.Mode_MODE_GLOBAL_JOB:
		v.owner = fmt.Sprint("node-", slot)
	case item == "":
		v.owner = fmt.Sprint(slot)
	}
	return v
}

// home returns the only node that a slot can be on, or nil if it can be on any.
func (a *Audit) home(s *service, slot uint64) *node {
	switch {
	case s.global():
		return a.node(slot)
	case !s.mounts():
		return nil
	case s.spec.Itemised:
		return a.volumes[volumeOf(s.spec, slot, s.items[slot])]
	}
	return a.volumes[volumeOf(s.spec, slot, "")]
}

// checkVolume keeps the audit's own account of where data is, from the tasks that were placed.
func (a *Audit) checkVolume(t *task) {
	if t.spec.Template.Container == nil {
		return
	}
	v := volumeOf(t.spec, t.record.Slot, t.record.Item)
	switch home := a.volumes[v]; home {
	case nil:
		a.volumes[v] = t.node
	case t.node:
		a.Seen["placements at a volume"]++
	default:
		a.Fail(Rules, "%s was placed there, and its volume %v is on %s", t, v, home.name)
	}
}

func (a *Audit) forgetVolumes(deleted *messages.Objects) {
	for _, record := range deleted.GetVolumes() {
		v := volume{record.Name, record.Owner}
		a.Seen["volumes forgotten"]++
		a.note("volume %v is forgotten", v)
		delete(a.volumes, v)
		for _, t := range a.active {
			if t.live() && t.spec.Template.Container != nil && volumeOf(t.spec, t.record.Slot, t.record.Item) == v {
				a.Fail(Rules, "volume %v was forgotten, and %s has it", v, t)
			}
		}
	}
}
