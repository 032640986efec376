package process

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/actors/agent/internal/keeper"
	"github.com/troupe/troupe/actors/agent/internal/keeper/client"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/messages"
)

// Driver runs tasks as processes, through a keeper. It is a [driver.Driver], a [driver.Leaser], a [driver.Execer], a
// [driver.Prober], a [driver.OutputKeeper] and a [driver.CaveatReporter].
//
// Close() disconnects from the keeper and leaves the tasks running. Shutdown(ctx) kills them and ends the keeper.
type Driver struct {
	*client.Client
	config Config
}

var _ interface {
	driver.Driver
	driver.Leaser
	driver.Execer
	driver.Prober
	driver.OutputKeeper
	driver.CaveatReporter
	builtin.SeatKeeper
	builtin.TaskDirProvider
	builtin.VolumeLister
	builtin.VolumeRefuser
} = (*Driver)(nil)

// New makes a driver and its directory. The keeper is found or started by Open.
func New(config Config) (*Driver, error) {
	config, err := config.resolved()
	if err != nil {
		return nil, err
	}
	c, err := client.New(client.Config{
		Driver: messages.ProcessDriver, Dir: layout.Dir(config.Dir),
		KeeperCommand: config.KeeperCommand, KeeperList: config.KeeperList,
		Volumes: config.Volumes, Ephemeral: config.Ephemeral, Logger: config.Logger,
		Output:        tasklog.Budget{Bytes: config.OutputBudget, SharedWith: config.BudgetSharedWith},
		ReleaseOutput: config.ReleaseOutput,
	})
	if err != nil {
		return nil, err
	}
	// The directory is made now, so that an admin who puts an external volume there does not make it, and so own it.
	if config.Ephemeral == "" {
		_ = os.Mkdir(config.Volumes, 0o700) // a task that needs it tries again, and says why it fails
	}
	return &Driver{c, config}, nil
}

// Keep is the main function of the keeper, and args are those that the driver added to
// Config.KeeperCommand. It takes over the process, which should exit when it returns.
func Keep(args []string) error {
	if len(args) != 1 || !filepath.IsAbs(args[0]) {
		return errors.New("the keeper is started by an agent, not by hand")
	}
	return keeper.Run(layout.Dir(args[0]))
}

// Run implements [driver.Driver]. When it succeeds, report has been called at least once. A relative Dir is created
// inside the task's own directory. A task that is held takes on the launch's limits and OnExpiry, and is stopped if
// that needs a lease and there is none.
func (d *Driver) Run(ctx context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	run := client.NewLaunch(launch)
	run.User = cmp.Or(run.User, d.config.User)
	template := launch.Spec.GetTemplate()
	for _, mount := range template.GetProcessMounts() {
		run.Mounts = append(run.Mounts, d.toMount(mount, mount.VolumeIn(launch.Volumes)))
	}
	baseEnv := d.config.Env
	if run.User != "" {
		// The keeper sets these two for the task's user.
		baseEnv = slices.DeleteFunc(slices.Clone(baseEnv), func(pair string) bool {
			return strings.HasPrefix(pair, "HOME=") || strings.HasPrefix(pair, "USER=")
		})
		run.ParentDirs = wire.Bytes(d.config.ParentDirs)
		if template.HasVolumes() {
			run.ParentDirs = append(run.ParentDirs, []byte(d.config.Volumes))
		}
	}
	run.Env = append(wire.Bytes(baseEnv), run.Env...)
	return d.Start(ctx, run, report)
}

// TaskDir returns the absolute path of a task's own directory.
func (d *Driver) TaskDir(task *messages.TaskRef) string {
	return layout.Dir(d.config.Dir).Task(layout.KeyOf(task))
}
