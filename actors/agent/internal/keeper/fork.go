package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
)

// defaultPath is searched for a task that has no PATH.
const defaultPath = "/usr/local/bin:/usr/bin:/bin"

var errNotOnPath = errors.New("no such program on the task's PATH")

// fork starts a process in the sandbox, and returns its PID. It must be called on a fork thread.
func (s *sandbox) fork(command *wire.Command, stdio host.Stdio, attr *syscall.SysProcAttr, tag uint64) (int, error) {
	argv := wire.Strings(command.Argv)
	env := s.env
	if len(command.Env) > 0 {
		env = mergeEnv(env[0], env, command.Env)
	}
	program, err := findProgram(argv[0], s.workDir, env)
	if err != nil {
		return 0, err
	}
	attr.Credential = s.credential
	files := []uintptr{stdio[0].Fd(), stdio[1].Fd(), stdio[2].Fd()}
	setup := &syscall.ProcAttr{Dir: s.workDir, Env: env, Files: files, Sys: attr}
	pid := 0
	fork := func() { host.WithTag(tag, func() { pid, err = syscall.ForkExec(program, argv, setup) }) }
	var groupErr error
	if s.group == nil {
		fork()
	} else {
		groupErr = s.group.Fork(attr, fork)
	}
	switch {
	case err != nil:
		return 0, s.explainForkError(err, resolve(s.workDir, program))
	case pid == 0:
		return 0, fmt.Errorf("cannot enter its cgroup: %w", groupErr)
	}
	return pid, nil
}

// resolve does not clean the path, as that would change what ".." means after a link.
func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// findProgram looks for a program as a shell would, with dir as its working directory.
func findProgram(name, dir string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	path := defaultPath
	if at := slices.IndexFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "PATH=") }); at >= 0 {
		path = env[at][len("PATH="):]
	}
	err := errNotOnPath
	for entry := range strings.SplitSeq(path, ":") {
		candidate := resolve(dir, cmp.Or(entry, ".")+"/"+name)
		var info unix.Stat_t
		if err := unix.Stat(candidate, &info); err != nil || info.Mode&unix.S_IFMT == unix.S_IFDIR {
			continue
		}
		if err = unix.Access(candidate, unix.X_OK); err == nil {
			return candidate, nil
		}
	}
	return "", err
}

// explainForkError adds the likely cause to the errors of fork and exec that are misleading.
func (s *sandbox) explainForkError(err error, program string) error {
	switch {
	case errors.Is(err, syscall.EACCES) && s.credential != nil:
		return fmt.Errorf("%w; its user must be able to run the program, and to enter %s and each directory above that",
			err, s.workDir)
	case errors.Is(err, syscall.EAGAIN) && s.limits.Processes > 0:
		return fmt.Errorf("the task has its limit of %d processes", s.limits.Processes)
	case errors.Is(err, syscall.ENOENT) && unix.Access(program, unix.F_OK) == nil:
		return fmt.Errorf("the interpreter that it names is missing: %w", err)
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w; a script needs a first line such as #!/bin/sh", err)
	case errors.Is(err, syscall.E2BIG):
		return fmt.Errorf("%w; variables count too, so give a large value or secret under files", err)
	case errors.Is(err, syscall.EINVAL):
		return fmt.Errorf("%w; arguments and variables cannot contain a zero byte", err)
	}
	return err
}
