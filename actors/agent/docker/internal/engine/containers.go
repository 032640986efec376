package engine

import (
	"archive/tar"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Container is what a container is created from.
type Container struct {
	Image string
	// Entrypoint is the image's if it is nil, and none if it is one empty word.
	Entrypoint   []string `json:",omitempty"`
	Cmd          []string `json:",omitempty"`
	Env          []string
	User         string `json:",omitempty"`
	WorkingDir   string `json:",omitempty"`
	Labels       map[string]string
	StopSignal   string              `json:",omitempty"`
	StopTimeout  int                 `json:",omitempty"`
	ExposedPorts map[string]struct{} `json:",omitempty"`
	// OpenStdin gives it an input, and StdinOnce ends that when whoever has attached to it leaves.
	OpenStdin, StdinOnce, AttachStdin, Tty bool `json:",omitempty"`
	HostConfig                             HostConfig
	NetworkingConfig                       struct{ EndpointsConfig map[string]Endpoint }
}

// HostConfig is the part of a container that depends on its machine.
type HostConfig struct {
	NetworkMode  string
	PortBindings map[string][]Binding `json:",omitempty"`
	DNS          []string             `json:"Dns,omitempty"`
	DNSSearch    []string             `json:"DnsSearch,omitempty"`
	DNSOptions   []string             `json:"DnsOptions,omitempty"`
	Mounts       []Mount              `json:",omitempty"`
	Init         bool                 `json:",omitempty"`
	// ConsoleSize has the rows and then the columns of its terminal.
	ConsoleSize []uint16 `json:",omitempty"`
	LogConfig   struct {
		Type   string
		Config map[string]string
	}
	Limits
	DeviceRequests []DeviceRequest `json:",omitempty"`
}

// Limits are those of a container's cgroup. Zero is none.
type Limits struct {
	Memory     int64 `json:",omitempty"`
	MemorySwap int64 `json:",omitempty"`
	CPUPeriod  int64 `json:"CpuPeriod,omitempty"`
	CPUQuota   int64 `json:"CpuQuota,omitempty"`
	PidsLimit  int64 `json:",omitempty"`
}

// Endpoint is a container's place on a network.
type Endpoint struct{ Aliases []string }

// Binding is a port of the machine.
type Binding struct {
	HostIP   string `json:"HostIp"`
	HostPort string
}

// Mount has the type "bind" or "volume".
type Mount struct {
	Type, Source, Target string
	ReadOnly             bool
}

// DeviceRequest asks for devices by their indexes or UUIDs, or with the driver "cdi" by their CDI names.
type DeviceRequest struct {
	Driver       string `json:",omitempty"`
	DeviceIDs    []string
	Capabilities [][]string `json:",omitempty"`
}

// Inspection is what the engine knows of a container.
type Inspection struct {
	State struct {
		Status                     string
		Running, Paused, OOMKilled bool
		ExitCode                   int32
		Pid                        int
		StartedAt, FinishedAt      time.Time
	}
	Config struct{ User, WorkingDir, StopSignal string }
	Mounts []MountPoint
}

// MountPoint is a mount that a container has. Name is set for a volume.
type MountPoint struct{ Type, Name, Destination string }

// Started reports whether the container has ever run.
func (i *Inspection) Started() bool { return i.State.StartedAt.Unix() > 0 }

// ContainerSummary is a container in a list.
type ContainerSummary struct {
	ID, State string
	Labels    map[string]string
}

// Created is the answer to a request that makes or changes a container.
type Created struct {
	ID string
	// Warnings say, among other things, which limits the engine has dropped.
	Warnings []string
}

// Create makes a container.
func (c *Client) Create(ctx context.Context, name string, container *Container) (Created, error) {
	return call[Created](ctx, c, post("/containers/create", url.Values{"name": {name}}, container))
}

// Start runs a container, even one that has run before.
func (c *Client) Start(ctx context.Context, id string) error {
	return c.do(ctx, post("/containers/"+id+"/start", nil, nil), nil)
}

// Inspect describes a container.
func (c *Client) Inspect(ctx context.Context, id string) (Inspection, error) {
	found, err := call[Inspection](ctx, c, request{path: "/containers/" + id + "/json"})
	// Podman has this state between a stop's signal and the exit.
	found.State.Running = found.State.Running || found.State.Status == "stopping"
	return found, err
}

// Wait returns once a container is not running.
func (c *Client) Wait(ctx context.Context, id string) error {
	return c.stream(ctx, post("/containers/"+id+"/wait", nil, nil), func(response *http.Response) error {
		_, err := io.Copy(io.Discard, response.Body)
		return err
	})
}

// Signal sends a signal, by name or number, to a container's first process.
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	return c.do(ctx, post("/containers/"+id+"/kill", url.Values{"signal": {signal}}, nil), nil)
}

