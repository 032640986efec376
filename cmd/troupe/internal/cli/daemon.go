package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/actors/agent/network/forward"
	"github.com/troupe/troupe/cmd/troupe/internal/settings"
	"github.com/troupe/troupe/cmd/troupe/internal/signals"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/daemon/datadir"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/systemd"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const settingsHelp = `A flag that is not given is read from its variable, such as TROUPE_DATA_DIR, and then from the
config file.`

// daemonFlags are those of dev, server and agent, each of which declares the ones that it takes.
type daemonFlags struct {
	nodeFlags
	daemon.Addresses
	role         daemon.Role
	name, join   string
	nodeTimeout  time.Duration
	etcd         daemon.Etcd
	forward      forward.Config
	healthListen string
	logJSON      bool
}

func (d *daemonFlags) addCommon(command *cobra.Command, named string) {
	flags := command.Flags()
	flags.Var(flagOf(&d.name, "NAME", parseName), "name", "name of the "+named+" (default: the one it had, or the host's)")
	flags.String(settings.FileFlag, "", "YAML `FILE` with values for these flags")
	flags.Var(flagOf(&d.logJSON, "FORMAT", parseLogFormat), "log-format", "text or json (default: text)")
	flags.Var(flagOf(&d.healthListen, "HOST:PORT", parseText), "health-listen", "address at which to answer /healthz and /readyz in plain HTTP (default: none)")
	forwardFlags(command, &d.forward)
}

func (d *daemonFlags) addServing(command *cobra.Command) {
	d.nodeTimeout = 15 * time.Second
	flags := command.Flags()
	flags.Var(flagOf(&d.Listen, "HOST:PORT", parseText), "listen", "address of the API (default: "+daemon.DefaultListen+")")
	flags.Var(flagOf(&d.nodeTimeout, "TIME", parseNodeTimeout), "node-timeout",
		"silence after which a node is unreachable (default: "+d.nodeTimeout.String()+")")
}

func (d *daemonFlags) addJoining(command *cobra.Command, role daemon.Role) {
	flags := command.Flags()
	flags.Var(flagOf(&d.join, "TOKEN", parseText), "join", fmt.Sprintf("from troupe token create --role %s; ignored after the first start", role))
	flags.Var(flagOf(&d.Advertise, "HOST[:PORT]", daemon.ParseAdvertise), "advertise", "how other machines reach this one (default: detected)")
}

// fill completes the flags from variables, the config file and the role's defaults.
func (d *daemonFlags) fill(command *cobra.Command, role daemon.Role) (err error) {
	d.role = role
	if err := settings.Fill(command.Flags(), os.Getenv); err != nil {
		return exit.Usage.Wrap(err)
	}
	if d.dataDir == "" {
		if d.dataDir, err = datadir.DefaultFor(string(role)); err != nil {
			return exit.Usage.Errorf("%w: give --data-dir", err)
		}
	}
	return nil
}

func (a *app) daemonConfig(flags daemonFlags) (daemon.Config, error) {
	config, err := a.clusterConfig(flags.nodeFlags, nil)
	config.Role, config.Name, config.Join = flags.role, flags.name, flags.join
	config.Addresses, config.NodeTimeout, config.Etcd = flags.Addresses, flags.nodeTimeout, flags.etcd
	config.Node.Forward, config.HealthListen = flags.forward, flags.healthListen
	if flags.logJSON {
		config.Logger = a.logInJSON(flags.level)
	}
	return config, err
}

// runDaemon runs a server or an agent until it is told to end, which may be while it waits to start.
func (a *app) runDaemon(ctx context.Context, config daemon.Config, ready func(*daemon.Daemon)) error {
	if systemd.StartedForShutdown(string(config.Role)) {
		return daemon.StopTasks(config)
	}
	paceCollections(collection{})
	finish, _, release := signals.Catch(ctx)
	defer release()
	running, err := daemon.Start(finish, config)
	switch {
	case err == nil:
		ready(running)
		if err := errors.Join(running.Wait(finish), running.Close()); err != nil {
			return err
		}
	case finish.Err() == nil:
		return err
	}
	if !machine.ShuttingDown(ctx) {
		a.Err.Linef("exiting; any tasks keep running")
	}
	return nil
}

func describeNode(name string, node *daemon.Node) string {
	offer := node.Resources
	amounts := []string{units.CPU(offer.CpuMillis) + " CPU", units.Bytes(offer.MemoryBytes)}
	for _, kind := range slices.Sorted(maps.Keys(offer.DeviceMillis)) {
		amounts = append(amounts, fmt.Sprintf("%d %s", offer.DeviceMillis[kind]/messages.WholeDevice, kind))
	}
	return fmt.Sprintf("node %s with %s", name, view.JoinWords(amounts))
}

// adviseConfig says how clients find a server, unless they do so unaided.
func (a *app) adviseConfig(dataDir string) {
	usual, _ := datadir.Default()
	if dir, _ := filepath.Abs(dataDir); dir != usual {
		a.Err.Linef("for other commands: export TROUPE_CONFIG=%s", view.ShellWord(filepath.Join(dir, clientconfig.AdminFile)))
	}
}
