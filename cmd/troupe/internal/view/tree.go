package view

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// Tree is the supervision tree of a server or an agent.
type Tree struct {
	Name     string   `json:"name"`
	Actors   []Actor  `json:"actors"`
	Families []Family `json:"families"`
}

// ActorStats are the counts of an actor, or the sums over a family.
type ActorStats struct {
	Mailbox  uint64 `json:"mailbox"`
	Restarts uint64 `json:"restarts"`
	Handled  uint64 `json:"handled"`
}

// Actor is one actor of the tree.
type Actor struct {
	Path   string `json:"path"`
	Name   string `json:"name"`
	Parent string `json:"parent"`
	Kind   string `json:"kind"`
	ActorStats
	Restarting bool   `json:"restarting"`
	Service    string `json:"service,omitempty"`
}

// Family is all the siblings of one kind, where there are too many to list.
type Family struct {
	Parent string `json:"parent"`
	Kind   string `json:"kind"`
	Count  uint32 `json:"count"`
	ActorStats
}

// NewTree converts a response.
func NewTree(response *messages.GetTreeResponse) Tree {
	return Tree{
		Name: response.Name,
		Actors: Map(response.Tree.GetActors(), func(a *messages.ActorInfo) Actor {
			stats := ActorStats{uint64(a.Mailbox), uint64(a.Restarts), a.Handled}
			return Actor{a.Path, a.Name, a.Parent, a.Kind, stats, a.Restarting, a.Service}
		}),
		Families: Map(response.Tree.GetFamilies(), func(f *messages.ActorFamily) Family {
			t := f.GetTotals()
			stats := ActorStats{t.GetMailbox(), t.GetRestarts(), t.GetHandled()}
			return Family{f.Parent, t.GetKind(), t.GetCount(), stats}
		}),
	}
}

// Describe draws the tree. The members of a family that are not listed share a row.
func (t Tree) Describe(to *console.Stream) {
	children := make(map[string][]Actor)
	for _, a := range t.Actors {
		children[a.Parent] = append(children[a.Parent], a)
	}
	for _, f := range t.Families {
		children[f.Parent] = f.withRest(children[f.Parent])
	}
	var rows [][]console.Span
	var draw func(a Actor, branch, trunk string)
	draw = func(a Actor, branch, trunk string) {
		rows = append(rows, a.row(branch))
		// The children are forgotten once drawn, so that a cycle in what an agent has sent ends.
		below := children[a.Path]
		delete(children, a.Path)
		for i, child := range below {
			if i < len(below)-1 {
				draw(child, trunk+"├─ ", trunk+"│  ")
			} else {
				draw(child, trunk+"└─ ", trunk+"   ")
			}
		}
	}
	tops := children[""]
	delete(children, "")
	for _, top := range tops {
		top.Service = t.Name
		draw(top, "", "")
	}
	to.Table([]string{"ACTOR", "MAILBOX", "RESTARTS", "HANDLED", "NOTE"}, rows)
}

// withRest adds a row for the members that are not listed, after those that are.
func (f Family) withRest(siblings []Actor) []Actor {
	rest, count := f.ActorStats, f.Count
	end := len(siblings)
	for i, a := range siblings {
		if a.Kind == f.Kind {
			rest = ActorStats{rest.Mailbox - a.Mailbox, rest.Restarts - a.Restarts, rest.Handled - a.Handled}
			count--
			end = i + 1
		}
	}
	return slices.Insert(siblings, end, Actor{Name: fmt.Sprintf("%s-* (%d more)", f.Kind, count), ActorStats: rest})
}

func (a Actor) row(branch string) []console.Span {
	number := func(n uint64, style console.Style) console.Span {
		if n == 0 {
			style = console.Faint
		}
		return style.Text(strconv.FormatUint(n, 10))
	}
	note := plain(a.Service)
	if a.Restarting {
		note = console.Red.Text(strings.TrimSpace("restarting " + a.Service))
	}
	return []console.Span{plain(branch + a.Name), number(a.Mailbox, console.Yellow),
		number(a.Restarts, console.Red), number(a.Handled, console.Plain), note}
}
