package keeper

import (
	"os"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

// If a keeper is killed, the next one runs the post_stop hooks of the tasks that it has lost.

const postStop = "post_stop"

// cleanupOf returns what is written down for that, or nil for a task without such hooks.
func cleanupOf(launch *wire.Launch, h *habitat) *wire.Cleanup {
	if len(launch.Lifecycle.PostStop) == 0 {
		return nil
	}
	cleanup := &wire.Cleanup{Launch: &wire.Launch{
		Attempt: launch.Attempt, Argv: [][]byte{[]byte(postStop)}, Dir: []byte(h.dir), User: launch.User,
		Limits: launch.Limits, Policy: launch.Policy, Confidential: launch.Confidential, SecretEnv: launch.SecretEnv,
		Lifecycle: &wire.Lifecycle{Policy: launch.Lifecycle.Policy},
	}}
	if launch.SecretEnv {
		return cleanup
	}
	cleanup.Launch.Lifecycle.PostStop = launch.Lifecycle.PostStop
	// Its first variable is the mark, which the next keeper replaces.
	for _, pair := range h.env[1:] {
		name, value, _ := strings.Cut(pair, "=")
		if own, set := os.LookupEnv(name); set && own == value {
			cleanup.Inherited = append(cleanup.Inherited, []byte(name))
		} else {
			cleanup.Launch.Env = append(cleanup.Launch.Env, []byte(pair))
		}
	}
	return cleanup
}

// restoredLaunch returns the launch of a cleanup, or why its hooks must not run. Without its secret variables a hook
// could do harm, as in rm -r "/data/$TENANT".
func restoredLaunch(cleanup *wire.Cleanup) (launch *wire.Launch, problem string) {
	launch = proto.CloneOf(cleanup.Launch)
	if launch.SecretEnv {
		return launch, "the task's variables hold secrets, which are not kept on disk"
	}
	for _, name := range cleanup.Inherited {
		if value, set := os.LookupEnv(string(name)); set {
			launch.Env = append(launch.Env, []byte(string(name)+"="+value))
		}
	}
	return launch, ""
}

// cleanUpAfter runs the post_stop hooks of a task of the last keeper, and then reports it lost.
func (k *keeper) cleanUpAfter(t *task, held *wire.Held, reason string) {
	launch, problem := restoredLaunch(held.Cleanup)
	h, out, files, err := k.prepare(t.key, launch)
	if err != nil {
		k.log.Warn("cannot run the post_stop hooks of a lost task", "task", t.key.ID, "error", err)
		k.vacate(t.key, &habitat{transient: held.SecretFiles})
		k.locked(func() { k.end(t, lost(t.key, held.Status.GetStartedAt(), reason)) })
		return
	}
	h.transient = held.SecretFiles
	out.pump()
	k.locked(func() { t.habitat, t.output = h, out })

	c := k.newConductor(t, launch.Lifecycle, files)
	c.verdict = &stop{state: messages.TaskState_TASK_STATE_LOST, reason: reason}
	if problem != "" {
		c.note(&wire.Command{Name: postStop + " hook"}, "not run after the keeper was killed: "+problem)
	}
	c.conclude()
}
