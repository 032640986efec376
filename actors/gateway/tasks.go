package gateway

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
)

const tasksPerPage = 5000

// taskPage ends between slots, so that a token need only name a service and a slot.
type taskPage struct {
	tasks    []*messages.Task
	services []*registry.ServiceView
	next     string
}

func (g *gateway) listTasks(c call, request *messages.ListTasksRequest) {
	g.read(c, request.Stale, func(snapshot *registry.Snapshot) {
		page, failure := selectTasks(snapshot, request)
		if failure != nil {
			c.answer(failure)
			return
		}
		g.explain(c, page.services, func(explanations map[uint64]*plumbing.Explanation) {
			response := &messages.ListTasksResponse{NextPageToken: page.next}
			for id, tasks := range messages.ByService(page.tasks) {
				service := snapshot.Service(id)
				for _, task := range tasks {
					response.Tasks = append(response.Tasks, infoOf(snapshot, service, task, explanations[id], c.Now()))
				}
			}
			c.answer(response)
		})
	})
}

func selectTasks(snapshot *registry.Snapshot, request *messages.ListTasksRequest) (*taskPage, *messages.Failure) {
	if request.Node != "" {
		return selectTasksOn(snapshot, request)
	}
	position, slotText, _ := strings.Cut(request.PageToken, ":")
	fromSlot, err := strconv.ParseUint(cmp.Or(slotText, "0"), 10, 64)
	if err != nil || request.PageToken != "" && (position == "" || slotText == "") {
		return nil, badPageToken()
	}
	if failure := checkPosition(position, request.Namespace, request.AllNamespaces); failure != nil {
		return nil, failure
	}
	services, failure := namedOrAll(snapshot, request.Namespace, request.Name, request.AllNamespaces, position)
	if failure != nil {
		return nil, failure
	}

	page := &taskPage{}
	size := pageSize(request.PageSize, tasksPerPage)
	for service := range services {
		if positionOf(service) != position {
			fromSlot = request.FromSlot
		}
		page.services = append(page.services, snapshot.ServiceView(service.Id))
		for task := range snapshot.Tasks(service.Id, fromSlot) {
			if !matchesFilters(snapshot, request, task) {
				continue
			}
			n := len(page.tasks)
			if n >= size && (page.tasks[n-1].Service != task.Service || page.tasks[n-1].Slot != task.Slot) {
				page.next = positionOf(service) + ":" + strconv.FormatUint(task.Slot, 10)
				return page, nil
			}
			page.tasks = append(page.tasks, task)
		}
	}
	return page, nil
}

// selectTasksOn pages by the tasks' IDs. It names no services to explain, since every task on a node is placed.
func selectTasksOn(snapshot *registry.Snapshot, request *messages.ListTasksRequest) (*taskPage, *messages.Failure) {
	from, err := strconv.ParseUint(cmp.Or(request.PageToken, "0"), 10, 64)
	node := snapshot.NodeNamed(request.Node)
	switch {
	case err != nil:
		return nil, badPageToken()
	case request.Name != "":
		return nil, messages.Failf(invalid, "give the name of a service or of a node, not both")
	case node == nil:
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_NOT_FOUND, "there is no node named %q",
			request.Node)
	}
	page := &taskPage{}
	for task := range snapshot.TasksOn(node.Id) {
		if task.Id < from || !matchesFilters(snapshot, request, task) {
			continue
		}
		if len(page.tasks) == pageSize(request.PageSize, tasksPerPage) {
			page.next = strconv.FormatUint(task.Id, 10)
			break
		}
		page.tasks = append(page.tasks, task)
	}
	return page, nil
}

func matchesFilters(snapshot *registry.Snapshot, request *messages.ListTasksRequest, task *messages.Task) bool {
	return !plumbing.Withdrawn(task) && (!request.Unended || !task.Ended()) &&
		(!request.FailedSlots || endsFailedSlot(snapshot, task))
}

func endsFailedSlot(snapshot *registry.Snapshot, task *messages.Task) bool {
	return snapshot.FailedItself(task.Service, task.Slot) && snapshot.LastTask(task.Service, task.Slot) == task
}

func infoOf(
	snapshot *registry.Snapshot, service *plumbing.Service, task *messages.Task, explanation *plumbing.Explanation,
	now time.Time,
) *messages.TaskInfo {
	info := &messages.TaskInfo{
		Id: task.Id, Namespace: service.Namespace, Service: service.Name, Slot: task.Slot, Item: task.Item,
		Attempt: task.Attempt, Iteration: task.Iteration, Revision: task.Revision, Desired: task.Desired,
		ExitCode: task.ExitCode, Grants: task.Grants, Restarts: task.Restarts, Devices: task.Devices, Ports: task.Ports,
		CreatedAt: timestamp(task.CreatedAt), StartedAt: timestamp(task.StartedAt), EndedAt: timestamp(task.EndedAt),
		Result: task.Result,
	}
	if !task.Ended() {
		info.Health = task.Health
	}
	info.State, info.Reason = explain.Task(snapshot, task, explanation, now)
	if task.Node != 0 {
		info.Node = nodeName(snapshot, task.Node)
		host := snapshot.Provider(task.Node).GetNode().ActorHost()
		runsOnHost := host != nil && task.State == messages.TaskState_TASK_STATE_RUNNING
		if runsOnHost && snapshot.Revision(task.Service, task.Revision).GetSpec().GetTemplate().GetActor() != nil {
			info.ActorAddress, info.ActorId = host.Address, messages.ActorID(host.Prefix, task.Id)
		}
	}
	return info
}

func nodeName(snapshot *registry.Snapshot, node uint64) string {
	return snapshot.NodeName(node)
}
