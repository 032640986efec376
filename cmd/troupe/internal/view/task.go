package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// itemColumns is as much of an item as a table on a terminal shows.
const itemColumns = 48

// Task is one attempt to fill a slot.
type Task struct {
	ID        string              `json:"id"`
	Namespace string              `json:"namespace"`
	Service   string              `json:"service"`
	Slot      uint64              `json:"slot"`
	Item      string              `json:"item"`
	Attempt   uint32              `json:"attempt"`
	Restarts  uint32              `json:"restarts"`
	Iteration uint32              `json:"iteration"`
	Revision  uint32              `json:"revision"`
	Node      string              `json:"node"`
	State     string              `json:"state"`
	Health    string              `json:"health"`
	Desired   string              `json:"desired"`
	Reason    string              `json:"reason"`
	ExitCode  *int32              `json:"exit_code"`
	Claims    map[string]string   `json:"claims"`
	Devices   map[string][]uint32 `json:"devices"`
	Ports     map[string]uint32   `json:"ports"`
	CreatedAt *time.Time          `json:"created_at"`
	StartedAt *time.Time          `json:"started_at"`
	EndedAt   *time.Time          `json:"ended_at"`
	Usage

	// deviceList is the devices as a table shows them.
	deviceList string
}

// NewTask converts a task.
func NewTask(t *messages.TaskInfo) Task {
	claims := make(map[string]string, len(t.Grants))
	for _, grant := range t.Grants {
		claims[grant.Pool] = grant.Value
	}
	ports := make(map[string]uint32, len(t.Ports))
	for _, port := range t.Ports {
		ports[port.Name] = port.Number
	}
	devices := map[string][]uint32{}
	for _, device := range t.Devices {
		devices[device.Kind] = append(devices[device.Kind], device.Index)
	}
	return Task{
		ID: id(t.Id), Namespace: t.Namespace, Service: t.Service, Slot: t.Slot, Item: t.Item,
		Attempt: t.Attempt, Restarts: t.Restarts, Iteration: t.Iteration, Revision: t.Revision, Node: t.Node,
		State: enumWord(t.State, "TASK_STATE_"), Desired: enumWord(t.Desired, "DESIRED_STATE_"),
		Health: optionalEnumWord(t.Health, "HEALTH_"), Reason: t.Reason, ExitCode: t.ExitCode, Claims: claims,
		Devices: devices, Ports: ports, deviceList: strings.Join(Map(t.Devices, describeDevice), ","),
		CreatedAt: optionalTime(t.CreatedAt), StartedAt: optionalTime(t.StartedAt), EndedAt: optionalTime(t.EndedAt),
		Usage: NewUsage(t.Result),
	}
}

// Usage is what a task that has ended used. A figure that was not measured is nil.
type Usage struct {
	CPUSeconds *float64 `json:"cpu_seconds"`
	PeakMemory *int64   `json:"peak_memory"`
}

// NewUsage converts the figures of a result, which may be nil.
func NewUsage(result *messages.TaskResult) (usage Usage) {
	if nanos := result.GetCpuNanos(); nanos > 0 {
		usage.CPUSeconds = new(time.Duration(nanos).Seconds())
	}
	if bytes := result.GetPeakMemoryBytes(); bytes > 0 {
		usage.PeakMemory = &bytes
	}
	return usage
}

// describeDevice writes a whole device as "gpu:1", and a share of it as "gpu:1(0.25)".
func describeDevice(d *messages.DeviceGrant) string {
	if d.Millis < messages.WholeDevice {
		return fmt.Sprintf("%s:%d(%g)", d.Kind, d.Index, float64(d.Millis)/messages.WholeDevice)
	}
	return fmt.Sprintf("%s:%d", d.Kind, d.Index)
}

// TaskColumns is the table of these tasks. It shortens long items if asked to, and never a reason.
func TaskColumns(tasks []Task, shorten bool) []Column[Task] {
	columns := []Column[Task]{
		{"NAMESPACE", func(t Task) console.Span { return plain(t.Namespace) }},
		{"ID", func(t Task) console.Span { return plain(t.ID) }},
		{"SERVICE", func(t Task) console.Span { return plain(t.Service) }},
		{"SLOT", func(t Task) console.Span { return number(t.Slot) }},
		{"ATTEMPT", func(t Task) console.Span { return number(t.Attempt) }},
		{"RESTARTS", func(t Task) console.Span { return number(t.Restarts) }},
		{"NODE", func(t Task) console.Span { return plain(t.Node) }},
		{"STATE", func(t Task) console.Span { return styledState(t.State) }},
		{"HEALTH", func(t Task) console.Span { return styledState(t.Health) }},
		{"EXIT", func(t Task) console.Span {
			if t.ExitCode == nil {
				return plain("")
			}
			return console.Plain.Textf("%d", *t.ExitCode)
		}},
		{"TIME", func(t Task) console.Span { return plain(elapsed(t.StartedAt, t.EndedAt)) }},
		{"DEVICES", func(t Task) console.Span { return plain(t.deviceList) }},
		{"PORTS", func(t Task) console.Span { return plain(pairs(t.Ports)) }},
		{"ITEM", func(t Task) console.Span {
			if shorten {
				return plain(console.Clip(t.Item, itemColumns))
			}
			return plain(t.Item)
		}},
		{"REASON", func(t Task) console.Span { return plain(t.Reason) }},
	}
	columns = onlyIfAny(columns, "HEALTH", tasks, func(t Task) bool { return t.Health != "" })
	columns = onlyIfAny(columns, "DEVICES", tasks, func(t Task) bool { return len(t.Devices) > 0 })
	return onlyIfAny(columns, "PORTS", tasks, func(t Task) bool { return len(t.Ports) > 0 })
}

// EndSummary says in one line which slot the task was of, and why it ended.
func (t Task) EndSummary() string {
	text := fmt.Sprintf("slot %d", t.Slot)
	if t.Item != "" {
		text += " (" + console.Clip(t.Item, 4*itemColumns) + ")"
	}
	if t.Attempt > 1 {
		text += fmt.Sprintf(", attempt %d", t.Attempt)
	}
	return text + ": " + cmp.Or(t.Reason, t.State)
}
