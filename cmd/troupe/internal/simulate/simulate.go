// Package simulate feeds the files of `troupe simulate` to a dry run, and prints its result.
package simulate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/dryrun"
)

// Placement is where a task went.
type Placement struct {
	Name string `json:"name"`
	// Node is empty if the task did not fit.
	Node string `json:"node"`
	// Devices has the indexes of the node's devices, by kind.
	Devices map[string][]uint32 `json:"devices"`
}

// Result is the end of a simulation.
type Result struct {
	// Placements are in the order of the tasks.
	Placements []Placement

	tasks      []jobfile.SimulatedTask
	simulation *dryrun.Simulation
}

// Run places the tasks in order. It fails only on what a cluster would refuse to store.
func Run(nodes []*plumbing.Hello, tasks []jobfile.SimulatedTask) (*Result, error) {
	simulation, err := dryrun.Simulate(nodes)
	if err != nil {
		return nil, err
	}
	result := &Result{Placements: make([]Placement, len(tasks)), tasks: tasks, simulation: simulation}
	for i, task := range tasks {
		node, grants, err := simulation.Place(task.Name, task.Spec)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", task.At, err)
		}
		devices := map[string][]uint32{}
		for _, grant := range grants {
			devices[grant.Kind] = append(devices[grant.Kind], grant.Index)
			slices.Sort(devices[grant.Kind])
		}
		result.Placements[i] = Placement{task.Name, node, devices}
	}
	return result, nil
}

// Print writes how many tasks fitted, and what was used and what was left stranded.
func (r *Result) Print(out *console.Stream) {
	var specs []*messages.ServiceSpec
	var unplaced []jobfile.SimulatedTask
	for i, task := range r.tasks {
		specs = append(specs, task.Spec)
		if r.Placements[i].Node == "" {
			unplaced = append(unplaced, task)
		}
	}
	use := r.simulation.Usage(specs)
	out.Linef("Placed %d of %s on %d of %s.", len(r.tasks)-len(unplaced), units.Count(len(r.tasks), "task"),
		use.UsedNodes, units.Count(use.Nodes, "node"))
	if len(unplaced) > 0 {
		out.Linef("%d did not fit; the first was %q, at %s.", len(unplaced), unplaced[0].Name, unplaced[0].At)
	}
	rows := [][]console.Span{usageRow("cpu", use.CPU, units.CPU), usageRow("memory", use.Memory, units.Bytes)}
	for _, kind := range slices.Sorted(maps.Keys(use.Devices)) {
		rows = append(rows, usageRow(kind, use.Devices[kind], formatDevices))
	}
	out.Linef("")
	out.Table([]string{"RESOURCE", "TOTAL", "USED", "USABLE", "STRANDED"}, rows)
	out.Linef("")
	out.Linef("Stranded is what is free, but on a node or device where none of the tasks that ask for it would fit.")
}

func formatDevices(millis int64) string { return fmt.Sprint(float64(millis) / messages.WholeDevice) }

func usageRow(name string, use dryrun.Usage, format func(int64) string) []console.Span {
	row := []console.Span{console.Plain.Text(name), console.Plain.Text(format(use.Total))}
	for _, amount := range []int64{use.Used, use.Total - use.Used - use.Stranded, use.Stranded} {
		percent := 100 * float64(amount) / float64(cmp.Or(use.Total, 1))
		row = append(row, console.Plain.Textf("%s (%.2f%%)", format(amount), percent))
	}
	return row
}
