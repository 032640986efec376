package gateway

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// startExec begins a session only once the event that records it is stored. The registry decides whether and where
// it runs, because an earlier try of the request may have begun it, and a later one may have been refused.
func (g *gateway) startExec(c call, request *messages.StartExecRequest) {
	g.read(c, false, func(snapshot *registry.Snapshot) {
		task, refusal := execTarget(snapshot, request)
		if refusal != nil {
			refuse := &plumbing.RefuseRequest{RequestId: request.RequestId, Retry: request.Retry, Refusal: refusal}
			g.beginExec(c, request, &plumbing.Operation{Kind: &plumbing.Operation_Refuse{Refuse: refuse}})
			return
		}
		// The node is probed before the session is recorded, so that if it has gone a retry can choose another.
		probe := &plumbing.ExecCall{Step: &messages.StepExecRequest{Node: task.Node}, Probe: true}
		g.ask(c, g.Nodes, probe, func(reply proto.Message) {
			probed, _ := reply.(*messages.StepExecResponse)
			failure, _ := reply.(*messages.Failure)
			// An agent of an earlier release takes a probe for a step of an unknown session, and says NOT_FOUND.
			if failure != nil && failure.Code != messages.FailureCode_FAILURE_CODE_NOT_FOUND {
				c.answer(failure)
			} else {
				g.beginExec(c, request, recordOfExec(request, task, probed.GetAgentMark()))
			}
		})
	})
}

func recordOfExec(request *messages.StartExecRequest, task *messages.Task, agentMark uint64) *plumbing.Operation {
	record := &plumbing.RecordExec{
		RequestId: request.RequestId, Retry: request.Retry, Session: request.Session,
		Task: task.Ref(), By: cmp.Or(request.User, "the API"), Program: request.Argv[0], AgentMark: agentMark,
	}
	if request.Credential != "" {
		record.By += " with token " + request.Credential
	}
	return &plumbing.Operation{Kind: &plumbing.Operation_RecordExec{RecordExec: record}}
}

// beginExec submits the operation, and starts the session that its outcome names.
func (g *gateway) beginExec(c call, request *messages.StartExecRequest, op *plumbing.Operation) {
	g.submit(c, op, func(outcome *plumbing.Outcome) {
		session := outcome.Exec
		if outcome.Failure != nil {
			c.answer(outcome.Failure)
			return
		}
		if session.GetTask() == nil || session.Id != request.Session {
			c.answer(messages.Failf(invalid, "the request ID has been used for another request"))
			return
		}
		ref := session.Task
		begin := &plumbing.ExecCall{
			Step: &messages.StepExecRequest{Node: session.Node, Session: session.Id},
			Task: ref, Argv: request.Argv, Terminal: request.Terminal, AgentMark: session.AgentMark,
		}
		g.ask(c, g.Nodes, begin, func(reply proto.Message) {
			failure, _ := reply.(*messages.Failure)
			task := g.Registry.Snapshot().Task(ref.Service, ref.Slot, ref.Id)
			switch {
			case failure == nil:
				c.answer(&messages.StartExecResponse{Node: session.Node, Task: ref.Id})
			case failure.Retryable() && (task == nil || task.Ended()):
				c.answer(messages.Failf(conflict, "task %d has ended, and its node does not answer; "+
					"the command may have run there, so look before you repeat it", ref.Id))
			default:
				c.answer(failure)
			}
		})
	})
}

// execTarget chooses the task to run a command in. It prefers one that is not about to stop.
func execTarget(snapshot *registry.Snapshot, request *messages.StartExecRequest) (*messages.Task, *messages.Failure) {
	service, failure := snapshot.FindService(request.Namespace, request.Name)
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
		if task.LiveAndWanted() {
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
	return nil, messages.Failf(conflict, "%s has no running task%s: see `troupe tasks %[1]s`", service.Name, which)
}

// MaxStepInput is the most input that one step carries.
const MaxStepInput = 1 << 20

func validateStep(request *messages.StepExecRequest) error {
	if len(request.GetWrite().GetData()) > MaxStepInput {
		return fmt.Errorf("a step carries at most %d KiB of input", MaxStepInput>>10)
	}
	return nil
}

func (g *gateway) stepExec(c call, request *messages.StepExecRequest) {
	g.ask(c, g.Nodes, &plumbing.ExecCall{Step: request}, c.answer)
}
