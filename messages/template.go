package messages

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/troupe/troupe/internal/syntax"
)

// The names of Troupe's own drivers.
const (
	ProcessDriver = "process"
	DockerDriver  = "docker"
)

// Driver names the driver that runs the template's tasks.
func (t *TaskTemplate) Driver() string {
	switch {
	case t.GetContainer() != nil:
		return DockerDriver
	case t.GetActor() != nil:
		return ActorDriver
	case t.GetCustom() != nil:
		return t.Custom.Name
	}
	return ProcessDriver
}

// DeclaredPort returns the template's port of a name, or nil.
func (t *TaskTemplate) DeclaredPort(name string) *Port {
	for _, port := range t.GetPorts() {
		if port.Name == name {
			return port
		}
	}
	return nil
}

// Permissions returns the file's mode, or the default for its kind.
func (f *File) Permissions() uint32 {
	switch {
	case f.Mode != nil:
		return *f.Mode
	case f.GetSecret() != "":
		return 0o600
	}
	return 0o644
}

func (t *TaskTemplate) fillProcessDefaults() {
	for _, file := range t.Files {
		mode := file.Permissions()
		file.Name, file.Mode = path.Clean(file.Name), &mode
	}
	slices.SortFunc(t.Files, func(a, b *File) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(t.Sidecars, func(a, b *Sidecar) int { return cmp.Compare(a.Name, b.Name) })
	if h := t.Hooks; len(h.GetPreStart())+len(h.GetPostStart())+len(h.GetStop())+len(h.GetPostStop()) == 0 {
		t.Hooks = nil
	}
}

// HookPoint is a point in a task's life, by its key in a job file, with the commands that run there.
type HookPoint struct {
	Key      string
	Commands []*Command
}

// Points returns every point, in order.
func (h *Hooks) Points() []HookPoint {
	return []HookPoint{
		{"pre_start", h.GetPreStart()}, {"post_start", h.GetPostStart()}, {"stop", h.GetStop()},
		{"post_stop", h.GetPostStop()},
	}
}

// Limits bound all the processes of a task together. Zero is no limit.
type Limits struct{ CPUMillis, MemoryBytes, Processes int64 }

// Limits returns those that a driver enforces. The CPU that a job gets by default is not among them.
func (t *TaskTemplate) Limits() Limits {
	resources := t.GetResources()
	limits := Limits{MemoryBytes: resources.GetMemoryBytes(), Processes: int64(resources.GetProcesses())}
	if !t.GetCpuAssumed() {
		limits.CPUMillis = resources.GetCpuMillis()
	}
	return limits
}

// SecretNames returns, in order, the secrets that a task needs.
func (t *TaskTemplate) SecretNames() []string {
	var names []string
	if len(t.GetSecretEnv()) > 0 {
		names = slices.Collect(maps.Values(t.SecretEnv))
	}
	for _, file := range t.GetFiles() {
		if name := file.GetSecret(); name != "" {
			names = append(names, name)
		}
	}
	if name := t.GetContainer().GetRegistryAuth(); name != "" {
		names = append(names, name)
	}
	return sortedSet(names)
}

// WholeDevice is one device, in the thousandths that are asked for and granted.
const WholeDevice = 1000

// Variable returns the name of the environment variable in which a task finds the grant.
func (g *Grant) Variable() string {
	if g.GetVoter() != "" {
		return syntax.Variable("TROUPE_GRANT_", g.Voter)
	}
	return syntax.Variable("TROUPE_CLAIM_", g.GetPool())
}

// Variable returns the name of the environment variable in which a task finds the port.
func (p *Port) Variable() string { return syntax.Variable("TROUPE_PORT_", p.GetName()) }

// Variable returns the name of the environment variable that lists a task's devices of this kind.
func (d *DeviceGrant) Variable() string { return syntax.Variable("TROUPE_DEVICES_", d.GetKind()) }
