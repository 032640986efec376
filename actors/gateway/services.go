package gateway

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
)

const (
	servicesPerPage = 1000
	// maxNamedServices bounds a listing by ID or by name, which has no pages. It is as many as one request can change.
	maxNamedServices = 10_000
)

// readsSpecs keeps specs from viewers.
func readsSpecs(message proto.Message) string {
	request := message.(*messages.ListServicesRequest)
	if request.WithSpecs || request.WithRevisions {
		return "read specs, which hold the services' environment"
	}
	return ""
}

func (g *gateway) listServices(c call, request *messages.ListServicesRequest) {
	g.readAfter(c, request.Watch, request.Stale, func(snapshot *registry.Snapshot) {
		services, next, failure := selectServices(snapshot, request)
		if failure != nil {
			c.answer(failure)
			return
		}
		g.explain(c, services, func(explanations map[uint64]*plumbing.Explanation) {
			response := &messages.ListServicesResponse{Version: snapshot.Version(), NextPageToken: next}
			for _, service := range services {
				status := statusOf(snapshot, service, explanations[service.Id], c.Now())
				if request.WithSpecs {
					status.Spec = service.Spec
				}
				if request.WithRevisions {
					status.Revisions = slices.Collect(snapshot.Revisions(service.Id))
				}
				response.Services = append(response.Services, status)
			}
			if request.Stale {
				c.answer(response)
				return
			}
			g.answerWithActorStats(c, services, response)
		})
	})
}

func selectServices(
	snapshot *registry.Snapshot, request *messages.ListServicesRequest,
) (services []*registry.ServiceView, next string, failure *messages.Failure) {
	if failure := checkPosition(request.PageToken, request.Namespace, request.AllNamespaces); failure != nil {
		return nil, "", failure
	}
	if len(request.Ids)+len(request.Names) > maxNamedServices {
		const format = "a listing names at most %d services: ask for fewer at once, or for all by pages"
		return nil, "", messages.Failf(invalid, format, maxNamedServices)
	}
	for _, id := range request.Ids {
		if service := snapshot.ServiceView(id); service != nil {
			services = append(services, service)
		}
	}
	for _, name := range request.Names {
		service, failure := snapshot.FindService(request.Namespace, name)
		if failure != nil {
			return nil, "", failure
		}
		services = append(services, service)
	}
	if len(request.Ids)+len(request.Names) > 0 {
		return services, "", nil
	}

	size := pageSize(request.PageSize, servicesPerPage)
	text := strings.ToLower(request.Containing)
	for service := range servicesIn(snapshot, request.Namespace, request.AllNamespaces, request.PageToken) {
		if text != "" && !strings.Contains(strings.ToLower(positionOf(service)), text) {
			continue
		}
		view := snapshot.ServiceView(service.Id)
		if request.State != messages.ServiceState_SERVICE_STATE_UNSPECIFIED && view.State() != request.State {
			continue
		}
		if len(services) == size {
			return services, positionOf(service), nil
		}
		services = append(services, view)
	}
	return services, "", nil
}

// positionOf returns the page token of a page that begins with the service. No name has a slash in it.
func positionOf(service *plumbing.Service) string { return service.Namespace + "/" + service.Name }

// namedOrAll returns the service with a name, or for an empty name what servicesIn does.
func namedOrAll(
	snapshot *registry.Snapshot, namespace, name string, all bool, position string,
) (iter.Seq[*plumbing.Service], *messages.Failure) {
	if name == "" {
		return servicesIn(snapshot, namespace, all, position), nil
	}
	named, failure := snapshot.FindService(namespace, name)
	if failure != nil {
		return nil, failure
	}
	return slices.Values([]*plumbing.Service{named.Service}), nil
}

// servicesIn returns the services of one namespace or of all, from a position on.
func servicesIn(snapshot *registry.Snapshot, namespace string, all bool, position string) iter.Seq[*plumbing.Service] {
	namespace = cmp.Or(namespace, messages.DefaultNamespace)
	fromNamespace, fromName, _ := strings.Cut(position, "/")
	if !all {
		fromNamespace = namespace
	}
	return func(yield func(*plumbing.Service) bool) {
		for service := range snapshot.ServicesFrom(fromNamespace, fromName) {
			if !all && service.Namespace != namespace || !yield(service) {
				return
			}
		}
	}
}

