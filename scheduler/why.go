package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Explain accounts for every node that a task of the service could go to, each under the first thing
// that is in the way there.
func Explain(snapshot *registry.Snapshot, service *registry.ServiceRules, guidance *plumbing.PlacementHints) *messages.Wait {
	wait, _ := account(snapshot, service, guidance)
	return wait
}

// WhyPending is Explain for tasks that every voter has let pass.
func WhyPending(snapshot *registry.Snapshot, service *registry.ServiceRules, guidance *plumbing.PlacementHints) *messages.Wait {
	wait, hindrances := account(snapshot, service, guidance)
	if len(hindrances) == 0 && snapshot.NodeCount() > 0 && wait.Stage == placementStage {
		wait.Reason = "is being placed: " + wait.Reason
	}
	return wait
}

// Remedies says what would give the service's next task room, if it has none.
func Remedies(snapshot *registry.Snapshot, service *registry.ServiceRules, guidance *plumbing.PlacementHints) (remedies []string) {
	if snapshot.NodeCount() == 0 {
		return []string{"start an agent"}
	}
	_, remedies = newDraft(snapshot, service, &Promises{}, guidance).homesick()
	_, hindrances := account(snapshot, service, guidance)
	if len(hindrances) == 0 {
		return remedies
	}
	for _, h := range hindrances[:min(len(hindrances), mostCauses)] {
		remedies = append(remedies, h.remedy())
	}
	return append(slices.Compact(remedies), preemptionRemedy(snapshot, service)...)
}

const placementStage = "placement"

// mostCauses keeps an account to a length that can be read.
const mostCauses = 8

// account returns hindrances only if the service has no room, and no slot waits for the node with its volumes.
func account(snapshot *registry.Snapshot, service *registry.ServiceRules, guidance *plumbing.PlacementHints) (*messages.Wait, []*hindrance) {
	d := newDraft(snapshot, service, &Promises{}, guidance)
	if reason, _ := d.homesick(); reason != "" {
		return &messages.Wait{Stage: "volume", Reason: reason}, nil
	}
	rooms := snapshot.AllNodeResources()
	if service.All.Unplaced > service.All.HeldUnplaced {
		rooms = d.waitingRooms(rooms)
	}
	gang := 0
	if service.Spec.Gang {
		gang = int(service.Slots)
	}

	var hindrances []*hindrance
	var nodes, fit, qualified, seated, ever int
	for room := range rooms {
		nodes++
		if node, driver := room.Provider.GetNode(), service.Spec.Template.Driver(); plumbing.MeetsPlacement(service.Spec.Placement, room.Provider) &&
			(node.Runs(driver) || node.DriverProblem(driver) == plumbing.NotProbedYet) &&
			service.MissingVolume(&registry.ProjectedNode{NodeResources: room}) == "" &&
			(service.Spec.Template.Actor == nil || node.ActorHost().Offers(service.Spec.Template.Actor)) {
			qualified++
			ever += fitWhenEmpty(service, room, max(gang, 1))
		}
		site := d.cleared(room)
		// What stops a gang is what stops the first member that has no room.
		if tasks := fill(service, &site, gang); tasks > 0 {
			seated, fit = seated+tasks, fit+1
		}
		if service.Fits(&site) {
			if gang == 0 {
				fit++
			}
			continue
		}
		found := d.hindranceOn(room, &site)
		at := slices.IndexFunc(hindrances, func(h *hindrance) bool { return h.what == found.what })
		if at < 0 {
			hindrances = append(hindrances, found)
		} else {
			hindrances[at].merge(found)
		}
	}
	slices.SortStableFunc(hindrances, func(a, b *hindrance) int { return cmp.Or(cmp.Compare(b.nodes, a.nodes), cmp.Compare(a.order, b.order)) })

	wait := &messages.Wait{Stage: placementStage, NeverFits: nodes > 0 && ever < max(gang, 1)}
	switch {
	case nodes == 0:
		wait.Reason = "the cluster has no node to run it on"
		return wait, nil
	case fit > 0 && seated >= gang:
		wait.Reason = fmt.Sprintf("%d of %s fit", fit, units.Count(nodes, "node"))
		if gang == 0 && len(hindrances) > 0 {
			wait.Reason += "; " + sentenceOf(hindrances)
		}
		return wait, nil
	}

	reason := fmt.Sprintf("0 of %s fit: %s", units.Count(nodes, "node"), sentenceOf(hindrances))
	if seated > 0 {
		reason = fmt.Sprintf("%d of %s fit, but hold only %d of its gang of %d, which starts whole; with those placed, %s",
			fit, units.Count(nodes, "node"), seated, gang, sentenceOf(hindrances))
		for _, h := range hindrances {
			h.missing = gang - seated
		}
	}
	switch {
	case !wait.NeverFits || qualified == 0:
	case ever == 0:
		reason += "; no node is large enough even when empty"
		if h := hindrances[0]; h.format != nil && h.largest < h.need {
			reason += fmt.Sprintf(" (the largest has %s)", h.format(h.largest))
		}
	default:
		reason += fmt.Sprintf("; even when empty the nodes would hold only %d", ever)
	}
	wait.Reason = reason
	return wait, hindrances
}

