package plumbing

import "github.com/troupe/troupe/messages"

// ReasonGivenBack is the reason with which an agent stops a task that was waiting for its turn, and has not started.
const ReasonGivenBack = "its node gave it back before it started"

// Withdrawn reports whether a task was waiting for its turn on a node, and has ended without being seen to start. It
// was no attempt at its slot, so users are not shown it.
func Withdrawn(task *messages.Task) bool {
	interrupted := task.State == messages.TaskState_TASK_STATE_STOPPED ||
		task.State == messages.TaskState_TASK_STATE_LOST
	return interrupted && task.StartedAt == 0 && (task.Ahead || task.Reason == ReasonGivenBack)
}

// SameSeat reports whether two tasks that have been placed can run on the same resources, one after the other.
func SameSeat(a, b *messages.Task) bool {
	if a.Service != b.Service || a.Node != b.Node || a.Revision != b.Revision {
		return false
	}
	if a.MemoryBytes != b.MemoryBytes || len(a.Devices) != len(b.Devices) {
		return false
	}
	for i, device := range a.Devices {
		if device.Kind != b.Devices[i].Kind || device.Index != b.Devices[i].Index {
			return false
		}
	}
	return true
}
