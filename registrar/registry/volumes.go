package registry

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

func volumeKey(namespace, volume, owner string) name { return name{namespace, volume + " " + owner} }

const (
	// externalOwner is the owner of an external volume, which belongs to no slot.
	externalOwner = "(external)"
	// sharedOwner is the first slot. So a service with one replica keeps its data when its volume becomes
	// shared, or stops being so.
	sharedOwner = "0"
)

// ownerOf names a slot in a way that outlasts its service. An item is used, since its slot's number can change.
func ownerOf(spec *messages.ServiceSpec, task *messages.Task) string {
	switch {
	case spec.IsGlobal():
		return "node-" + strconv.FormatUint(task.Slot, 10)
	case spec.Itemised:
		return task.Item
	}
	return strconv.FormatUint(task.Slot, 10)
}

// volumeFor returns the name, owner and kind of the volume that a task gets for a named mount.
func volumeFor(spec *messages.ServiceSpec, task *messages.Task, mount *messages.Mount) *messages.Volume {
	volume := &messages.Volume{Namespace: spec.Namespace, Name: mount.GetVolume(), Owner: ownerOf(spec, task)}
	switch {
	case mount.External && spec.IsGlobal():
		volume.External, volume.Owner = true, externalOwner+"-"+volume.Owner
	case mount.External:
		volume.External, volume.Owner = true, externalOwner
	case mount.Shared:
		volume.Owner = sharedOwner
	}
	volume.Driver = volumeDriver(spec)
	return volume
}

// volumeDriver returns what Volume.Driver is for a spec's volumes.
func volumeDriver(spec *messages.ServiceSpec) string {
	if spec.Template.Container != nil {
		return ""
	}
	return messages.ProcessDriver
}

// Volumes visits the volumes of a namespace, or of all if it is empty, by name.
func (s *Snapshot) Volumes(namespace string) iter.Seq[*messages.Volume] {
	if namespace == "" {
		return volumeTable.Values(s.db)
	}
	return volumeTable.Group(s.db, name{scope: namespace})
}

// storedVolume returns the volume that has the same name and owner as this one.
func (s *Snapshot) storedVolume(like *messages.Volume) *messages.Volume {
	return volumeTable.Get(s.db, volumeTable.Key(like))
}

// existingVolumes returns those of a task's volumes that exist: the ones that its mounts name, and then those of
// its image. The spec is that of its revision.
func (s *Snapshot) existingVolumes(task *messages.Task, spec *messages.ServiceSpec) (volumes []*messages.Volume) {
	if volumeTable.Len(s.db) == 0 {
		return nil
	}
	for _, wanted := range volumesFor(spec, task) {
		found := s.storedVolume(wanted)
		if found != nil && !slices.Contains(volumes, found) {
			volumes = append(volumes, found)
		}
	}
	return append(volumes, s.imageVolumesOf(task, spec)...)
}

// VolumesMountedBy returns the volumes of a task that has been placed. It leaves out any on another node.
func (s *Snapshot) VolumesMountedBy(task *messages.Task, spec *messages.ServiceSpec) []*messages.Volume {
	return slices.DeleteFunc(s.existingVolumes(task, spec), func(v *messages.Volume) bool {
		return v.Node != task.Node
	})
}

// lacksVolume reports whether a volume would have to be made for a task.
func (s *Snapshot) lacksVolume(task *messages.Task, spec *messages.ServiceSpec) bool {
	volumes := s.existingVolumes(task, spec)
	return slices.ContainsFunc(spec.Template.Mounts(), func(mount *messages.Mount) bool {
		return mount.GetVolume() != "" && mount.VolumeIn(volumes) == nil
	})
}

// ServicesMounting visits the services of a namespace that mount a volume, by name.
func (s *Snapshot) ServicesMounting(namespace, volume string) iter.Seq[*plumbing.Service] {
	return func(yield func(*plumbing.Service) bool) {
		for service := range s.servicesIn(namespace, "") {
			template := s.Spec(service).Template
			anonymous := strings.HasPrefix(volume, messages.AnonymousVolumePrefix(service.Name))
			ofImage := anonymous && template.KeepsImageVolumes()
			if (ofImage || slices.Contains(template.VolumeNames(), volume)) && !yield(service) {
				return
			}
		}
	}
}

// MayBePinned reports whether a slot of the service may be tied to one node.
func (v *ServiceView) MayBePinned() bool { return v.Spec.IsGlobal() || v.hasVolumes() }