func statusOf(
	snapshot *registry.Snapshot, service *registry.ServiceView, explanation *plumbing.Explanation, now time.Time,
) *messages.ServiceStatus {
	open := service.OpenSlotCount()
	status := &messages.ServiceStatus{
		Id: service.Id, Namespace: service.Namespace, Name: service.Name, Mode: service.Spec.Mode,
		State: service.State(), Revision: service.Revision, Iteration: service.Iteration,
		Desired: uint64(open + service.Succeeded + service.Failed), Running: uint64(service.Current.Running),
		Succeeded: uint64(service.Succeeded), Failed: uint64(service.Failed), Live: uint64(service.All.Live),
		AppliedBy: service.AppliedBy, Source: service.Source, UpdatedAt: timestamp(service.UpdatedAt),
		StartedAt: timestamp(service.StartedAt), EndedAt: timestamp(service.EndedAt),
		Rebalancing: service.Rebalancing, RebalanceShortfall: service.RebalanceShortfall,
		Blocked: uint64(service.Blocked), Expired: service.Expired, AbandonedBy: service.GaveUpUpstream(),
		OnDemand: service.Spec.OnDemand(),
	}
	if !service.Spec.IsJob() {
		// Until it is replaced, a task of the last rollout serves as well as one of this.
		status.Running = uint64(service.All.Running)
		status.Healthy = uint64(service.All.Healthy)
		status.Updated = uint64(service.Current.Healthy)
		status.Rollout = service.Rollout
		if service.UsesSuccessors() {
			// A slot that has an old task and its successor counts once.
			limit := uint64(open)
			status.Running = min(status.Running, limit)
			status.Healthy = min(status.Healthy, limit)
			status.Updated = min(status.Updated, limit)
		}
	}
	next := service.NextTick()
	if !next.IsZero() {
		status.NextRun = timestamppb.New(next)
	}
	if service.Spec.Schedule != nil && service.Outcome != messages.ServiceState_SERVICE_STATE_SCHEDULED {
		status.LastRun = service.Outcome
	}
	if service.Spec.Loaded {
		status.Loaded = uint64(service.Current.HeldOnNode)
	}
	status.Waiting = waitingSlots(service)
	explain.Status(status, service, explanation, now)
	if service.Spec.Itemised {
		status.ItemsRemoved = service.SlotLimit - service.Slots
	}
	status.LimitProblems = limitProblems(snapshot, service)
	addPorts(status, snapshot, service)
	return status
}

// waitingSlots counts the open slots whose task neither runs nor is loaded.
func waitingSlots(service *registry.ServiceView) uint64 {
	if !service.MayStartTasks() {
		return 0
	}
	filled := service.All.Running
	if service.Spec.IsJob() {
		filled = service.Current.Running
	}
	if service.Spec.Loaded {
		filled += service.Current.HeldOnNode
	}
	return uint64(max(service.OpenSlotCount()-filled, 0))
}

func timestamp(nanos int64) *timestamppb.Timestamp {
	if nanos == 0 {
		return nil
	}
	return timestamppb.New(time.Unix(0, nanos))
}

// maxLimitProblems bounds the different reasons that one status gives.
const maxLimitProblems = 3

// limitProblems says which of a service's nodes cannot enforce its limits. Nodes with the same reason share a line.
// A job's ended tasks count too, since a short one is over before anybody looks.
func limitProblems(snapshot *registry.Snapshot, service *registry.ServiceView) (problems []string) {
	template := service.Spec.GetTemplate()
	if template.Limits() == (messages.Limits{}) {
		return nil
	}
	type group struct {
		caveat, firstNode string
		others            int
	}
	var groups []group
	for id, counts := range snapshot.CountsByNode(service.Id) {
		node := snapshot.Provider(id)
		caveat := caveatOf(node.GetNode(), template.Driver())
		affected := plumbing.UnenforcedLimitsOf(caveat).Affects(template.Limits())
		if !affected || counts.Live == 0 && !service.Spec.IsJob() {
			continue
		}
		at := slices.IndexFunc(groups, func(g group) bool { return g.caveat == caveat })
		if at >= 0 {
			groups[at].others++
		} else if len(groups) < maxLimitProblems {
			groups = append(groups, group{caveat: caveat, firstNode: node.Name})
		}
	}
	for _, g := range groups {
		where := g.firstNode
		if g.others > 0 {
			where += " and " + units.Count(g.others, "other node")
		}
		problems = append(problems, fmt.Sprintf("on %s, %s", where, g.caveat))
	}
	return problems
}

func caveatOf(node *plumbing.Node, driver string) string {
	for _, state := range node.GetDrivers() {
		if state.Name == driver {
			return state.Caveat
		}
	}
	return ""
}
