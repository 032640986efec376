package view

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// Endpoint is one port of a task that may be sent traffic.
type Endpoint struct {
	// Change is "added" or "removed", and is there only when following.
	Change    string `json:"change,omitempty"`
	Namespace string `json:"namespace"`
	Service   string `json:"service"`
	// Name is that of the port.
	Name    string `json:"name"`
	Task    string `json:"task"`
	Slot    uint64 `json:"slot"`
	Node    string `json:"node"`
	Host    string `json:"host"`
	Port    uint32 `json:"port"`
	Address string `json:"address"`
	// Published is the ports that lead to it.
	Published []Published `json:"published"`
}

// Published is a port that every node forwards.
type Published struct {
	Name     string `json:"name"`
	Port     uint32 `json:"port"`
	Protocol string `json:"protocol"`
	Scope    string `json:"scope"`
}

func newPublished(p *messages.PublishedPort) Published {
	return Published{Name: p.Name, Port: p.Number, Protocol: p.Protocol.Text(), Scope: p.Scope()}
}

func formatPublished(ports []Published) string {
	format := func(p Published) string { return fmt.Sprintf("%d/%s (%s)", p.Port, p.Protocol, p.Scope) }
	return strings.Join(Map(ports, format), ", ")
}

// NewEndpoints converts a listing.
func NewEndpoints(listing *messages.ListEndpointsResponse) []Endpoint {
	rows := []Endpoint{}
	for _, s := range listing.Services {
		for _, e := range s.Endpoints {
			for _, port := range e.Ports {
				rows = append(rows, Endpoint{
					Namespace: s.Namespace, Service: s.Name, Name: port.Name,
					Task: id(e.Task), Slot: e.Slot, Node: e.Node,
					Host: e.Host, Port: port.Number, Address: net.JoinHostPort(e.Host, strconv.Itoa(int(port.Number))),
					Published: slices.DeleteFunc(Map(s.Published, newPublished),
						func(p Published) bool { return p.Name != port.Name }),
				})
			}
		}
	}
	return rows
}

// EndpointProblems says what a listing's rows cannot: why connections may find no task.
func EndpointProblems(listing *messages.ListEndpointsResponse) []string {
	problems := slices.Clone(listing.Problems)
	for _, s := range listing.Services {
		name := Name(s.Namespace, s.Name)
		for _, problem := range s.Problems {
			problems = append(problems, name+": "+problem)
		}
		if len(s.Endpoints) == 0 && len(s.Published) > 0 {
			problems = append(problems, fmt.Sprintf("%s publishes %s, and has no healthy task",
				name, formatPublished(Map(s.Published, newPublished))))
		}
	}
	return problems
}

// EndpointChanges returns the endpoints that have come, and then those that have gone.
func EndpointChanges(before, now []Endpoint) []Endpoint {
	var changes []Endpoint
	mark := func(change string, these, those []Endpoint) {
		type identity struct{ task, address string }
		present := make(map[identity]bool, len(those))
		for _, e := range those {
			present[identity{e.Task, e.Address}] = true
		}
		for _, e := range these {
			e.Change = change
			if !present[identity{e.Task, e.Address}] {
				changes = append(changes, e)
			}
		}
	}
	mark("added", now, before)
	mark("removed", before, now)
	return changes
}

// Line is a change on one line.
func (e Endpoint) Line() []console.Span {
	return []console.Span{console.Plain.Textf("%-7s %s %s %s, task %s on %s",
		e.Change, Name(e.Namespace, e.Service), e.Name, e.Address, e.Task, e.Node)}
}

// EndpointColumns is the table of endpoints.
var EndpointColumns = []Column[Endpoint]{
	{"NAMESPACE", func(e Endpoint) console.Span { return plain(e.Namespace) }},
	{"SERVICE", func(e Endpoint) console.Span { return plain(e.Service) }},
	{"PORT", func(e Endpoint) console.Span { return plain(e.Name) }},
	{"PUBLISHED", func(e Endpoint) console.Span { return plain(formatPublished(e.Published)) }},
	{"SLOT", func(e Endpoint) console.Span { return number(e.Slot) }},
	{"TASK", func(e Endpoint) console.Span { return plain(e.Task) }},
	{"NODE", func(e Endpoint) console.Span { return plain(e.Node) }},
	{"ADDRESS", func(e Endpoint) console.Span { return plain(e.Address) }},
}
