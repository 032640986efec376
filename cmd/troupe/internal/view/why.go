package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// Why is a service with all that stands in its way, and the first of its failed slots.
type Why struct {
	Service
	FailedSlots []Task         `json:"failed_slots"`
	Summary     string         `json:"summary"`
	Voters      []voterVerdict `json:"voters"`
	Nodes       []nodeVerdict  `json:"nodes"`
	Remedies    []string       `json:"remedies"`
}

type voterVerdict struct {
	Voter    string `json:"voter"`
	HeldBack uint64 `json:"held_back"`
	Reason   string `json:"reason"`
}

type nodeVerdict struct {
	Node    string   `json:"node"`
	Tasks   uint64   `json:"tasks"`
	Fits    bool     `json:"fits"`
	Reasons []string `json:"reasons"`
}

// NewWhy converts an explanation.
func NewWhy(w *messages.WhyResponse, failed []*messages.TaskInfo) Why {
	return Why{
		Service: NewService(w.Status), FailedSlots: Map(failed, NewTask), Summary: w.Summary,
		Remedies: append([]string{}, w.Remedies...),
		Voters: Map(w.Voters, func(v *messages.VoterVerdict) voterVerdict {
			return voterVerdict{Voter: v.Voter, HeldBack: v.HeldBack, Reason: v.Reason}
		}),
		Nodes: Map(w.Nodes, func(n *messages.NodeVerdict) nodeVerdict {
			return nodeVerdict{Node: n.Node, Tasks: n.Tasks, Fits: n.Fits, Reasons: append([]string{}, n.Reasons...)}
		}),
	}
}

// Describe prints the state, the failed slots, the verdicts and what would help.
func (w Why) Describe(out *console.Stream) {
	w.ExplainBeforeSlots(out)
	for _, task := range w.FailedSlots {
		out.Line(plain("  "), console.Red.Text(task.EndSummary()))
	}
	if failed, shown := w.Failed-w.Blocked, uint64(len(w.FailedSlots)); failed > shown {
		out.Linef("  and %d more: `troupe tasks %s --failed` lists them", failed-shown, NameArgs(w.Namespace, w.Name))
	}
	waiting := len(w.Waits) > 0 || w.State == "waiting"
	if !waiting {
		out.Linef("  nothing is waiting")
	}
	if len(w.Voters) > 0 {
		out.Line()
		Table(out, voterColumns, w.Voters)
	}
	switch {
	case waiting:
		w.describeNodes(out, w.Summary)
	case w.Running+w.Loaded > 0:
		w.describeNodes(out, "For one more task, "+w.Summary)
	}
	if len(w.Remedies) > 0 {
		heading(out, "What would help")
	}
	for _, remedy := range w.Remedies {
		out.Linef("  %s", remedy)
	}
}

var voterColumns = []Column[voterVerdict]{
	{"VOTER", func(v voterVerdict) console.Span { return plain(v.Voter) }},
	{"ANSWER", func(v voterVerdict) console.Span {
		if v.HeldBack == 0 {
			return console.Green.Text("yes")
		}
		return console.Yellow.Textf("holds back %s: %s", units.Count(v.HeldBack, "task"), v.Reason)
	}},
}

var verdictColumns = []Column[nodeVerdict]{
	{"NODE", func(n nodeVerdict) console.Span { return plain(n.Node) }},
	{"TASKS", func(n nodeVerdict) console.Span { return number(n.Tasks) }},
	{"FITS", func(n nodeVerdict) console.Span {
		if n.Fits {
			return console.Green.Text("yes")
		}
		return console.Red.Text("no")
	}},
	{"REASONS", func(n nodeVerdict) console.Span { return plain(strings.Join(n.Reasons, "; ")) }},
}

func (w Why) describeNodes(out *console.Stream, summary string) {
	if w.Summary != "" {
		heading(out, summary)
	}
	if len(w.Nodes) == 0 {
		return
	}
	rows, hidden := w.Nodes, 0
	if len(rows) > maxRows {
		rows, hidden = groupVerdicts(rows)
	}
	Table(out, verdictColumns, rows)
	if hidden > 0 {
		more := units.Count(hidden, "more node")
		out.Linef("and %s: `troupe why %s -o json` lists them all", more, NameArgs(w.Namespace, w.Name))
	}
}

// groupVerdicts gives one row to the nodes of each verdict, and counts the nodes that get no row.
// Those that fit come first, and then the largest groups.
func groupVerdicts(nodes []nodeVerdict) (rows []nodeVerdict, hidden int) {
	var groups [][]nodeVerdict
	index := map[string]int{}
	for _, node := range nodes {
		verdict := fmt.Sprintf("%t %q", node.Fits, node.Reasons)
		if _, known := index[verdict]; !known {
			index[verdict] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[verdict]] = append(groups[index[verdict]], node)
	}
	rank := func(group []nodeVerdict) int {
		if group[0].Fits {
			return len(nodes) + len(group)
		}
		return len(group)
	}
	slices.SortStableFunc(groups, func(a, b []nodeVerdict) int { return cmp.Compare(rank(b), rank(a)) })

	hidden = len(nodes)
	for _, group := range groups[:min(len(groups), maxRows)] {
		row := group[0]
		for _, other := range group[1:] {
			row.Tasks += other.Tasks
		}
		if len(group) > 1 {
			row.Node += fmt.Sprintf(" and %d more", len(group)-1)
		}
		rows = append(rows, row)
		hidden -= len(group)
	}
	return rows, hidden
}
