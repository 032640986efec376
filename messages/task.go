package messages

import "iter"

// Ended reports whether the state is one of the final ones.
func (s TaskState) Ended() bool { return s > TaskState_TASK_STATE_RUNNING }

// Ref returns the task's key.
func (t *Task) Ref() *TaskRef { return &TaskRef{Service: t.Service, Slot: t.Slot, Id: t.Id} }

// Ended reports whether the task has been observed to end, or declared lost.
func (t *Task) Ended() bool { return t.State.Ended() }

// Live reports whether the task holds resources on a node.
func (t *Task) Live() bool { return t.Node != 0 && !t.Ended() }

// LiveAndWanted reports whether the task is live, and has not been told to stop.
func (t *Task) LiveAndWanted() bool { return t.Live() && t.Desired != DesiredState_DESIRED_STATE_STOP }

// Healthy reports whether the task is running, and passes its health check if it has one.
func (t *Task) Healthy() bool {
	return t.State == TaskState_TASK_STATE_RUNNING &&
		(t.Health == Health_HEALTH_UNSPECIFIED || t.Health == Health_HEALTH_HEALTHY)
}

// Serving reports whether the task may be sent traffic.
func (t *Task) Serving() bool { return t.Healthy() && t.Desired == DesiredState_DESIRED_STATE_RUN }

// Placeable reports whether the task is waiting for a ballot and a node.
func (t *Task) Placeable() bool {
	return t.State == TaskState_TASK_STATE_NEW && t.Desired == DesiredState_DESIRED_STATE_RUN
}

// ShallowCopy returns a shallow copy, whose fields may be replaced but not changed within. It keeps
// unknown fields, and is many times faster than proto.Clone.
func (t *Task) ShallowCopy() *Task {
	return &Task{
		Service: t.Service, Slot: t.Slot, Id: t.Id,
		Revision: t.Revision, Iteration: t.Iteration, Attempt: t.Attempt,
		State: t.State, Desired: t.Desired, Replacement: t.Replacement, Item: t.Item,
		Node: t.Node, CpuMillis: t.CpuMillis, MemoryBytes: t.MemoryBytes, Grants: t.Grants,
		CreatedAt: t.CreatedAt, StartedAt: t.StartedAt, EndedAt: t.EndedAt,
		ExitCode: t.ExitCode, Reason: t.Reason, Handover: t.Handover, Restarts: t.Restarts,
		Devices: t.Devices, Ports: t.Ports, PlacedAt: t.PlacedAt, GangPlacement: t.GangPlacement,
		Refreshed: t.Refreshed, Health: t.Health, Volumes: t.Volumes, Result: t.Result, Inputs: t.Inputs,
		Ahead: t.Ahead, Queued: t.Queued, Recalled: t.Recalled,

		Superseded: t.Superseded, unknownFields: t.unknownFields,
	}
}

// ByService visits the runs of tasks that share a service. Effects keep each service's together.
func ByService(tasks []*Task) iter.Seq2[uint64, []*Task] {
	return func(yield func(uint64, []*Task) bool) {
		for rest := tasks; len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n].Service == rest[0].Service {
				n++
			}
			if !yield(rest[0].Service, rest[:n:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}
