package docker

import (
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
)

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