// hasVolumes reports whether the service names a volume, or any slot of it has kept one for its image.
func (v *ServiceView) hasVolumes() bool {
	return v.Spec.Template.HasVolumes() || len(v.snapshot.imageVolumeNames(v.Spec)) > 0
}

// PinnedNode returns the only node that a slot's task may go to, if there is such a rule: its own if the
// service is global, or the one with its volumes. It is zero if those are on several nodes, or if
// another driver keeps one of them.
func (v *ServiceView) PinnedNode(slot uint64) (node uint64, pinned bool) {
	if v.Spec.IsGlobal() {
		return slot, true
	}
	volumes := v.PinningVolumes(slot)
	if len(volumes) == 0 {
		return 0, false
	}
	for _, volume := range volumes {
		if volume.Node != volumes[0].Node || !v.CanMount(volume) {
			return 0, true
		}
	}
	return volumes[0].Node, true
}

// CanMount reports whether the service's driver is the one that keeps a volume.
func (v *ServiceView) CanMount(volume *messages.Volume) bool {
	return volume.Driver == volumeDriver(v.Spec)
}

// SlotVolumes returns those of a slot's volumes that exist.
func (v *ServiceView) SlotVolumes(slot uint64) []*messages.Volume {
	if !v.Spec.Template.HasVolumes() && !v.Spec.Template.KeepsImageVolumes() {
		return nil
	}
	return v.snapshot.existingVolumes(v.taskOfSlot(slot), v.Spec)
}

// hasOwnVolumes reports whether a slot has a volume that is its alone: one that its spec names, or its image's.
func (v *ServiceView) hasOwnVolumes(slot uint64) bool {
	return v.Spec.Template.HasSlotVolumes() || len(v.snapshot.imageVolumesOf(v.taskOfSlot(slot), v.Spec)) > 0
}

// taskOfSlot returns a task with only the fields that decide which volumes it mounts.
func (v *ServiceView) taskOfSlot(slot uint64) *messages.Task {
	return &messages.Task{Slot: slot, Item: v.snapshot.Item(v.Id, slot)}
}

// makeVolume ties a volume to a task's node, unless it exists. That comes before the node hears of the task, since
// from then on there may be data. The volume is the caller's own.
func (w *Writer) makeVolume(volume *messages.Volume, task *messages.Task, spec *messages.ServiceSpec) {
	if w.live.storedVolume(volume) != nil {
		return
	}
	volume.Node, volume.NodeName = task.Node, w.live.Provider(task.Node).GetName()
	volume.EngineName = cmp.Or(volume.EngineName, volume.NameInEngine(w.live.Meta().GetCluster()))
	w.eventOf(spec, "volume.created", "%s has volume %s on %s", describe.Slot(task), volume.Name, volume.NodeName)
	volume.CreatedAt = w.now
	volume.Serial = w.live.Meta().LastEvent
	volumeTable.Put(w.tx, volume)
}

// HasRun reports whether a task that is in this state shows that it has run, so that its volumes may have data. An
// agent's journal and the cluster's registry must agree on that.
func HasRun(state messages.TaskState, exitCode *int32) bool {
	return state == taskRunning || exitCode != nil
}

// markVolumesUsed notes that a task has run with its volumes.
func (w *Writer) markVolumesUsed(task *messages.Task) {
	if volumeTable.Len(w.live.db) == 0 || !HasRun(task.State, task.ExitCode) {
		return
	}
	for _, volume := range w.live.existingVolumes(task, w.live.taskSpec(task)) {
		if !volume.Used && volume.Node == task.Node {
			volume = proto.CloneOf(volume)
			volume.Used = true
			volumeTable.Put(w.tx, volume)
		}
	}
}

