package docker

import (
	"cmp"
	"fmt"
	"math"
	"os"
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

// newContainer converts a launch to what the engine creates a container from.
func (t *task) newContainer(image *engine.Image, launch *driver.Launch, network bridge) (*engine.Container, error) {
	if err := checkEnv(launch.Env); err != nil {
		return nil, err
	}
	spec, template := launch.Spec, launch.Spec.Template
	c := &engine.Container{
		Image: template.Container.Image, Env: slices.Clone(launch.Env), User: template.User,
		Labels: map[string]string{
			ownerLabel: t.store.owner, namespaceLabel: spec.Namespace, serviceLabel: spec.Name,
			taskLabel: fmt.Sprint(t.key.ID), attemptLabel: fmt.Sprint(launch.Attempt),
		},
		// These are for an engine that shuts down. The driver sends its own signals.
		StopSignal:  stopSignal(image, template),
		StopTimeout: int(math.Ceil(template.Stop.GetGrace().AsDuration().Seconds())),
		HostConfig:  engine.HostConfig{Limits: t.initialLimits()},
	}
	setEngineLog(c, launch.Spec.IsJob(), t.engine.Podman())
	if path.IsAbs(template.Workdir) {
		c.WorkingDir = template.Workdir
	}
	setCommand(c, image, launch, t.engine.Podman())
	setNetwork(c, launch, network, t.config.resolvConf)
	return c, setGPUs(c, t.engine)
}

// checkEnv keeps a binary secret from the engine, which would quote it in a refusal, or get other bytes from JSON.
func checkEnv(env []string) error {
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		if strings.Contains(value, "\x00") || !utf8.ValidString(value) {
			return permanentErrorf("variable %s has a zero byte or is not UTF-8: "+
				"give a binary secret to a container under files", name)
		}
	}
	return nil
}

func setNetwork(c *engine.Container, launch *driver.Launch, network bridge, resolvConf string) {
	spec := launch.Spec
	host := &c.HostConfig
	published := false
	c.ExposedPorts = map[string]struct{}{}
	host.PortBindings = map[string][]engine.Binding{}
	for _, held := range launch.Ports {
		declared := spec.Template.DeclaredPort(held.Name)
		binding := engine.Binding{HostPort: fmt.Sprint(held.Number)}
		published = published || len(declared.GetPublications()) > 0
		if slices.ContainsFunc(declared.GetPublications(), func(p *messages.Publication) bool { return !p.Public }) {
			binding.HostIP = "127.0.0.1"
		}
		for _, protocol := range []string{"tcp", "udp"} {
			inside := fmt.Sprintf("%d/%s", cmp.Or(declared.GetTarget(), held.Number), protocol)
			c.ExposedPorts[inside] = struct{}{}
			host.PortBindings[inside] = append(host.PortBindings[inside], binding)
		}
	}

	var endpoint engine.Endpoint
	domain := spec.Namespace + ".troupe"
	served := network.gateway.IsValid()
	if served {
		// These replace the host's, which the engine would otherwise copy.
		domains, options := resolverSettings(resolvConf)
		host.DNS = []string{network.gateway.String()}
		host.DNSSearch = append([]string{domain}, domains...)
		host.DNSOptions = append([]string{"ndots:1"}, options...)
	}
	// The name of a service with a published port leads to the forwarder, which knows which tasks are healthy.
	if !published || !served {
		endpoint.Aliases = []string{spec.Name, spec.Name + "." + domain}
	}
	host.NetworkMode = network.name
	c.NetworkingConfig.EndpointsConfig = map[string]engine.Endpoint{network.name: endpoint}
}

// resolverSettings reads the search domains and options in a resolv.conf.
func resolverSettings(path string) (domains, options []string) {
	content, _ := os.ReadFile(path) // A machine may have none.
	for line := range strings.Lines(string(content)) {
		line, _, _ = strings.Cut(strings.ReplaceAll(line, ";", "#"), "#")
		words := strings.Fields(line)
		switch {
		case len(words) == 0:
		case words[0] == "search" || words[0] == "domain":
			// The last such line stands. The domain "." is none.
			domains = slices.DeleteFunc(words[1:], func(word string) bool { return word == "." })
		case words[0] == "options":
			// With ndots:0, a service's name would be tried outside the cluster first.
			options = slices.DeleteFunc(append(options, words[1:]...), func(o string) bool { return o == "ndots:0" })
		}
	}
	return domains, options
}

// cdiGPU is how the names of NVIDIA's cards begin in the Container Device Interface.
const cdiGPU = "nvidia.com/gpu="

// setGPUs hands over the cards that the task was granted, which the container numbers from 0.
// An engine that cannot provide them refuses to start the container.
func setGPUs(c *engine.Container, client *engine.Client) error {
	at := slices.IndexFunc(c.Env, func(pair string) bool { return strings.HasPrefix(pair, "TROUPE_DEVICES_GPU=") })
	if at < 0 {
		return nil
	}
	_, granted, _ := strings.Cut(c.Env[at], "=")
	request := engine.DeviceRequest{DeviceIDs: strings.Split(granted, ","), Capabilities: [][]string{{"gpu"}}}
	var inside []string
	for i := range request.DeviceIDs {
		inside = append(inside, strconv.Itoa(i))
	}
	if client.Podman() {
		// It would take any other request, and run the container without the cards.
		if !client.PodmanSince(5, 4) {
			return permanentErrorf("Podman before 5.4 cannot give a GPU through its API: " +
				"upgrade it, or use Docker on this node")
		}
		request.Driver = "cdi"
		for i, card := range request.DeviceIDs {
			request.DeviceIDs[i] = cdiGPU + card
		}
	}
	c.HostConfig.DeviceRequests = []engine.DeviceRequest{request}
	c.Env = slices.DeleteFunc(c.Env, func(pair string) bool { return strings.HasPrefix(pair, "CUDA_VISIBLE_DEVICES=") })
	c.Env = append(c.Env, "CUDA_VISIBLE_DEVICES="+strings.Join(inside, ","))
	return nil
}
