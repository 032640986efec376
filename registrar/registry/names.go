package registry

import "github.com/troupe/troupe/messages"

// Short names for the generated constants that the rules are written in.
const (
	taskNew       = messages.TaskState_TASK_STATE_NEW
	taskAssigned  = messages.TaskState_TASK_STATE_ASSIGNED
	taskStarting  = messages.TaskState_TASK_STATE_STARTING
	taskRunning   = messages.TaskState_TASK_STATE_RUNNING
	taskSucceeded = messages.TaskState_TASK_STATE_SUCCEEDED
	taskFailed    = messages.TaskState_TASK_STATE_FAILED
	taskStopped   = messages.TaskState_TASK_STATE_STOPPED
	taskLost      = messages.TaskState_TASK_STATE_LOST

	desireHold = messages.DesiredState_DESIRED_STATE_HOLD
	desireRun  = messages.DesiredState_DESIRED_STATE_RUN
	desireStop = messages.DesiredState_DESIRED_STATE_STOP

	nodeReady       = messages.NodeState_NODE_STATE_READY
	nodeUnreachable = messages.NodeState_NODE_STATE_UNREACHABLE
	nodeJoining     = messages.NodeState_NODE_STATE_JOINING

	noOutcome = messages.ServiceState_SERVICE_STATE_UNSPECIFIED
	succeeded = messages.ServiceState_SERVICE_STATE_SUCCEEDED
	failed    = messages.ServiceState_SERVICE_STATE_FAILED
	scheduled = messages.ServiceState_SERVICE_STATE_SCHEDULED

	invalid    = messages.FailureCode_FAILURE_CODE_INVALID
	notFound   = messages.FailureCode_FAILURE_CODE_NOT_FOUND
	exists     = messages.FailureCode_FAILURE_CODE_EXISTS
	removed    = messages.FailureCode_FAILURE_CODE_REMOVED
	conflict   = messages.FailureCode_FAILURE_CODE_CONFLICT
	stale      = messages.FailureCode_FAILURE_CODE_STALE
	forbidden  = messages.FailureCode_FAILURE_CODE_FORBIDDEN
	noRoom     = messages.FailureCode_FAILURE_CODE_NO_ROOM
	grantTaken = messages.FailureCode_FAILURE_CODE_GRANT_TAKEN
)
