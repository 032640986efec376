package view

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// Node is a machine with an agent.
type Node struct {
	ID        string            `json:"id"`
	Name      string            `json:"name"`
	State     string            `json:"state"`
	Labels    map[string]string `json:"labels"`
	Resources Resources         `json:"resources"`
	Used      Resources         `json:"used"`
	Tasks     uint64            `json:"tasks"`
	Address   string            `json:"address"`
	// DrainDeadline is set from a drain until the node is resumed.
	DrainDeadline *time.Time `json:"drain_deadline"`
	// Drivers are those that work, and DriverProblems says why each of the others does not.
	Drivers        []string          `json:"drivers"`
	DriverProblems map[string]string `json:"driver_problems"`
	// DriverCaveats says what a driver that works cannot do.
	DriverCaveats map[string]string `json:"driver_caveats"`
}

// Resources is a number of CPUs, of bytes, and of each kind of device.
type Resources struct {
	CPU     float64            `json:"cpu"`
	Memory  int64              `json:"memory"`
	Devices map[string]float64 `json:"devices"`
}

// NewNode converts a node.
func NewNode(n *messages.NodeInfo) Node {
	labels := map[string]string{}
	maps.Copy(labels, n.Labels)
	resources, used := newResources(n.Resources), newResources(n.Used)
	for kind := range resources.Devices {
		if _, some := used.Devices[kind]; !some {
			used.Devices[kind] = 0
		}
	}
	drivers, problems, caveats := []string{}, map[string]string{}, map[string]string{}
	for _, driver := range n.Drivers {
		if driver.Caveat != "" {
			caveats[driver.Name] = driver.Caveat
		}
		if driver.Problem == "" {
			drivers = append(drivers, driver.Name)
		} else {
			problems[driver.Name] = driver.Problem
		}
	}
	if len(n.Drivers) == 0 {
		drivers = append(drivers, messages.ProcessDriver)
	}
	return Node{
		ID: id(n.Id), Name: n.Name, State: enumWord(n.State, "NODE_STATE_"), Labels: labels,
		Resources: resources, Used: used, Tasks: n.Tasks,
		Address: n.Address, DrainDeadline: optionalTime(n.DrainDeadline),
		Drivers: drivers, DriverProblems: problems, DriverCaveats: caveats,
	}
}

func newResources(r *messages.Resources) Resources {
	devices := map[string]float64{}
	for kind, millis := range r.GetDeviceMillis() {
		devices[kind] = float64(millis) / messages.WholeDevice
	}
	return Resources{CPU: float64(r.GetCpuMillis()) / 1000, Memory: r.GetMemoryBytes(), Devices: devices}
}

// NodeColumns is the table of these nodes.
func NodeColumns(nodes []Node) []Column[Node] {
	columns := onlyIfAny([]Column[Node]{
		{"NAME", func(n Node) console.Span { return plain(n.Name) }},
		{"STATE", func(n Node) console.Span { return styledState(n.State) }},
		{"ADDRESS", func(n Node) console.Span { return plain(n.Address) }},
		{"TASKS", func(n Node) console.Span { return number(n.Tasks) }},
		{"CPU", func(n Node) console.Span { return console.Plain.Textf("%g of %g", n.Used.CPU, n.Resources.CPU) }},
		{"MEMORY", func(n Node) console.Span {
			return plain(units.Bytes(n.Used.Memory) + " of " + units.Bytes(n.Resources.Memory))
		}},
		{"DEVICES", func(n Node) console.Span {
			return plain(strings.Join(Map(slices.Sorted(maps.Keys(n.Used.Devices)), func(kind string) string {
				return fmt.Sprintf("%g of %g %s", n.Used.Devices[kind], n.Resources.Devices[kind], kind)
			}), ", "))
		}},
		{"DRIVERS", func(n Node) console.Span { return plain(strings.Join(n.Drivers, ",")) }},
		{"LABELS", func(n Node) console.Span { return plain(pairs(n.Labels)) }},
		{"NOTE", func(n Node) console.Span { return plain(n.note()) }},
	}, "DEVICES", nodes, func(n Node) bool { return len(n.Used.Devices) > 0 })
	columns = onlyIfAny(columns, "NOTE", nodes, func(n Node) bool { return n.note() != "" })
	usual := []string{messages.ProcessDriver}
	return onlyIfAny(columns, "DRIVERS", nodes, func(n Node) bool { return !slices.Equal(n.Drivers, usual) })
}

// note says what the node's drivers cannot do. Having no container engine is normal, and so is left out.
func (n Node) note() string {
	var notes []string
	for _, driver := range slices.Sorted(maps.Keys(n.DriverProblems)) {
		problem := n.DriverProblems[driver]
		if problem != plumbing.NotProbedYet && !strings.HasPrefix(problem, plumbing.NoEngine) {
			notes = append(notes, driver+" cannot be used: "+problem)
		}
	}
	for _, driver := range n.Drivers {
		caveat := n.DriverCaveats[driver]
		switch {
		case caveat == "":
		case driver == messages.ProcessDriver:
			notes = append(notes, caveat)
		default:
			notes = append(notes, driver+": "+caveat)
		}
	}
	return strings.Join(notes, "; ")
}
