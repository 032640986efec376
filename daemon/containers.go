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
	"github.com/troupe/troupe/messages"
)

const containersDir = "containers"

// MonitorCommand is the first argument with which this program runs itself to look after an agent's containers.
const MonitorCommand = "stand-in"

// ParseDockerHost reads the socket of a container engine. It returns "off" for none.
func ParseDockerHost(text string) (string, error) {
	socket := strings.TrimPrefix(text, "unix://")
	if text != "off" && !filepath.IsAbs(socket) {
		return "", errors.New("it is off, or the socket of an engine on this machine, such as unix:///var/run/docker.sock")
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
	// One that is on another machine is meant for other programs, and is no reason to refuse to start.
	if socket, err := ParseDockerHost(getenv("DOCKER_HOST")); err == nil && socket != "off" {
		return []string{socket}, nil
	}
	sockets := []string{"/var/run/docker.sock", "/run/podman/podman.sock"}
	if own := getenv("XDG_RUNTIME_DIR"); own != "" {
		sockets = append(sockets, filepath.Join(own, "docker.sock"), filepath.Join(own, "podman", "podman.sock"))
	}
	return sockets, nil
}

// otherDrivers returns those that the node has beside the one for processes.
func (n *node) otherDrivers() (map[string]driver.Driver, error) {
	if len(n.config.Node.Engines) == 0 {
		return nil, nil
	}
	program, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program, to have it look after containers: %w", err)
	}
	containers, err := docker.New(docker.Config{
		Dir: n.path(containersDir), Sockets: n.config.Node.Engines, Network: n.forwarder, Logger: n.log.Named("docker"),
		MonitorCommand: []string{program, MonitorCommand}, Ephemeral: n.dir == nil,
	})
	if err != nil {
		return nil, fmt.Errorf("start the docker driver: %w", err)
	}
	n.stops = append(n.stops, func(ctx context.Context) error {
		if !n.killTasks.Load() {
			return containers.Close()
		}
		err := containers.Shutdown(ctx)
		if kept := containers.KeptVolumes(); len(kept) > 0 {
			n.log.Error("the data of volumes was kept in the container engine; give --data-dir to use it again in a later run",
				"volumes", strings.Join(kept, " "))
		}
		return err
	})
	return map[string]driver.Driver{messages.DockerDriver: containers}, nil
}
