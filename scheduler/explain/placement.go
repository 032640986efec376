package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/place"
)

// maxObstacles keeps a reason to a length that can be read.
const maxObstacles = 8

// Pending says why the tasks that every voter has let pass have no node. The reservation may be nil or another's.
func Pending(
	service *registry.ServiceRules, hints *plumbing.PlacementHints, kept *plumbing.Reservation,
) *messages.Wait {
	r := newReport(service, hints)
	if len(r.obstacles) == 0 && r.snapshot.NodeCount() > 0 && r.wait.Stage == StagePlacement {
		r.wait.Reason = beingPlaced + ": " + r.wait.Reason
	}
	if kept.GetService() == service.Id {
		var nodes []string
		for node := range kept.Tasks {
			nodes = append(nodes, r.snapshot.Provider(node).GetName())
		}
		slices.Sort(nodes)
		r.wait.Reason += "; room is kept for it on " + units.List(nodes) + ", as the jobs' tasks there end"
	}
	return r.wait
}

// report says how a service's next task stands with the nodes, as a planner would find them.
type report struct {
	*place.Draft
	snapshot *registry.Snapshot
	hints    *plumbing.PlacementHints
	wait     *messages.Wait
	// volumeRemedies is set if slots wait for the nodes that have their volumes. Otherwise obstacles is set if the
	// service has no room, and has the commonest first.
	volumeRemedies []string
	obstacles      []*obstacle
	// gangShortfall is how many of a gang's tasks have no room, if some have.
	gangShortfall int
}

func newReport(service *registry.ServiceRules, hints *plumbing.PlacementHints) *report {
	r := &report{Draft: place.NewDraft(service, hints), snapshot: service.Snapshot(), hints: hints}
	r.checkVolumes()
	if r.wait == nil {
		r.checkNodes()
	}
	return r
}

// checkNodes accounts for every node that a task could go to, each under the first thing that is in the way there.
func (r *report) checkNodes() {
	infos := r.snapshot.AllNodeResources()
	if r.All.Unplaced > r.All.HeldUnplaced {
		infos = r.WantedNodes(infos)
	}
	wanted := max(place.TasksAtOnce(r.ServiceView), 1)
	gang := r.Spec.Gang && r.Slots > 0
	var obstacles []*obstacle
	// fitting and qualified count nodes. placed counts tasks, and placedIfEmpty those that the empty nodes would hold.
	var nodes, fitting, qualified, placed, placedIfEmpty int
	for info := range infos {
		nodes++
		if r.qualifies(info) {
			qualified++
			placedIfEmpty += r.capacityIfEmpty(info, wanted)
		}
		node := r.NodeAfterPreemption(info)
		fits := r.Fits(&node)
		if fits {
			fitting++
		}
		if gang {
			// What stops a gang is what stops the first member that has no room.
			placed += place.Fill(r.ServiceRules, &node, wanted)
			fits = r.Fits(&node)
		}
		if !fits {
			obstacles = addObstacle(obstacles, r.firstObstacleOn(info, node))
		}
	}
	slices.SortStableFunc(obstacles, func(a, b *obstacle) int {
		return cmp.Or(cmp.Compare(b.nodes, a.nodes), cmp.Compare(a.order, b.order))
	})

	reason := fmt.Sprintf("%d of %s fit", fitting, units.Count(nodes, "node"))
	switch {
	case nodes == 0:
		reason = "the cluster has no node to run it on"
	case fitting == 0:
		reason += ": " + listObstacles(obstacles)
		r.obstacles = obstacles
	case gang && placed < wanted:
		reason += fmt.Sprintf(", but hold only %d of its gang of %d, which starts whole; with those placed, %s",
			placed, wanted, listObstacles(obstacles))
		r.obstacles = obstacles
		r.gangShortfall = wanted - placed
	case !gang && len(obstacles) > 0:
		reason += "; " + listObstacles(obstacles)
	}
	neverFits := nodes > 0 && placedIfEmpty < wanted
	switch {
	case !neverFits || qualified == 0 || len(r.obstacles) == 0:
	case placedIfEmpty > 0:
		reason += fmt.Sprintf("; even when empty the nodes would hold only %d", placedIfEmpty)
	default:
		reason += "; no node is large enough even when empty"
		if o := obstacles[0]; o.largest < o.need {
			reason += fmt.Sprintf(" (the largest has %s)", o.format(o.largest))
		}
	}
	r.wait = &messages.Wait{Stage: StagePlacement, Reason: reason, NeverFits: neverFits}
}

// qualifies reports whether a node could run the service, whatever its size and its other tasks.
func (r *report) qualifies(info fit.NodeResources) bool {
	node := info.Provider.GetNode()
	template := r.Spec.Template
	return plumbing.MeetsPlacement(r.Spec.Placement, info.Provider) &&
		(node.HasWorkingDriver(template.Driver()) || node.DriverProblem(template.Driver()) == plumbing.NotProbedYet) &&
		r.MissingFeature(&fit.ProjectedNode{NodeResources: info}) == "" &&
		r.MissingVolume(&fit.ProjectedNode{NodeResources: info}) == "" &&
		(template.Actor == nil || node.ActorHost().Offers(template.Actor))
}

// capacityIfEmpty counts the service's tasks that a node would hold if it had no others, up to the limit.
func (r *report) capacityIfEmpty(info fit.NodeResources, limit int) (tasks int) {
	if r.Spec.Conflicts(r.Spec) || r.Spec.Template.SharedPort(r.Spec.Template) != 0 {
		limit = 1
	}
	var empty fit.ProjectedNode
	empty.SetProvider(info.Provider)
	for ; tasks < limit && empty.HasRoomFor(r.Need); tasks++ {
		empty.AddTasks(r.Id, r.Need, 1, empty.ChooseDevices(r.Need))
	}
	return tasks
}

