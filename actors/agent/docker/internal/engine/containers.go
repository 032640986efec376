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
	Entrypoint       []string `json:",omitempty"`
	Cmd              []string `json:",omitempty"`
	Env              []string
	User             string `json:",omitempty"`
	WorkingDir       string `json:",omitempty"`
	Labels           map[string]string
	StopSignal       string              `json:",omitempty"`
	StopTimeout      int                 `json:",omitempty"`
	ExposedPorts     map[string]struct{} `json:",omitempty"`
	HostConfig       Host
	NetworkingConfig struct{ EndpointsConfig map[string]Endpoint }
}

// Host is what a container has of its machine.
type Host struct {
	NetworkMode  string
	PortBindings map[string][]Binding `json:",omitempty"`
	DNS          []string             `json:"Dns,omitempty"`
	DNSSearch    []string             `json:"DnsSearch,omitempty"`
	DNSOptions   []string             `json:"DnsOptions,omitempty"`
	Mounts       []Mount              `json:",omitempty"`
	Init         bool                 `json:",omitempty"`
	LogConfig    LogConfig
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

// LogConfig says how the engine keeps a container's output.
type LogConfig struct {
	Type   string
	Config map[string]string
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
		Status                string
		Running, OOMKilled    bool
		ExitCode              int32
		Pid                   int
		StartedAt, FinishedAt time.Time
	}
	Config struct{ User, WorkingDir, StopSignal string }
	Mounts []Mounted
}

// Mounted is a mount that a container has. Name is set for a volume.
type Mounted struct{ Type, Name, Destination string }

// Started reports whether the container has ever run.
func (i *Inspection) Started() bool { return i.State.StartedAt.Unix() > 0 }

// Listed is a container in a list.
type Listed struct {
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
	return call[Created](ctx, c, http.MethodPost, "/containers/create", url.Values{"name": {name}}, container)
}

// Start runs a container, even one that has run before.
func (c *Client) Start(ctx context.Context, id string) error {
	return c.order(ctx, http.MethodPost, "/containers/"+id+"/start", nil)
}

// Inspect describes a container.
func (c *Client) Inspect(ctx context.Context, id string) (Inspection, error) {
	found, err := get[Inspection](ctx, c, "/containers/"+id+"/json", nil)
	// Podman has this state between a stop's signal and the exit.
	found.State.Running = found.State.Running || found.State.Status == "stopping"
	return found, err
}

// Wait returns once a container is not running.
func (c *Client) Wait(ctx context.Context, id string) error {
	answer, err := c.open(ctx, http.MethodPost, "/containers/"+id+"/wait", nil, nil, nil)
	if err != nil {
		return err
	}
	defer answer.Close()
	_, err = io.Copy(io.Discard, answer)
	return err
}

// Signal sends a signal, by name or number, to a container's first process.
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	return c.order(ctx, http.MethodPost, "/containers/"+id+"/kill", url.Values{"signal": {signal}})
}

// Update changes the limits of a container that runs, and returns the engine's warnings.
func (c *Client) Update(ctx context.Context, id string, limits Limits) ([]string, error) {
	updated, err := call[Created](ctx, c, http.MethodPost, "/containers/"+id+"/update", nil, &limits)
	return updated.Warnings, err
}

// Remove kills and removes a container, if there is one. Its volumes stay.
func (c *Client) Remove(ctx context.Context, id string) error {
	if err := c.order(ctx, http.MethodDelete, "/containers/"+id, url.Values{"force": {"1"}}); !Missing(err) {
		return err
	}
	return nil
}

// Containers lists those that have a label, whether they run or not.
func (c *Client) Containers(ctx context.Context, label, value string) ([]Listed, error) {
	return get[[]Listed](ctx, c, "/containers/json", withLabel(label, value))
}

// RunningOn lists the containers that run with a volume.
func (c *Client) RunningOn(ctx context.Context, volume string) ([]Listed, error) {
	return get[[]Listed](ctx, c, "/containers/json", filtered("volume", volume))
}

// Unpack extracts a tar archive at the root of a container.
func (c *Client) Unpack(ctx context.Context, id string, archive []byte) error {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	query := url.Values{"path": {"/"}, "noOverwriteDirNonDir": {"true"}, "copyUIDGID": {"false"}}
	answer, err := c.open(ctx, http.MethodPut, "/containers/"+id+"/archive", query, archive, http.Header{"Content-Type": {"application/x-tar"}})
	if err != nil {
		return err
	}
	return answer.Close()
}

// LinkTarget returns the absolute path to which a symbolic link in a container leads in the end.
// For anything else, Docker returns nothing and Podman the path itself.
func (c *Client) LinkTarget(ctx context.Context, id, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	request, err := c.request(ctx, http.MethodHead, "/containers/"+id+"/archive", url.Values{"path": {path}}, nil)
	if err != nil {
		return "", err
	}
	response, err := c.send(request)
	if err != nil {
		return "", err
	}
	response.Body.Close()
	// Docker and Podman use different alphabets.
	encoded := strings.NewReplacer("-", "+", "_", "/").Replace(response.Header.Get("X-Docker-Container-Path-Stat"))
	var stat struct{ LinkTarget string }
	if json.NewDecoder(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded))).Decode(&stat) != nil {
		return "", &Error{http.StatusBadGateway, "the engine's description of a file is malformed"}
	}
	return stat.LinkTarget, nil
}

// IsEmpty reports whether a directory of a container is known to hold nothing.
func (c *Client) IsEmpty(ctx context.Context, id, dir string) bool {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	answer, err := c.open(ctx, http.MethodGet, "/containers/"+id+"/archive", url.Values{"path": {dir}}, nil, nil)
	if err != nil {
		return false
	}
	defer answer.Close()
	archive := tar.NewReader(answer)
	first, err := archive.Next()
	if err != nil || first.Typeflag != tar.TypeDir {
		return false
	}
	_, err = archive.Next()
	return errors.Is(err, io.EOF)
}

// ReadFile returns the first MiB of a file in a container.
func (c *Client) ReadFile(ctx context.Context, id, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	answer, err := c.open(ctx, http.MethodGet, "/containers/"+id+"/archive", url.Values{"path": {path}}, nil, nil)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	archive := tar.NewReader(answer)
	if _, err := archive.Next(); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(archive, 1<<20))
}
