package agent

import (
	"strings"

	"github.com/troupe/troupe/messages"
)

const gpuVariable = "TROUPE_DEVICES_GPU"

// nameGPUs puts the machine's names for a task's cards in its variables, in place of the node's indexes.
// They differ where the agent was left only some cards, which are then listed in visible.
func nameGPUs(variables map[string]string, task *messages.Task, visible []string) {
	if variables[gpuVariable] == "" {
		return
	}
	if visible != nil {
		var cards []string
		for _, device := range task.Devices {
			switch {
			case device.Variable() != gpuVariable:
			case int(device.Index) < len(visible):
				cards = append(cards, visible[device.Index])
			default:
				// It was granted before the agent restarted with fewer cards. No card has this index.
				cards = append(cards, "-1")
			}
		}
		variables[gpuVariable] = strings.Join(cards, ",")
	}
	variables["CUDA_VISIBLE_DEVICES"] = variables[gpuVariable]
	// CUDA would count from the fastest card. nvidia-smi and container engines count in this order.
	variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
}
