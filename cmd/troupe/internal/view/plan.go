package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile"
	"github.com/troupe/troupe/messages"
)

// Plan is what an apply would do.
type Plan struct {
	Changes      []forecast    `json:"changes"`
	Consequences []consequence `json:"consequences"`
	Truncated    bool          `json:"truncated"`
}

// forecast is what an apply would do to one pool, service or job.
type forecast struct {
	Kind         string        `json:"kind"`
	Namespace    string        `json:"namespace"`
	Name         string        `json:"name"`
	Action       string        `json:"action"`
	Fields       []fieldChange `json:"fields"`
	ItemsAdded   uint64        `json:"items_added"`
	ItemsRemoved uint64        `json:"items_removed"`
	BeginsAgain  bool          `json:"begins_again"`
	Reruns       uint64        `json:"reruns"`
	StaleAfter   string        `json:"stale_after"`
	Stopped      uint64        `json:"stopped"`
	Landings     TasksByNode   `json:"landings"`
	Waits        []Wait        `json:"waits"`
}

// fieldChange has its values as a job file spells them, or nil where the key is not set.
type fieldChange struct {
	Key string  `json:"key"`
	Old *string `json:"old"`
	New *string `json:"new"`
}

// consequence is an event that has not happened, so it has neither an ID nor a time.
type consequence struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Message   string `json:"message"`
}

// NewPlan converts a preview.
func NewPlan(p *messages.PreviewResponse) Plan {
	return Plan{
		Changes: Map(p.Forecasts, newForecast), Truncated: p.Truncated,
		Consequences: Map(p.Consequences, func(e *messages.Event) consequence {
			return consequence{Kind: e.Kind, Namespace: e.Namespace, Name: e.Name, Message: e.Message}
		}),
	}
}

func newForecast(f *messages.Forecast) forecast {
	differences := jobfile.DiffPools(f.OldPool, f.NewPool)
	if f.NewSpec != nil {
		differences = jobfile.DiffSpecs(f.OldSpec, f.NewSpec)
	}
	landings := TasksByNode{}
	for _, landing := range f.Landings {
		landings[landing.Node] += landing.Tasks
	}
	return forecast{
		Kind: f.Change.GetKind(), Namespace: f.Change.GetNamespace(), Name: f.Change.GetName(),
		Action: f.Change.GetAction(),
		Fields: Map(differences, func(d jobfile.Difference) fieldChange {
			return fieldChange{Key: d.Key, Old: unlessEmpty(d.Old), New: unlessEmpty(d.New)}
		}),
		ItemsAdded: f.ItemsAdded, ItemsRemoved: f.ItemsRemoved, BeginsAgain: f.BeginsAgain, Stopped: f.Stopped,
		Reruns: f.Reruns, StaleAfter: f.StaleAfter, Landings: landings, Waits: Map(f.Waits, NewWait),
	}
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// Describe prints the plan.
func (p Plan) Describe(out *console.Stream) {
	for _, change := range p.Changes {
		change.describe(out)
	}
	if len(p.Consequences) > 0 {
		heading(out, "As a result")
	}
	for _, c := range p.Consequences[:min(len(p.Consequences), maxRows)] {
		out.Linef("  %s: %s", Name(c.Namespace, c.Name), c.Message)
	}
	if hidden := len(p.Consequences) - maxRows; hidden > 0 {
		out.Linef("  and %d more, which -o json lists", hidden)
	}
	if p.Truncated {
		out.Line(console.Yellow.Text(
			"there are too many tasks to try them all, so the counts of those placed are too low"))
	}
}

func (f forecast) describe(out *console.Stream) {
	subject := console.Bold.Textf("%s %s", f.Kind, Name(f.Namespace, f.Name))
	if f.Action == "unchanged" {
		out.Line(subject, plain(" is unchanged"))
	} else {
		out.Line(subject, plain(" would be "+f.Action))
	}
	for _, field := range f.Fields {
		key, value := console.Plain.Textf("  %s: ", field.Key), setting(field.New, console.Green)
		if f.Action == "created" {
			out.Line(key, value)
		} else {
			out.Line(key, setting(field.Old, console.Red), plain(" → "), value)
		}
	}
	if f.ItemsAdded+f.ItemsRemoved > 0 {
		out.Linef("  %s would be added, and %d removed", units.Count(f.ItemsAdded, "item"), f.ItemsRemoved)
	}
	switch {
	case f.BeginsAgain && f.Kind == "job":
		out.Line(console.Yellow.Text("  it would run again from the start"))
	case f.BeginsAgain:
		out.Line(console.Yellow.Text("  every task would be replaced"))
	case f.Reruns > 0:
		out.Line(console.Yellow.Textf("  %s would run again", units.Count(f.Reruns, "slot")))
	}
	if f.StaleAfter != "" {
		out.Line(console.Yellow.Textf("  troupe run would also run it again, after %s", f.StaleAfter))
	}
	if f.Stopped > 0 {
		out.Linef("  %s would be stopped", units.Count(f.Stopped, "task"))
	}
	if len(f.Landings) > 0 {
		out.Linef("  %s would be placed: %s", units.Count(f.Landings.total(), "task"), f.Landings)
	}
	for _, wait := range f.Waits {
		slots := units.Count(wait.Count, "slot")
		out.Line(console.Yellow.Textf("  %s would wait (%s): %s", slots, wait.Stage, wait.Reason))
	}
}

func setting(value *string, style console.Style) console.Span {
	if value == nil {
		return console.Faint.Text("(none)")
	}
	return style.Text(*value)
}

// TasksByNode counts tasks by the name of their node.
type TasksByNode map[string]uint64

func (t TasksByNode) total() (sum uint64) {
	for _, tasks := range t {
		sum += tasks
	}
	return sum
}

// String puts together the nodes that have as many, as in "2 on n1; 1 on each of n2 and n3".
func (t TasksByNode) String() string {
	nodes := map[uint64][]string{}
	for _, node := range slices.Sorted(maps.Keys(t)) {
		nodes[t[node]] = append(nodes[t[node]], node)
	}
	counts := slices.Sorted(maps.Keys(nodes))
	slices.Reverse(counts)
	return cmp.Or(strings.Join(Map(counts, func(tasks uint64) string {
		if len(nodes[tasks]) == 1 {
			return fmt.Sprintf("%d on %s", tasks, nodes[tasks][0])
		}
		return fmt.Sprintf("%d on each of %s", tasks, JoinWords(nodes[tasks]))
	}), "; "), "no task is on a node")
}