func (w *Writer) forgetVolume(request *messages.ForgetVolumeRequest, outcome *plumbing.Outcome) *messages.Failure {
	namespace := cmp.Or(request.GetNamespace(), messages.DefaultNamespace)
	var owners []string
	var volumes []*messages.Volume
	for volume := range w.live.copiesOf(namespace, request.GetName()) {
		owners = append(owners, volume.Owner)
		if request.Owner == "" || volume.Owner == request.Owner {
			volumes = append(volumes, volume)
		}
	}
	owners = describe.FirstFew(owners)
	switch {
	case len(owners) == 0:
		return messages.Failf(notFound, "there is no volume %q in namespace %s", request.GetName(), namespace)
	case len(volumes) == 0:
		return messages.Failf(notFound, "slot %q has no volume %s: the slots that have one are %s", request.Owner,
			request.Name, strings.Join(owners, ", "))
	case len(volumes) > 1 && !request.All:
		return messages.Failf(conflict, "slots %s each have a volume %s: say which with --slot, or give --all",
			units.List(owners), request.Name)
	}

	for _, volume := range volumes {
		if users := w.live.usersOf(volume); len(users) > 0 {
			return messages.Failf(conflict,
				"volume %s is in use on %s by %s of %s: stop that, and try again when it has ended",
				volume.Name, volume.NodeName, describe.Slot(users[0]), w.live.Service(users[0].Service).Name)
		}
		volumeTable.Delete(w.tx, volume)
		w.eventOf(volume, "volume.forgotten", "the data of slot %.80s stays on %s, as %s", volume.Owner,
			volume.NodeName, volume.EngineName)
		outcome.Changes = append(outcome.Changes, &messages.Change{
			Kind: "volume", Namespace: namespace, Name: volume.EngineName, Id: volume.Node, Action: "forgotten",
		})
	}
	w.touchServicesMounting(namespace, request.Name)
	return nil
}

// usersOf returns the live tasks that mount a volume.
func (s *Snapshot) usersOf(volume *messages.Volume) []*messages.Task {
	return slices.DeleteFunc(slices.Collect(s.TasksOn(volume.Node)), func(task *messages.Task) bool {
		return !task.Live() || !slices.Contains(s.existingVolumes(task, s.taskSpec(task)), volume)
	})
}

// touchServicesMounting raises the generation of those that mount a volume, so their waiting tasks are tried again.
func (w *Writer) touchServicesMounting(namespace, volume string) {
	for _, service := range slices.Collect(w.live.ServicesMounting(namespace, volume)) {
		w.updateService(service.Id, func(s *plumbing.Service) { s.Generation++ })
	}
}

// A service that mounts two volumes can run only if they are on one node. Other services may be the first to
// mount each of them, so a new volume is made where those that it is mounted with already are.

// PinningVolumes returns the volumes that tie a slot to a node: those of its own that exist, or if there are none,
// one that some service mounts together with them.
func (v *ServiceView) PinningVolumes(slot uint64) []*messages.Volume {
	own := v.SlotVolumes(slot)
	if len(own) > 0 || !v.Spec.Template.HasVolumes() || volumeTable.Len(v.snapshot.db) == 0 {
		return own
	}
	queue := volumesFor(v.Spec, v.taskOfSlot(slot))
	seen := make(map[name]bool)
	for ; len(queue) > 0; queue = queue[1:] {
		key := volumeTable.Key(queue[0])
		if seen[key] {
			continue
		}
		seen[key] = true
		if found := volumeTable.Get(v.snapshot.db, key); found != nil && v.CanMount(found) {
			return []*messages.Volume{found}
		}
		queue = append(queue, v.snapshot.mountedWith(queue[0])...)
	}
	return nil
}

// mountedWith returns the volumes of each slot that mounts this one together with others. None need exist.
func (s *Snapshot) mountedWith(volume *messages.Volume) (volumes []*messages.Volume) {
	isThis := func(other *messages.Volume) bool { return volumeTable.Key(other) == volumeTable.Key(volume) }
	for revision := range jointMounts.Group(s.db, name{scope: volume.Namespace + "/" + volume.Name}) {
		if !s.isCurrent(revision) || s.Service(revision.Service).Removed {
			continue
		}
		// The owner is an item or a slot's number. For a volume that all slots share, the first slot stands in.
		task := &messages.Task{Item: volume.Owner}
		slot, err := strconv.ParseUint(volume.Owner, 10, 64)
		if err == nil && slot < uint64(revision.Spec.GetCount()) {
			task.Slot = slot
		}
		if mounted := volumesFor(revision.Spec, task); slices.ContainsFunc(mounted, isThis) {
			volumes = append(volumes, mounted...)
		}
	}
	return volumes
}

// volumesFor returns the volumes that a task's mounts name, whether they exist or not.
func volumesFor(spec *messages.ServiceSpec, task *messages.Task) (volumes []*messages.Volume) {
	for _, mount := range spec.GetTemplate().Mounts() {
		if mount.GetVolume() != "" {
			volumes = append(volumes, volumeFor(spec, task, mount))
		}
	}
	return volumes
}