// SetPaused freezes a container's processes, or lets them go on.
func (c *Client) SetPaused(ctx context.Context, id string, paused bool) error {
	action := "/unpause"
	if paused {
		action = "/pause"
	}
	return c.do(ctx, post("/containers/"+id+action, nil, nil), nil)
}

// Update changes the limits of a container that runs, and returns the engine's warnings.
func (c *Client) Update(ctx context.Context, id string, limits Limits) ([]string, error) {
	updated, err := call[Created](ctx, c, post("/containers/"+id+"/update", nil, &limits))
	return updated.Warnings, err
}

// Remove kills and removes a container, if there is one. Its volumes stay.
func (c *Client) Remove(ctx context.Context, id string) error {
	return c.delete(ctx, "/containers/"+id, url.Values{"force": {"1"}})
}

// Containers lists those that have a label, whether they run or not.
func (c *Client) Containers(ctx context.Context, label, value string) ([]ContainerSummary, error) {
	return call[[]ContainerSummary](ctx, c, request{path: "/containers/json", query: withLabel(label, value)})
}

// RunningOn lists the containers that run with a volume.
func (c *Client) RunningOn(ctx context.Context, volume string) ([]ContainerSummary, error) {
	query := filters{"volume": {volume}}.query()
	return call[[]ContainerSummary](ctx, c, request{path: "/containers/json", query: query})
}

func archiveRequest(method, id, path string) request {
	return request{method: method, path: "/containers/" + id + "/archive", query: url.Values{"path": {path}}}
}

// Extract extracts a tar archive at the root of a container.
func (c *Client) Extract(ctx context.Context, id string, archive []byte) error {
	r := archiveRequest(http.MethodPut, id, "/")
	r.query.Set("noOverwriteDirNonDir", "true")
	r.query.Set("copyUIDGID", "false")
	r.header = http.Header{"Content-Type": {"application/x-tar"}}
	r.body = archive
	return c.do(ctx, r, nil)
}

// LinkTarget returns the absolute path to which a symbolic link in a container leads in the end.
// For anything else, Docker returns nothing and Podman the path itself.
func (c *Client) LinkTarget(ctx context.Context, id, path string) (string, error) {
	var stat struct{ LinkTarget string }
	err := c.do(ctx, archiveRequest(http.MethodHead, id, path), func(response *http.Response) error {
		// Docker and Podman use different alphabets.
		encoded := strings.NewReplacer("-", "+", "_", "/").Replace(response.Header.Get("X-Docker-Container-Path-Stat"))
		decoder := json.NewDecoder(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
		if err := decoder.Decode(&stat); err != nil {
			return &Error{http.StatusBadGateway, "the engine's description of a file is malformed"}
		}
		return nil
	})
	return stat.LinkTarget, err
}

// readArchive passes read a path of a container as a tar archive, at its first entry.
func (c *Client) readArchive(ctx context.Context, id, path string, read func(*tar.Header, *tar.Reader) error) error {
	return c.do(ctx, archiveRequest(http.MethodGet, id, path), func(response *http.Response) error {
		archive := tar.NewReader(response.Body)
		first, err := archive.Next()
		if err != nil {
			return err
		}
		return read(first, archive)
	})
}

// IsEmpty reports whether a directory of a container is known to hold nothing.
func (c *Client) IsEmpty(ctx context.Context, id, dir string) (empty bool) {
	_ = c.readArchive(ctx, id, dir, func(first *tar.Header, archive *tar.Reader) error {
		_, err := archive.Next()
		empty = first.Typeflag == tar.TypeDir && errors.Is(err, io.EOF)
		return nil
	})
	return empty
}

// ReadFile returns the first MiB of a file in a container.
func (c *Client) ReadFile(ctx context.Context, id, path string) (content []byte, _ error) {
	err := c.readArchive(ctx, id, path, func(_ *tar.Header, archive *tar.Reader) (err error) {
		content, err = io.ReadAll(io.LimitReader(archive, 1<<20))
		return err
	})
	return content, err
}
