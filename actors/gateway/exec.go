package gateway

import (
	"cmp"
	"fmt"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// startExec begins a session only once the event that tells of it is stored. The registry has the last
// word on where, and on whether: an earlier try may have begun it, and a later one may have been refused.
func (g *gateway) startExec(c call, request *messages.StartExecRequest) {
	if !g.leads(c, request) {
		return
	}
	g.read(c, false, func(snapshot *registry.Snapshot) {
		g.submit(c, recordOfExec(snapshot, request), func(outcome *messages.Outcome) {
			session := outcome.Exec
			if outcome.Failure != nil {
				c.answer(outcome.Failure)
				return
			}
			if session == nil || session.Id != request.Session {
				c.answer(messages.Failf(invalid, "the request ID has been used for another request"))
				return
			}
			begin := &messages.ExecCall{
				Step: &messages.StepExecRequest{Node: session.Node, Session: session.Id}, Task: session.Task, Argv: request.Argv, Terminal: request.Terminal,
			}
			ask(c, g.Nodes, begin, func(_ *messages.StepExecResponse, failure *messages.Failure) {
				if failure != nil {
					c.answer(failure)
				} else {
					c.answer(&messages.StartExecResponse{Node: session.Node, Task: session.Task.GetId()})
				}
			})
		})
	})
}

func recordOfExec(snapshot *registry.Snapshot, request *messages.StartExecRequest) *messages.Operation {
	task, failure := taskToEnter(snapshot, request)
	if failure != nil {
		refuse := &messages.RefuseRequest{RequestId: request.RequestId, Retry: request.Retry, Refusal: failure}
		return &messages.Operation{Kind: &messages.Operation_Refuse{Refuse: refuse}}
	}
	record := &messages.RecordExec{
		RequestId: request.RequestId, Retry: request.Retry, Session: request.Session,
		Task: task.Ref(), By: cmp.Or(request.User, "the API"), Program: request.Argv[0],
	}
	if request.Credential != "" {
		record.By += " with token " + request.Credential
	}
	return &messages.Operation{Kind: &messages.Operation_RecordExec{RecordExec: record}}
}

// taskToEnter prefers a task that is not about to stop.
func taskToEnter(snapshot *registry.Snapshot, request *messages.StartExecRequest) (*messages.Task, *messages.Failure) {
	service, failure := snapshot.Find(request.Namespace, request.Name)
	if failure != nil {
		return nil, failure
	}
	var leaving *messages.Task
	for task := range snapshot.Tasks(service.Id, request.GetSlot()) {
		if request.Slot != nil && task.Slot != *request.Slot {
			break
		}
		if task.State != messages.TaskState_TASK_STATE_RUNNING || request.Task != 0 && task.Id != request.Task {
			continue
		}
		if task.Staying() {
			return task, nil
		}
		leaving = cmp.Or(leaving, task)
	}
	if leaving != nil {
		return leaving, nil
	}
	which := ""
	if request.Task != 0 {
		which = fmt.Sprint(" with the ID ", request.Task)
	}
	if request.Slot != nil {
		which += fmt.Sprint(" in slot ", *request.Slot)
	}
	return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT, "%s has no running task%s: see `troupe tasks %[1]s`", service.Name, which)
}

func (g *gateway) stepExec(c call, request *messages.StepExecRequest) {
	switch {
	case len(request.GetWrite().GetData()) > messages.MaxExecInput:
		c.answer(messages.Failf(invalid, "a step carries at most %d KiB of input", messages.MaxExecInput>>10))
	case g.leading:
		g.relay(c, g.Nodes, &messages.ExecCall{Step: request})
	default:
		g.relay(c, g.Uplink, request)
	}
}
