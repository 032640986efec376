package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/settings"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile"
	"github.com/troupe/troupe/messages"
)

// nodeFlags are those of a command that brings its own cluster.
type nodeFlags struct {
	dataDir, dockerHost, user string
	cpu, memory               int64
	labels                    settings.Pairs
	devices                   deviceFlag
	level                     hclog.Level
}

func (n *nodeFlags) add(command *cobra.Command, dataDir string, level hclog.Level) {
	n.level = level
	flags := command.Flags()
	flags.Var(flagOf(&n.dataDir, "DIR", parseText), "data-dir", dataDir)
	flags.Var(flagOf(&n.cpu, "CPUS", jobfile.ParseCPU), "cpu", "CPUs to offer (default: all that this process may use)")
	flags.Var(flagOf(&n.memory, "SIZE", parseMemory), "memory", "memory to offer (default: all that this process may use)")
	flags.Var(&n.devices, "device", "devices to offer, such as gpu=2; can be repeated (default: the NVIDIA cards, as gpu)")
	flags.Var(flagOf(&n.dockerHost, "SOCKET", daemon.ParseDockerHost), "docker-host", "socket of Docker or Podman, or off (default: DOCKER_HOST, or the usual ones)")
	flags.Var(flagOf(&n.user, "USER", parseText), "task-user", "user, or user:group, for the processes whose spec names none (default: this one)")
	flags.Var(&n.labels, "label", "label of the node; can be repeated")
	flags.Var(flagOf(&n.level, "LEVEL", parseLevel), "log-level", fmt.Sprintf("trace, debug, info, warn, error or off (default: %s)", level))
}

// deviceFlag is given once for each kind of device.
type deviceFlag struct {
	settings.Pairs
	millis map[string]int64
}

func (*deviceFlag) Type() string { return "KIND=N" }

func (d *deviceFlag) Set(text string) error {
	kind, number, ok := strings.Cut(text, "=")
	if !ok {
		return errors.New("write it as KIND=N, such as gpu=2")
	}
	count, err := parseCount(strings.TrimSpace(number))
	if err != nil {
		return err
	}
	if d.millis == nil {
		d.millis = map[string]int64{}
	}
	d.millis[strings.TrimSpace(kind)] = int64(count) * messages.WholeDevice
	if invalid := validate.Devices(d.millis); invalid != nil {
		return errors.New(invalid.Problem)
	}
	return d.Pairs.Set(text)
}

func parseMemory(text string) (int64, error) {
	size, err := jobfile.ParseBytes(text)
	if err == nil && size == 0 {
		err = errors.New("it must be more than zero")
	}
	return size, err
}

func parseLevel(text string) (hclog.Level, error) {
	level := hclog.LevelFromString(text)
	if level == hclog.NoLevel {
		return level, errors.New("it is trace, debug, info, warn, error or off")
	}
	return level, nil
}

// clusterConfig describes a cluster to which the request, which may be nil, is about to be applied.
func (a *app) clusterConfig(node nodeFlags, request *messages.ApplyRequest) (daemon.Config, error) {
	engines, err := daemon.EngineSockets(node.dockerHost, os.Getenv)
	if err != nil {
		return daemon.Config{Node: &daemon.Node{}}, exit.Usage.Wrap(err)
	}
	resources, err := machine.Resources(node.cpu, node.memory, node.devices.millis)
	return daemon.Config{
		Role: daemon.Dev, DataDir: node.dataDir, Node: &daemon.Node{Resources: resources, Labels: node.labels, Engines: engines, User: node.user},
		Logger:       hclog.New(&hclog.LoggerOptions{Level: node.level, Output: a.Err.Escaping()}),
		BeforeCreate: knowsPools(request),
	}, err
}

// knowsPools refuses a request that a new cluster would, before that is created.
func knowsPools(request *messages.ApplyRequest) func() error {
	return func() error {
		if unknown := jobfile.UnknownPools(request); len(unknown) > 0 {
			return fmt.Errorf("there is no pool %s: declare it under pools, or take it out of claims", unknown[0])
		}
		return nil
	}
}

// interrupt stops the tasks of a cluster that is about to be shut down, gracefully until hurry ends.
func (a *app) interrupt(hurry context.Context, cluster *daemon.Daemon, reason string) {
	hint := time.AfterFunc(time.Second, func() { a.Err.Linef("waiting for the tasks to stop; Ctrl-C again kills them") })
	defer hint.Stop()
	if err := cluster.Interrupt(hurry, reason); err != nil && hurry.Err() == nil {
		a.warn("the tasks could not be stopped gracefully: " + err.Error())
	}
}