// checkVolumes reports the slots that cannot go to the nodes that have their volumes, if there are any.
func (r *report) checkVolumes() {
	const maxListed = 3
	slots, _ := place.PinnedSlots(r.ServiceView)
	slots = slices.DeleteFunc(slots, func(slot uint64) bool {
		id, _ := r.PinnedNode(slot)
		node := r.NodeAfterPreemption(r.snapshot.NodeResources(id))
		return id != 0 && r.Fits(&node)
	})
	var reasons []string
	for _, slot := range slots[:min(len(slots), maxListed)] {
		volume, problem, remedy := r.volumeProblem(slot)
		has := "has"
		if len(r.SlotVolumes(slot)) == 0 {
			has = "has a volume that another service mounts together with"
		}
		reason := fmt.Sprintf("slot %d %s volume %s on %s, %s", slot, has, volume.Name, volume.NodeName, problem)
		reasons = append(reasons, reason)
		r.volumeRemedies = append(r.volumeRemedies, remedy)
	}
	if more := len(slots) - maxListed; more > 0 {
		reasons = append(reasons, units.Count(more, "more slot")+" likewise")
	}
	if len(slots) > 0 {
		r.wait = &messages.Wait{Stage: StageVolume, Reason: strings.Join(reasons, "; ")}
	}
}

func (r *report) volumeProblem(slot uint64) (_ *messages.Volume, problem, remedy string) {
	volumes := r.PinningVolumes(slot)
	for _, volume := range volumes {
		if !r.CanMount(volume) {
			remedy = "give volume " + volume.Name + " another name, or mount a path in both"
			return volume, "but a process and a container cannot mount the same volume", remedy
		}
	}
	first := volumes[0]
	forget := "give the data up with `" + first.ForgetCommand() + "`, and it starts on an empty volume"
	id, _ := r.PinnedNode(slot)
	info := r.snapshot.NodeResources(id)
	switch {
	case id == 0:
		apart := volumes[slices.IndexFunc(volumes, func(v *messages.Volume) bool { return v.Node != first.Node })]
		return first, "but volume " + apart.Name + " on " + apart.NodeName, "mount only one of them, or " + forget
	case info.Provider == nil || info.Provider.GetNode().Removed:
		return first, "which was removed", forget
	case !info.Reachable:
		remedy = "bring " + info.Provider.Name + " back"
	case !info.Schedulable:
		remedy = "resume " + info.Provider.Name
	default:
		remedy = "let it fit " + info.Provider.Name
	}
	problems := append(r.allObstaclesOn(info), r.firstObstacleOn(info, r.NodeAfterPreemption(info)).onOneNode())
	return first, "which " + problems[0], remedy + ", or " + forget
}

// remedies says what would give the service's next task room, if it has none.
func (r *report) remedies() (remedies []string) {
	if r.snapshot.NodeCount() == 0 {
		return []string{"start an agent"}
	}
	if len(r.obstacles) == 0 {
		return r.volumeRemedies
	}
	for _, o := range r.obstacles[:min(len(r.obstacles), maxObstacles)] {
		remedies = append(remedies, r.remedy(o))
	}
	if r.Spec.Preempt {
		return remedies
	}
	isLower := func(task *messages.Task) bool {
		return r.snapshot.SpecOf(task.Service).Priority+fit.PreemptionGap <= r.Spec.Priority
	}
	for info := range r.snapshot.AllNodeResources() {
		node := fit.ProjectedNode{NodeResources: info}
		if victims := place.RemoveTasks(r.snapshot, &node, isLower); len(victims) > 0 && r.Fits(&node) {
			const preempt = "set preempt: true, which would stop tasks of lower priority on "
			return append(remedies, preempt+info.Provider.Name)
		}
	}
	return remedies
}

// verdicts says of each node, by name, all that keeps the service's next task off it or counts against it.
func (r *report) verdicts() (verdicts []*messages.NodeVerdict) {
	_, pinned := place.PinnedSlots(r.ServiceView)
	for info := range r.snapshot.AllNodeResources() {
		node := r.Node(info)
		afterPreemption := r.NodeAfterPreemption(info)
		tasks := r.snapshot.CountsOn(r.Id, info.ID).Live
		v := &messages.NodeVerdict{Node: info.Provider.Name, Tasks: uint64(tasks), Fits: r.Fits(&afterPreemption)}
		note := func(applies bool, reason string) {
			if applies {
				v.Reasons = append(v.Reasons, reason)
			}
		}
		if !v.Fits {
			v.Reasons = r.allObstaclesOn(info)
			if holder := r.ReservedFor(info.ID); holder != nil {
				v.Reasons = append(v.Reasons, "is "+keptFor(holder))
			}
		}
		lacksVolumes := pinned != nil && !pinned[info.ID]
		v.Fits = v.Fits && !lacksVolumes
		note(lacksVolumes, "does not have its volumes")
		failures := r.hints.GetStartFailures()[info.ID]
		note(failures > 0, "has just failed "+units.Count(failures, "start")+" in a row")
		note(slices.Contains(r.hints.GetUnreliableNodes(), info.ID), "has just failed the tasks of several services")
		note(v.Fits && !r.Fits(&node), "has room only by preemption")
		avoided, replacers := r.Avoided.NamesOn(&node), r.Replacers.NamesOn(&node)
		note(v.Fits && len(avoided) > 0, "runs "+units.List(avoided)+" (avoid)")
		note(v.Fits && len(replacers) > 0, "runs "+units.List(replacers)+" (replaces)")
		verdicts = append(verdicts, v)
	}
	slices.SortFunc(verdicts, func(a, b *messages.NodeVerdict) int { return strings.Compare(a.Node, b.Node) })
	return verdicts
}
