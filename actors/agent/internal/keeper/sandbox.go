package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/troupe/troupe/actors/agent/internal/account"
	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/messages"
)

// sandbox is what all the processes of a task share. Once it is complete it is never changed, but replaced by a copy,
// so it can be used without the keeper's lock.
type sandbox struct {
	key     layout.Key
	workDir string
	// env begins with the task's marker.
	env []string
	// credential is nil for the keeper's own user, and group for a task that has never had limits.
	credential *syscall.Credential
	group      *cgroup.Group
	limits     messages.Limits
	// stdio is the null device and the pipes to output.
	stdio  host.Stdio
	output *output
	// transient names the secret files and scratch directories, which are removed when the task ends.
	transient []string
	// confidential is set if the task has secrets, so that its output must not be quoted.
	confidential bool
	// sharesSpares is set if its directory may come from another task of its job, and go to another.
	sharesSpares bool
}

// newSandbox makes all that a task needs except its processes. It is called without the lock, and its error is the
// reason that the user sees.
func (k *keeper) newSandbox(key layout.Key, launch *wire.Launch) (*sandbox, error) {
	if len(launch.Argv) == 0 {
		return nil, errNoCommand
	}
	box := &sandbox{key: key, limits: limitsOf(launch.Limits), confidential: launch.Confidential}
	if err := k.setUpSandbox(box, launch); err != nil {
		k.closeSandbox(box)
		return nil, cannotStart(launch.Argv, err)
	}
	return box, nil
}

func (k *keeper) setUpSandbox(box *sandbox, launch *wire.Launch) (err error) {
	taskDir := k.dir.Task(box.key)
	if len(launch.Files)+len(launch.Mounts) > 0 {
		// An earlier run may have mounted other data on the directory. Nothing must be written into that.
		if err := remove.IfEmpty(taskDir); err != nil {
			return fmt.Errorf("cannot use the task's directory: %w", err)
		}
	}
	box.sharesSpares = launch.Job && launch.User == "" && len(launch.Files)+len(launch.Mounts) == 0
	if !box.sharesSpares || !k.spares.reuse(box.key) {
		if err := k.dir.MakeTask(box.key); err != nil {
			return fmt.Errorf("cannot make the task's directory: %w", withoutPath(err))
		}
	}
	var userEnv []string
	if launch.User != "" {
		user, err := account.Find(launch.User)
		if err != nil {
			return err
		}
		box.credential = user.Credential
		name, _, _ := strings.Cut(launch.User, ":")
		userEnv = []string{"HOME=" + cmp.Or(user.Home, taskDir), "USER=" + cmp.Or(user.Name, name)}
	}
	box.env = mergeEnv(marker(k.instance, box.key), userEnv, launch.Env)
	if err := box.populate(taskDir, launch); err != nil {
		return err
	}
	if box.credential != nil {
		if err := k.grantAccess(taskDir, box.credential, launch.ParentDirs); err != nil {
			return fmt.Errorf("cannot give the task's directory to its user: %w", err)
		}
	}
	if box.limits != (messages.Limits{}) {
		box.group = k.cgroupFor(box.key)
	}
	if box.group != nil {
		if err := box.group.Limit(box.limits, nil); err != nil {
			return fmt.Errorf("cannot set its limits: %w", err)
		}
	}
	if box.output, err = k.openOutput(box.key, launch); err != nil {
		return err
	}
	if !isQuietAtFirst(launch) {
		box.output.follow()
	}
	box.stdio = host.Stdio{k.devNull, box.output.pipes[0].writer, box.output.pipes[1].writer}
	return nil
}

// closeSandbox removes what must not outlast a task, and stores the last of its output. It is called without the lock.
// It returns whether the task ran out of memory, and its last line on standard error if that may be quoted.
func (k *keeper) closeSandbox(box *sandbox) (outOfMemory bool, lastError string) {
	var err error
	if box.group != nil {
		outOfMemory = box.group.OutOfMemory()
		err = box.group.Remove()
	}
	for _, name := range box.transient {
		err = errors.Join(err, remove.Inside(k.dir.Task(box.key), name))
	}
	if !box.sharesSpares || !k.spares.retire(box.key) {
		_ = syscall.Rmdir(k.dir.Task(box.key)) // it stays if it holds anything
	}
	if err != nil {
		k.log.Warn("cannot clear up after a task", "task", box.key.ID, "error", err)
	}
	if box.output != nil {
		lastError = box.output.close()
	}
	if box.confidential {
		return outOfMemory, ""
	}
	return outOfMemory, lastError
}

// mergeEnv puts variables on top of others, keeping the last value of each name. The marker comes first.
func mergeEnv(marker string, base []string, more [][]byte) []string {
	env := make([]string, 0, len(base)+len(more)+1)
	seen := make(map[string]bool, cap(env))
	seen[markerVariable] = true
	for _, pair := range slices.Backward(slices.Concat(base, wire.Strings(more))) {
		name, _, _ := strings.Cut(pair, "=")
		if !seen[name] {
			seen[name] = true
			env = append(env, pair)
		}
	}
	env = append(env, marker)
	slices.Reverse(env)
	return env
}
