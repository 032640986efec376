package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/actors/agent/docker"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/process"
	"github.com/troupe/troupe/messages"
)

// This program runs itself with one of these as its first argument.
const (
	// keeperCommand runs the keeper, which is the parent of an agent's processes.
	keeperCommand = "keeper"
	// monitorCommand watches an agent's containers while the agent is not running. Its value cannot change, since an
	// older agent may run a newer program with it after an upgrade.
	monitorCommand = "stand-in"
)

// RunSubprocess runs the keeper or the monitor to its end, if the program's arguments ask for one of them.
func RunSubprocess(args []string) (handled bool, err error) {
	switch {
	case len(args) > 0 && args[0] == keeperCommand:
		return true, process.Keep(args[1:])
	case len(args) > 0 && args[0] == monitorCommand:
		return true, docker.RunMonitor(args[1:])
	}
	return false, nil
}

func (n *node) openProcessDriver(ctx context.Context) error {
	if n.config.hosted() {
		return nil
	}
	program, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program, to run it as the keeper: %w", err)
	}
	config := process.Config{
		Dir: n.path(tasksDir), Volumes: n.path(volumesDir), ParentDirs: []string{n.root},
		Env: n.config.Node.Env, User: n.config.Node.User,
		OutputBudget: n.config.Node.OutputBudget, BudgetSharedWith: []string{n.path(containersDir)},
		ReleaseOutput: n.config.Node.ReleaseOutput,
		KeeperCommand: []string{program, keeperCommand}, Logger: n.log.Named("process"),
	}
	if n.dir == nil {
		config.Ephemeral = n.root
	} else {
		config.KeeperList = n.path(keepersFile)
	}
	if n.driver, err = process.New(config); err != nil {
		return fmt.Errorf("start the process driver: %w", err)
	}
	n.closers = append(n.closers, func(ctx context.Context) error {
		if n.killTasks.Load() {
			return n.driver.Shutdown(ctx)
		}
		return n.driver.Close()
	})
	if n.dir == nil {
		// Until there is a keeper, nobody would remove the temporary directory if this process were killed.
		_, err = n.driver.Open(ctx)
	}
	return err
}

// openContainerDrivers returns the drivers that the node has besides the one for processes, by name.
func (n *node) openContainerDrivers() (map[string]driver.Driver, error) {
	if len(n.config.Node.Engines) == 0 {
		return nil, nil
	}
	program, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program, to have it look after containers: %w", err)
	}
	containers, err := docker.New(docker.Config{
		Dir: n.path(containersDir), Sockets: n.config.Node.Engines, Network: n.forwarder, Logger: n.log.Named("docker"),
		MonitorCommand: []string{program, monitorCommand}, Ephemeral: n.dir == nil,
		OutputBudget: n.config.Node.OutputBudget, BudgetSharedWith: []string{n.path(tasksDir)},
		ReleaseOutput: n.config.Node.ReleaseOutput,
	})
	if err != nil {
		return nil, fmt.Errorf("start the docker driver: %w", err)
	}
	n.closers = append(n.closers, func(ctx context.Context) error {
		if !n.killTasks.Load() {
			return containers.Close()
		}
		err := containers.Shutdown(ctx)
		if kept := containers.KeptVolumes(); len(kept) > 0 {
			n.log.Error("the data of volumes was kept in the container engine; "+
				"give --data-dir to use it again in a later run", "volumes", strings.Join(kept, " "))
		}
		return err
	})
	return map[string]driver.Driver{messages.DockerDriver: containers}, nil
}

// ParseDockerHost reads the socket of a container engine. It returns "off" for none.
func ParseDockerHost(text string) (string, error) {
	socket := strings.TrimPrefix(text, "unix://")
	if text != "off" && !filepath.IsAbs(socket) {
		return "", errors.New("it is off, or the socket of an engine on this machine, " +
			"such as unix:///var/run/docker.sock")
	}
	return socket, nil
}

// EngineSockets returns where to look for a container engine, given the host that a flag chose, if any.
func EngineSockets(chosen string, getenv func(string) string) ([]string, error) {
	if host := cmp.Or(chosen, getenv("TROUPE_DOCKER_HOST")); host != "" {
		socket, err := ParseDockerHost(host)
		if err != nil {
			return nil, fmt.Errorf("TROUPE_DOCKER_HOST: %w", err)
		} else if socket == "off" {
			return nil, nil
		}
		return []string{socket}, nil
	}
	// An engine on another machine is meant for other programs, and is no reason to refuse to start.
	if socket, err := ParseDockerHost(getenv("DOCKER_HOST")); err == nil && socket != "off" {
		return []string{socket}, nil
	}
	sockets := []string{"/var/run/docker.sock", "/run/podman/podman.sock"}
	if own := getenv("XDG_RUNTIME_DIR"); own != "" {
		sockets = append(sockets, filepath.Join(own, "docker.sock"), filepath.Join(own, "podman", "podman.sock"))
	}
	return sockets, nil
}
