package docker

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

const (
	ownerLabel     = "troupe.owner"
	namespaceLabel = "troupe.namespace"
	serviceLabel   = "troupe.service"
	taskLabel      = "troupe.task"
	attemptLabel   = "troupe.attempt"
	volumeLabel    = "troupe.volume"
	// scratchLabel holds the owner of a volume that is deleted when its task ends.
	scratchLabel = "troupe.scratch"
)

// describe spells a launch as the engine wants it.
func (t *task) describe(image *engine.Image, launch *driver.Launch, network bridge) (*engine.Container, error) {
	if err := checkEnv(launch.Env); err != nil {
		return nil, err
	}
	spec, template := launch.Spec, launch.Spec.Template
	c := &engine.Container{
		Image: template.Container.Image, Env: slices.Clone(launch.Env), User: template.User,
		Labels: map[string]string{
			ownerLabel: t.memory.owner, namespaceLabel: spec.Namespace, serviceLabel: spec.Name,
			taskLabel: fmt.Sprint(t.key.ID), attemptLabel: fmt.Sprint(launch.Attempt),
		},
		// These are for an engine that shuts down. The driver sends its own signals.
		StopSignal:  stopSignal(image, template),
		StopTimeout: int(math.Ceil(template.Stop.GetGrace().AsDuration().Seconds())),
		HostConfig: engine.Host{
			Limits: t.snapshot().Limits,
			// The engine's copy has only to last until the agent is back.
			LogConfig: engine.LogConfig{Type: "json-file", Config: map[string]string{"max-size": "8m", "max-file": "2"}},
		},
	}
	if path.IsAbs(template.Workdir) {
		c.WorkingDir = template.Workdir
	}
	setCommand(c, image, launch)
	setNetwork(c, launch, network)
	setGPUs(c)
	return c, nil
}

// checkEnv keeps a binary secret from the engine, which would quote it in a refusal, or get other bytes from JSON.
func checkEnv(env []string) error {
	for _, pair := range env {
		if name, value, _ := strings.Cut(pair, "="); strings.Contains(value, "\x00") || !utf8.ValidString(value) {
			return refusef("variable %s has a zero byte or is not UTF-8: give a binary secret to a container under files", name)
		}
	}
	return nil
}

// stopSignal returns the one that the template names, or else the image, as a name or a number.
func stopSignal(image *engine.Image, template *messages.TaskTemplate) string {
	if name := template.Stop.GetSignal(); name != "" {
		return "SIG" + name
	}
	return cmp.Or(image.Config.StopSignal, "SIGTERM")
}

func setCommand(c *engine.Container, image *engine.Image, launch *driver.Launch) {
	template := launch.Spec.Template
	entrypoint := template.Container.Entrypoint
	c.Cmd = launch.Argv
	switch {
	case entrypoint.GetShell() != "":
		c.Entrypoint = []string{"/bin/sh", "-c", entrypoint.Shell, "sh"}
	case len(entrypoint.GetArgv()) > 0:
		c.Entrypoint = entrypoint.Argv
		return
	case template.Shell != "":
		c.Entrypoint, c.Cmd = launch.Argv, nil
	case entrypoint != nil:
		c.Entrypoint = []string{""}
		if len(c.Cmd) == 0 {
			// The engine would drop the image's command with its entrypoint.
			c.Cmd = image.Config.Cmd
		}
		return
	default:
		return
	}
	// A shell that is the first process ignores signals, and passes none on. So the engine's init comes
	// first, and signals the whole group, as the process driver does.
	c.HostConfig.Init, c.Env = true, append(c.Env, "TINI_KILL_PROCESS_GROUP=1")
}

func setNetwork(c *engine.Container, launch *driver.Launch, network bridge) {
	spec, host, published := launch.Spec, &c.HostConfig, false
	c.ExposedPorts, host.PortBindings = map[string]struct{}{}, map[string][]engine.Binding{}
	for _, held := range launch.Ports {
		declared := spec.Template.DeclaredPort(held.Name)
		binding := engine.Binding{HostPort: fmt.Sprint(held.Number)}
		published = published || len(declared.GetPublications()) > 0
		if slices.ContainsFunc(declared.GetPublications(), func(p *messages.Publication) bool { return !p.Public }) {
			binding.HostIP = "127.0.0.1"
		}
		for _, protocol := range []string{"tcp", "udp"} {
			inside := fmt.Sprintf("%d/%s", cmp.Or(declared.GetTarget(), held.Number), protocol)
			c.ExposedPorts[inside], host.PortBindings[inside] = struct{}{}, append(host.PortBindings[inside], binding)
		}
	}

	var endpoint engine.Endpoint
	domain, served := spec.Namespace+".troupe", network.gateway.IsValid()
	if served {
		host.DNS, host.DNSSearch, host.DNSOptions = []string{network.gateway.String()}, []string{domain}, []string{"ndots:1"}
	}
	// The name of a service with a published port leads to the forwarder, which knows which tasks are healthy.
	if !published || !served {
		endpoint.Aliases = []string{spec.Name, spec.Name + "." + domain}
	}
	host.NetworkMode, c.NetworkingConfig.EndpointsConfig = network.name, map[string]engine.Endpoint{network.name: endpoint}
}

// setGPUs hands over the cards that the task was granted, which the container numbers from 0.
func setGPUs(c *engine.Container) {
	at := slices.IndexFunc(c.Env, func(pair string) bool { return strings.HasPrefix(pair, "TROUPE_DEVICES_GPU=") })
	if at < 0 {
		return
	}
	_, granted, _ := strings.Cut(c.Env[at], "=")
	cards, inside := strings.Split(granted, ","), []string{}
	for i := range cards {
		inside = append(inside, strconv.Itoa(i))
	}
	c.HostConfig.DeviceRequests = []engine.DeviceRequest{{DeviceIDs: cards, Capabilities: [][]string{{"gpu"}}}}
	c.Env = slices.DeleteFunc(c.Env, func(pair string) bool { return strings.HasPrefix(pair, "CUDA_VISIBLE_DEVICES=") })
	c.Env = append(c.Env, "CUDA_VISIBLE_DEVICES="+strings.Join(inside, ","))
}

func limitsOf(template *messages.TaskTemplate) (limits engine.Limits) {
	own := template.Limits()
	limits.Memory, limits.MemorySwap, limits.PidsLimit = own.MemoryBytes, own.MemoryBytes, own.Processes
	if millis := own.CPUMillis; millis > 0 {
		const period, leastQuota = 100_000, 1000
		limits.CPUPeriod, limits.CPUQuota = period, max(millis*period/1000, leastQuota)
	}
	return limits
}

// allMemory stands for no limit, which the engine has no way to be told.
const allMemory = 1 << 60

// lifting spells out the limits that are dropped, since the engine keeps any that an update leaves out.
func lifting(old, next engine.Limits) engine.Limits {
	if old.Memory != 0 && next.Memory == 0 {
		next.Memory, next.MemorySwap = allMemory, allMemory
	}
	if old.CPUQuota != 0 && next.CPUQuota == 0 {
		next.CPUQuota = -1
	}
	if old.PidsLimit != 0 && next.PidsLimit == 0 {
		next.PidsLimit = -1
	}
	return next
}
