package process

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/internal/account"
	"github.com/troupe/troupe/actors/agent/internal/cgroup"
)

// Config says where a driver keeps its files, and how it starts its keeper.
type Config struct {
	// Dir is the driver's alone. It is created if need be, and closed to other users.
	Dir string
	// Volumes is the directory that keeps the data of named volumes, and where an admin puts external ones.
	// If it is empty, that is "volumes" in Dir.
	Volumes string
	// KeeperCommand is a program with arguments, which passes any further arguments to Keep.
	KeeperCommand []string
	// KeeperList, if not empty, is a file outside Dir, in a directory that only this user can write to. With it, a
	// keeper finds the processes of earlier keepers even if Dir was deleted.
	KeeperList string
	// Env is the base environment of every task. If it is nil, that is PATH and HOME of this process.
	Env []string
	// Ephemeral, if not empty, is a directory that contains Dir. Should this process die without
	// Close or Shutdown, the keeper kills every task, removes that directory and exits. Volumes
	// that hold data stay.
	Ephemeral string
	// OutputBudget, unless it is zero, is how many bytes of jobs' output may be kept before their tasks wait. What the
	// drivers with the directories in BudgetSharedWith keep counts too.
	OutputBudget     int64
	BudgetSharedWith []string
	// ReleaseOutput lets a reader have the output that it has read deleted. It is for a node that has no other reader.
	ReleaseOutput bool
	// User is the user that tasks run as if their spec names none. Empty is this process's own.
	User string
	// ParentDirs are private directories above Dir, which others are allowed to pass through, though not to list,
	// once a task runs as another user.
	ParentDirs []string
	// Logger may be nil.
	Logger hclog.Logger
}

// resolved checks a config and fills in its defaults. Paths become absolute, since the keeper runs in "/".
func (c Config) resolved() (Config, error) {
	if c.Dir == "" || len(c.KeeperCommand) == 0 {
		return c, errors.New("the process driver needs a Dir and a KeeperCommand")
	}
	c.KeeperCommand = slices.Clone(c.KeeperCommand)
	c.Env = slices.Clone(c.Env)
	c.ParentDirs = slices.Clone(c.ParentDirs)
	c.Volumes = cmp.Or(c.Volumes, filepath.Join(c.Dir, "volumes"))
	paths := []*string{&c.Dir, &c.Volumes, &c.KeeperList, &c.Ephemeral}
	c.BudgetSharedWith = slices.Clone(c.BudgetSharedWith)
	for i := range c.BudgetSharedWith {
		paths = append(paths, &c.BudgetSharedWith[i])
	}
	for i := range c.ParentDirs {
		paths = append(paths, &c.ParentDirs[i])
	}
	if program := &c.KeeperCommand[0]; filepath.Base(*program) != *program {
		paths = append(paths, program)
	}
	for _, path := range paths {
		var err error
		if *path != "" {
			*path, err = filepath.Abs(*path)
		}
		if err != nil {
			return c, fmt.Errorf("cannot find the process driver's files: %w", err)
		}
	}
	inner, err := filepath.Rel(c.Ephemeral, c.Dir)
	if c.Ephemeral != "" && (err != nil || !filepath.IsLocal(inner) || c.Ephemeral == "/") {
		return c, fmt.Errorf("the ephemeral directory %s must be a temporary one that contains %s", c.Ephemeral, c.Dir)
	}
	if c.Env == nil {
		for _, name := range []string{"PATH", "HOME"} {
			if value, ok := os.LookupEnv(name); ok {
				c.Env = append(c.Env, name+"="+value)
			}
		}
	}
	// A task that is an agent itself must not take the cgroup of this one's tasks for its own.
	c.Env = slices.DeleteFunc(c.Env, func(pair string) bool { return strings.HasPrefix(pair, cgroup.Variable+"=") })
	if c.User != "" {
		if _, err := account.Find(c.User); err != nil {
			return c, err
		}
	}
	c.Logger = cmp.Or(c.Logger, hclog.NewNullLogger())
	return c, nil
}
