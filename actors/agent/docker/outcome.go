package docker

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/messages"
)

// outcome returns the end of a task whose container has exited.
func (t *task) outcome(found *engine.Inspection, engineWasAway bool, lastError string) *result {
	t.lookForKill(true)
	state := found.State
	record := t.snapshot().record
	end := &result{
		State: messages.TaskState_TASK_STATE_FAILED, Reason: fmt.Sprintf("exit code %d", state.ExitCode),
		ExitCode: &state.ExitCode, StartedAt: state.StartedAt.UnixNano(), ImageVolumes: anonymousVolumes(found),
		Details: t.used.Result(),
	}
	end.EndedAt = end.StartedAt
	if state.FinishedAt.After(state.StartedAt) {
		end.EndedAt = state.FinishedAt.UnixNano()
	}
	if stop := record.Stop; stop != nil && !state.FinishedAt.Before(stop.At) {
		end.State, end.Reason = stop.State, stop.Reason
		return end
	}
	if state.OOMKilled || record.OutOfMemory || state.ExitCode != 0 && lastError == killedForMemory {
		end.Reason = memoryReason(record.Limits)
		end.Details.OutOfMemory = true
		return end
	}
	interruption := t.interruption(t.ctx, found, engineWasAway)
	switch {
	case interruption != "":
		end.State, end.Reason = messages.TaskState_TASK_STATE_LOST, interruption
	case state.ExitCode == 0 && t.kills.mayHaveMissed():
		end.State, end.Reason = messages.TaskState_TASK_STATE_LOST, "it may have been "+memoryReason(record.Limits)
	case state.ExitCode == 0:
		end.State, end.Reason = messages.TaskState_TASK_STATE_SUCCEEDED, ""
	case (state.ExitCode == 126 || state.ExitCode == 127) && lastError != "" && !record.Confidential:
		// A shell could not run a program, and has said which.
		end.Reason += ": " + lastError
	}
	return end
}

// interruption says what may have cut a container's work short, or nothing if it ended by itself.
//
// A shutdown signals containers, and many then exit with 0. No engine keeps a trace of that. So an exit code
// stands only if it is read while the machine and the engine that ran the container are still up.
func (t *task) interruption(ctx context.Context, found *engine.Inspection, engineWasAway bool) string {
	const away = "it ended while the container engine was away"
	record := t.snapshot().record
	if record.Boot != t.store.boot {
		return "its node was restarted"
	}
	info, waited, err := retryWhileAway(ctx, t, func() (*engineInfo, error) { return t.engineInfo(ctx) })
	if err != nil {
		return away
	}
	restarted := engineWasAway || waited || record.Engine != "" && record.Engine != info.run
	if restarted && !info.LiveRestoreEnabled {
		return away
	}
	// Docker stops answering before it stops its containers. Those of Podman are stopped by systemd.
	if info.LiveRestoreEnabled && t.config.shuttingDown(ctx) {
		return "its node was shutting down"
	}
	if t.stoppedInEngine(ctx, record.Container, found) {
		return "its container was stopped in the engine, and not by Troupe"
	}
	return ""
}

// stoppedInEngine reports whether somebody has asked the engine to stop the container, as far as that remembers.
func (t *task) stoppedInEngine(ctx context.Context, id string, found *engine.Inspection) bool {
	if t.engine.Podman() {
		stopped, _ := t.engine.StoppedByUser(ctx, id)
		return stopped
	}
	signals, _ := t.engine.SignalsSent(ctx, id, found.State.StartedAt)
	own := signalNumber(found.Config.StopSignal)
	return slices.Contains(signals, own) || slices.Contains(signals, signalNumber("TERM"))
}

// startErrorText drops the text that the container runtime puts around the cause of a failed start.
func startErrorText(err error) string {
	text := strings.TrimSuffix(err.Error(), ": unknown")
	if _, cause, found := strings.Cut(text, "unable to start container process: "); found {
		return cause
	}
	if strings.Contains(text, "CDI device") {
		return text + "; describe the node's cards with `nvidia-ctk cdi generate --output /etc/cdi/nvidia.yaml`"
	}
	return text
}
