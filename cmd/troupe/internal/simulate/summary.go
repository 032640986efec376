package simulate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// Print writes how many tasks fitted, and what was used and what was left stranded.
func (r *Result) Print(out *console.Stream) {
	unplaced := 0
	for _, placement := range r.Placements {
		if placement.Node == "" {
			unplaced++
		}
	}
	use := r.measure()
	out.Linef("Placed %d of %s on %d of %s.", len(r.tasks)-unplaced, units.Count(len(r.tasks), "task"), use.nodes, units.Count(r.snapshot.NodeCount(), "node"))
	if first := slices.IndexFunc(r.Placements, func(p Placement) bool { return p.Node == "" }); first >= 0 {
		out.Linef("%d did not fit; the first was %q, at %s.", unplaced, r.tasks[first].Name, r.tasks[first].At)
	}
	rows := [][]console.Span{use.cpu.row("cpu", units.CPU), use.memory.row("memory", units.Bytes)}
	for _, kind := range slices.Sorted(maps.Keys(use.devices)) {
		rows = append(rows, use.devices[kind].row(kind, formatDevices))
	}
	out.Linef("")
	out.Table([]string{"RESOURCE", "TOTAL", "USED", "USABLE", "STRANDED"}, rows)
	out.Linef("")
	out.Linef("Stranded is what is free, but on a node or device where none of the tasks that ask for it would fit.")
}

func formatDevices(millis int64) string { return fmt.Sprint(float64(millis) / messages.WholeDevice) }

func (u usage) row(name string, format func(int64) string) []console.Span {
	part := func(amount int64) console.Span {
		return console.Plain.Text(fmt.Sprintf("%s (%.2f%%)", format(amount), 100*float64(amount)/float64(cmp.Or(u.total, 1))))
	}
	return []console.Span{console.Plain.Text(name), console.Plain.Text(format(u.total)), part(u.used), part(u.total - u.used - u.stranded), part(u.stranded)}
}
