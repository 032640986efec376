package registry

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

var volumeKind = &kind[name, *messages.Volume]{
	rows:   func(s *Snapshot) index[name, *messages.Volume] { return s.volumes },
	column: func(o *messages.Objects) *[]*messages.Volume { return &o.Volumes },
	key:    func(v *messages.Volume) name { return volumeKey(v.Namespace, v.Name, v.Owner) },
	stub: func(v *messages.Volume) *messages.Volume {
		return &messages.Volume{Namespace: v.Namespace, Name: v.Name, Owner: v.Owner}
	},
}

func volumeKey(namespace, volume, owner string) name { return name{namespace, volume + " " + owner} }

// ownerOf names a slot in a way that outlasts its service. An item's slot would have another number next time.
func ownerOf(spec *messages.ServiceSpec, slot uint64, item string) string {
	switch {
	case spec.IsGlobal():
		return "node-" + strconv.FormatUint(slot, 10)
	case spec.Itemised:
		return item
	}
	return strconv.FormatUint(slot, 10)
}

// Volumes visits the volumes of a namespace, or of all if it is empty, by name.
func (s *Snapshot) Volumes(namespace string) iter.Seq[*messages.Volume] {
	return func(yield func(*messages.Volume) bool) {
		for at, volume := range s.volumes.from(name{scope: namespace}) {
			if namespace != "" && at.scope != namespace || !yield(volume) {
				return
			}
		}
	}
}

// VolumesOf returns those of a task's named volumes that exist. The spec is that of its revision.
func (s *Snapshot) VolumesOf(task *messages.Task, spec *messages.ServiceSpec) (volumes []*messages.Volume) {
	for _, volume := range spec.GetTemplate().VolumeNames() {
		if found := s.volumes.get(volumeKey(spec.Namespace, volume, ownerOf(spec, task.Slot, task.Item))); found != nil {
			volumes = append(volumes, found)
		}
	}
	return volumes
}

// Mounting visits the services of a namespace that mount a volume, by name.
func (s *Snapshot) Mounting(namespace, volume string) iter.Seq[*messages.Service] {
	return func(yield func(*messages.Service) bool) {
		for service := range s.ServicesFrom(namespace, "") {
			if service.Namespace != namespace || slices.Contains(s.Spec(service).Template.VolumeNames(), volume) && !yield(service) {
				return
			}
		}
	}
}

// Home returns the only node that a slot's task may go to, if there is such a rule: its own if the
// service is global, or the one with its volumes. If those are on several, it is zero.
func (v *Standing) Home(slot uint64) (node uint64, bound bool) {
	if v.Spec.IsGlobal() {
		return slot, true
	}
	volumes := v.SlotVolumes(slot)
	if len(volumes) == 0 {
		return 0, false
	}
	if slices.ContainsFunc(volumes, func(volume *messages.Volume) bool { return volume.Node != volumes[0].Node }) {
		return 0, true
	}
	return volumes[0].Node, true
}

// SlotVolumes returns those of a slot's named volumes that exist.
func (v *Standing) SlotVolumes(slot uint64) []*messages.Volume {
	if !v.Spec.Template.HasVolumes() {
		return nil
	}
	return v.snapshot.VolumesOf(&messages.Task{Slot: slot, Item: v.snapshot.item(v.Id, slot)}, v.Spec)
}

func (v *Standing) checkVolumes(berth *messages.Berth) *messages.Failure {
	for _, volume := range v.SlotVolumes(berth.Slot) {
		if volume.Node != berth.Node {
			return messages.Failf(noRoom, "volume %s of slot %d is on %s", volume.Name, berth.Slot, volume.NodeName)
		}
	}
	return nil
}

// makeVolumes ties the volumes that a task is the first to mount to its node. That is before the node
// hears of it, since from then on there may be data.
func (w *Writer) makeVolumes(task *messages.Task, spec *messages.ServiceSpec) {
	for _, mounted := range spec.GetTemplate().VolumeNames() {
		volume := &messages.Volume{
			Namespace: spec.Namespace, Name: mounted, Owner: ownerOf(spec, task.Slot, task.Item),
			Node: task.Node, NodeName: w.live.Provider(task.Node).GetName(), CreatedAt: w.now,
		}
		if w.live.volumes.get(volumeKind.key(volume)) == nil {
			volume.EngineName = volume.NameInEngine(w.live.Meta().GetCluster())
			w.volumes.put(volume)
			w.event("volume.created", spec.Namespace, spec.Name, "%s has volume %s on %s", slotName(task), mounted, volume.NodeName)
		}
	}
}

// markVolumes notes that a task has run with its volumes.
func (w *Writer) markVolumes(task *messages.Task) {
	if w.live.volumes.len() == 0 || task.State != taskRunning && task.ExitCode == nil {
		return
	}
	for _, volume := range w.live.VolumesOf(task, w.live.Revision(task.Service, task.Revision).GetSpec()) {
		if !volume.Used && volume.Node == task.Node {
			volume = proto.CloneOf(volume)
			volume.Used = true
			w.volumes.put(volume)
		}
	}
}

func (w *Writer) forgetVolume(request *messages.ForgetVolumeRequest, outcome *messages.Outcome) *messages.Failure {
	namespace := cmp.Or(request.GetNamespace(), messages.DefaultNamespace)
	var owners []string
	var volumes []*messages.Volume
	for volume := range w.live.Volumes(namespace) {
		if volume.Name != request.GetName() {
			continue
		}
		if owners = append(owners, volume.Owner); request.Owner == "" || volume.Owner == request.Owner {
			volumes = append(volumes, volume)
		}
	}
	const shown = 10
	if len(owners) > shown {
		owners = append(owners[:shown], "others")
	}
	switch {
	case len(owners) == 0:
		return messages.Failf(notFound, "there is no volume %q in namespace %s", request.GetName(), namespace)
	case len(volumes) == 0:
		return messages.Failf(notFound, "slot %q has no volume %s: the slots that have one are %s", request.Owner, request.Name, strings.Join(owners, ", "))
	case len(volumes) > 1 && !request.All:
		return messages.Failf(conflict, "slots %s each have a volume %s: say which with --slot, or give --all", units.List(owners), request.Name)
	}

	for _, volume := range volumes {
		for task := range w.live.TasksOn(volume.Node) {
			if spec := w.live.Revision(task.Service, task.Revision).GetSpec(); task.Live() && slices.Contains(w.live.VolumesOf(task, spec), volume) {
				return messages.Failf(conflict, "volume %s is in use on %s by %s of %s: stop that, and try again when it has ended",
					volume.Name, volume.NodeName, slotName(task), spec.Name)
			}
		}
		w.volumes.delete(volume)
		w.event("volume.forgotten", namespace, volume.Name, "the data of slot %.80s stays on %s, as %s", volume.Owner, volume.NodeName, volume.EngineName)
		outcome.Changes = append(outcome.Changes, &messages.Change{Kind: "volume", Namespace: namespace, Name: volume.EngineName, Id: volume.Node, Action: "forgotten"})
	}
	// Their tasks that wait are looked at again.
	for _, service := range slices.Collect(w.live.Mounting(namespace, request.Name)) {
		service = proto.CloneOf(service)
		service.Generation++
		w.services.put(service)
	}
	return nil
}
