package keeper

import (
	"os"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

// cleanupOf returns what the next keeper needs to run a task's post_stop hooks if this one is killed. It returns nil
// for a task without such hooks.
func cleanupOf(launch *wire.Launch, box *sandbox) *wire.Cleanup {
	if len(launch.Lifecycle.PostStop) == 0 {
		return nil
	}
	cleanup := &wire.Cleanup{Launch: &wire.Launch{
		Attempt: launch.Attempt, Argv: [][]byte{[]byte("post_stop")}, Dir: []byte(box.workDir), User: launch.User,
		Limits: launch.Limits, Policy: launch.Policy, Confidential: launch.Confidential, SecretEnv: launch.SecretEnv,
		Lifecycle: &wire.Lifecycle{Policy: launch.Lifecycle.Policy},
		Job:       launch.Job, Iteration: launch.Iteration, ContinuesOutput: true,
	}}
	if launch.SecretEnv {
		return cleanup
	}
	cleanup.Launch.Lifecycle.PostStop = launch.Lifecycle.PostStop
	// The first variable is the marker, which the next keeper replaces with its own.
	for _, pair := range box.env[1:] {
		name, value, _ := strings.Cut(pair, "=")
		if own, set := os.LookupEnv(name); set && own == value {
			cleanup.Inherited = append(cleanup.Inherited, []byte(name))
		} else {
			cleanup.Launch.Env = append(cleanup.Launch.Env, []byte(pair))
		}
	}
	return cleanup
}

// recoverForPostStop makes a task of the previous keeper live again, for runRecovered.
func (k *keeper) recoverForPostStop(t *task, held *wire.Held) {
	launch := proto.CloneOf(held.Cleanup.Launch)
	for _, name := range wire.Strings(held.Cleanup.Inherited) {
		if value, set := os.LookupEnv(name); set {
			launch.Env = append(launch.Env, []byte(name+"="+value))
		}
	}
	t.recovered = held
	t.dequeuedAt = host.Now()
	k.addLive(t, launch)
	t.lifecycle = k.newLifecycle(t, launch)
}

// runRecovered runs the post_stop hooks of a task of the previous keeper, and then reports it lost.
func (l *lifecycle) runRecovered(held *wire.Held, reason string) {
	k, t := l.k, l.task
	var err error
	if l.box, err = k.newSandbox(t.key, l.launch); err != nil {
		k.log.Warn("cannot run the post_stop hooks of a lost task", "task", t.key.ID, "error", err)
		k.closeSandbox(&sandbox{key: t.key, transient: held.SecretFiles})
		k.locked(func() { k.end(t, lostStatus(t.key, held.Status.GetStartedAt(), reason)) })
		return
	}
	l.box.transient = held.SecretFiles
	k.locked(func() { t.sandbox = l.box })

	l.override = &stopRequest{state: messages.TaskState_TASK_STATE_LOST, reason: reason}
	if l.launch.SecretEnv {
		// No hook was recorded. Without its variables one could do harm, as in rm -r "/data/$TENANT".
		l.warn(&wire.Command{Name: "post_stop hook"},
			"not run after the keeper was killed: the task's variables hold secrets, which are not kept on disk")
	}
	l.runPostStop()
}