func sentenceOf(hindrances []*hindrance) string {
	var causes []string
	others := 0
	for i, h := range hindrances {
		if i < mostCauses {
			causes = append(causes, h.String())
		} else {
			others += h.nodes
		}
	}
	if others > 0 {
		causes = append(causes, fmt.Sprintf("%d for other reasons", others))
	}
	return strings.Join(causes, ", ")
}

// fitWhenEmpty counts the service's tasks that a node would hold if it had no others, up to the limit.
func fitWhenEmpty(service *registry.ServiceRules, node registry.NodeResources, limit int) (tasks int) {
	if service.Spec.Conflicts(service.Spec) || service.Spec.Template.SharedPort(service.Spec.Template) != 0 {
		limit = 1
	}
	for room := (registry.NodeResources{Provider: node.Provider, ID: node.ID, Total: node.Total}); tasks < limit && room.HasRoomFor(service.Need); tasks++ {
		room.Allocate(service.Need, room.ChooseDevices(service.Need))
	}
	return tasks
}

// preemptionRemedy says so if asking for preemption is all that it would take.
func preemptionRemedy(snapshot *registry.Snapshot, service *registry.ServiceRules) []string {
	if service.Spec.Preempt {
		return nil
	}
	for room := range snapshot.AllNodeResources() {
		site := registry.ProjectedNode{NodeResources: room}
		site.RemoveTasks(liveOn(snapshot, room.ID, func(task *messages.Task) bool {
			return snapshot.Spec(snapshot.Service(task.Service)).Priority+registry.PreemptionGap <= service.Spec.Priority
		})...)
		if site.Tasks < room.Tasks && service.Fits(&site) {
			return []string{"set preempt: true, which would stop tasks of lower priority on " + room.Provider.Name}
		}
	}
	return nil
}

// Verdicts says of each node, by name, all that keeps the service's next task off it or counts against it.
func Verdicts(snapshot *registry.Snapshot, service *registry.ServiceRules, guidance *plumbing.PlacementHints) (verdicts []*messages.NodeVerdict) {
	d := newDraft(snapshot, service, &Promises{}, guidance)
	homes := d.homes()
	for room := range snapshot.AllNodeResources() {
		node, free, cleared := room.ID, d.site(room), d.cleared(room)
		verdict := &messages.NodeVerdict{Node: room.Provider.Name, Tasks: uint64(snapshot.CountsOn(service.Id, node).Live), Fits: service.Fits(&cleared)}
		note := func(applies bool, format string, args ...any) {
			if applies {
				verdict.Reasons = append(verdict.Reasons, fmt.Sprintf(format, args...))
			}
		}
		if !verdict.Fits {
			verdict.Reasons = service.FailureReasons(&registry.ProjectedNode{NodeResources: room})
			note(d.reserved(node) > 0, "is kept for %s, which has waited longer", d.holderName())
		}
		if homes != nil && !homes[node] {
			verdict.Fits, verdict.Reasons = false, append(verdict.Reasons, "does not have its volumes")
		}
		strikes := guidance.GetStartFailures()[node]
		note(strikes > 0, "has just failed %s in a row", units.Count(strikes, "start"))
		note(slices.Contains(guidance.GetUnreliableNodes(), node), "has just failed the tasks of several services")
		note(verdict.Fits && !service.Fits(&free), "has room only by preemption")
		disliked, replacers := service.AvoidedOn(&free), service.ReplacersOn(&free)
		note(verdict.Fits && len(disliked) > 0, "runs %s (avoid)", units.List(disliked))
		note(verdict.Fits && len(replacers) > 0, "runs %s (replaces)", units.List(replacers))
		verdicts = append(verdicts, verdict)
	}
	slices.SortFunc(verdicts, func(a, b *messages.NodeVerdict) int { return strings.Compare(a.Node, b.Node) })
	return verdicts
}

func (d *draft) holderName() string {
	if d.holder == nil {
		return ""
	}
	return d.holder.Name
}
