package registry

import (
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func (w *Writer) recordExec(record *plumbing.RecordExec, outcome *plumbing.Outcome) *messages.Failure {
	ref := record.GetTask()
	task := w.live.Task(ref.GetService(), ref.GetSlot(), ref.GetId())
	if task.GetState() != messages.TaskState_TASK_STATE_RUNNING {
		return messages.Failf(conflict, "the task is not running")
	}
	// Viewers read events, and arguments may hold secrets.
	w.taskEvent("task.exec", task, "is entered by %s, to run %.60q", record.By, record.Program)
	outcome.Exec = &plumbing.ExecSession{Id: record.Session, Node: task.Node, Task: task.Ref(), AgentMark: record.AgentMark}
	return nil
}
