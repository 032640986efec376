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

// habitat is what all the processes of a task share. It is never changed, but replaced.
type habitat struct {
	// dir is where they start.
	dir string
	env []string
	// credential is nil for the keeper's own user, and group for a task that has had no limits.
	credential *syscall.Credential
	group      *cgroup.Group
	limits     messages.Limits
	// transient are the secret files and scratch directories, which go when the task ends.
	transient    []string
	confidential bool
}

// furnish makes a task's habitat. After an error there is nothing to vacate.
func (k *keeper) furnish(key layout.Key, launch *wire.Launch) (_ *habitat, err error) {
	h := &habitat{limits: limitsOf(launch.Limits), confidential: launch.Confidential}
	defer func() {
		if err != nil {
			k.vacate(key, h)
		}
	}()
	if len(launch.Files)+len(launch.Mounts) > 0 {
		// An earlier run may have mounted other data on the directory. Nothing must be written into that.
		if err := remove.IfEmpty(k.dir.Task(key)); err != nil {
			return nil, fmt.Errorf("cannot use the task's directory: %w", err)
		}
	}
	if err := k.dir.MakeTask(key); err != nil {
		return nil, fmt.Errorf("cannot make the task's directory: %w", bare(err))
	}
	env := launch.Env
	if launch.User != "" {
		user, err := account.Find(launch.User)
		if err != nil {
			return nil, err
		}
		h.credential = user.Credential
		name, _, _ := strings.Cut(launch.User, ":")
		env = append([][]byte{[]byte("HOME=" + cmp.Or(user.Home, k.dir.Task(key))), []byte("USER=" + cmp.Or(user.Name, name))}, env...)
	}
	h.env = environment(env, markOf(k.instance, key))
	if err := h.fill(k.dir.Task(key), launch); err != nil {
		return nil, err
	}
	if h.credential != nil {
		if err := k.admit(key, h.credential, launch.ParentDirs); err != nil {
			return nil, fmt.Errorf("cannot give the task's directory to its user: %w", err)
		}
	}
	if h.limits != (messages.Limits{}) {
		h.group = k.groupOf(key)
		if h.group != nil {
			if err := h.group.Limit(h.limits, nil); err != nil {
				return nil, fmt.Errorf("cannot set its limits: %w", err)
			}
		}
	}
	return h, nil
}

// vacate undoes what must not outlast a task, and reports whether it ran out of memory.
func (k *keeper) vacate(key layout.Key, h *habitat) (outOfMemory bool) {
	if h == nil {
		return false
	}
	var err error
	if h.group != nil {
		outOfMemory, err = h.group.OutOfMemory(), h.group.Remove()
	}
	if err = errors.Join(err, removeFiles(k.dir.Task(key), h.transient)); err != nil {
		k.log.Warn("cannot clear up after a task", "task", key.ID, "error", err)
	}
	return outOfMemory
}

// fork starts a process, from a forker's thread.
func (h *habitat) fork(command *wire.Command, files wire.Stdio, attr *syscall.SysProcAttr, tag uint64) (int, error) {
	argv := make([]string, len(command.Argv))
	for i, arg := range command.Argv {
		argv[i] = string(arg)
	}
	env := h.env
	if len(command.Env) > 0 {
		env = overlay(env, command.Env)
	}
	path := defaultPath
	if at := slices.IndexFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "PATH=") }); at >= 0 {
		path = env[at][len("PATH="):]
	}
	program, err := findProgram(argv[0], h.dir, path)
	if err != nil {
		return 0, err
	}
	attr.Credential = h.credential
	pid := 0
	fork := func() {
		host.WithTag(tag, func() {
			pid, err = syscall.ForkExec(program, argv, &syscall.ProcAttr{
				Dir: h.dir, Env: env, Files: []uintptr{uintptr(files[0]), uintptr(files[1]), uintptr(files[2])}, Sys: attr,
			})
		})
	}
	if h.group == nil {
		fork()
	} else if problem := h.group.Fork(attr, fork); problem != nil && pid == 0 && err == nil {
		return 0, fmt.Errorf("cannot enter its cgroup: %w", problem)
	}
	switch {
	case err == nil:
		return pid, nil
	case errors.Is(err, syscall.EACCES) && h.credential != nil:
		return 0, fmt.Errorf("%w; its user must be able to run the program, and to enter %s and each directory above that", err, h.dir)
	case errors.Is(err, syscall.EAGAIN) && h.limits.Processes > 0:
		return 0, fmt.Errorf("the task has its limit of %d processes", h.limits.Processes)
	}
	return 0, explain(err, resolve(h.dir, program))
}

// overlay puts variables on top of a task's, but for its mark, which comes first.
func overlay(env []string, more [][]byte) []string {
	pairs := make([][]byte, 0, len(env)+len(more))
	for _, pair := range env {
		pairs = append(pairs, []byte(pair))
	}
	return environment(append(pairs, more...), strings.TrimPrefix(env[0], markVariable+"="))
}
