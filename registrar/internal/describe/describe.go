// Package describe words the objects that the registry's events and refusals speak of. These texts are stored, so
// they cannot come from scheduler/explain, which says why things wait.
package describe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// Slot names a task's slot, with its item if it has one.
func Slot(task *messages.Task) string {
	if task.Item == "" {
		return fmt.Sprintf("slot %d", task.Slot)
	}
	return fmt.Sprintf("slot %d (%.80s)", task.Slot, task.Item)
}

// End says how a task ended.
func End(task *messages.Task) string { return cmp.Or(task.Reason, "exit code 0") }

// Author names whoever made a change.
func Author(by string) string { return cmp.Or(by, "the API") }

// Mode names a spec's mode, as in "global job".
func Mode(spec *messages.ServiceSpec) string {
	if spec.IsGlobal() {
		return "global " + spec.KindName()
	}
	return "replicated " + spec.KindName()
}

// Offer says what a node or a pool offers.
func Offer(provider *plumbing.Provider) string {
	node := provider.GetNode()
	switch {
	case node == nil:
		return units.Count(provider.GetPool().Size(), "value")
	case node.State == messages.NodeState_NODE_STATE_JOINING:
		return "it has yet to connect"
	}
	text := units.CPU(node.Resources.GetCpuMillis()) + " CPU, " + units.Bytes(node.Resources.GetMemoryBytes())
	devices := node.Resources.GetDeviceMillis()
	for _, kind := range slices.Sorted(maps.Keys(devices)) {
		text += ", " + units.CPU(devices[kind]) + " " + kind
	}
	return text
}

// HiddenData says that a spec would hide the data that a volume has for a path, and what to do.
func HiddenData(spec *messages.ServiceSpec, target string, volume *messages.Volume) string {
	return fmt.Sprintf("%s would no longer see the data at %s, which is in volume %s (%s on %s): "+
		"go on mounting that, or stop %[1]s, copy what you need, and run `%[6]s`",
		spec.Name, target, volume.Name, volume.EngineName, volume.NodeName, volume.ForgetCommand())
}

// FirstFew cuts a long list of names short. It may change the list.
func FirstFew(names []string) []string {
	const shown = 10
	if len(names) > shown {
		return append(names[:shown], "others")
	}
	return names
}
