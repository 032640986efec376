package view

import (
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// Event is a line in the cluster's history.
type Event struct {
	ID        string    `json:"id"`
	At        time.Time `json:"at"`
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Message   string    `json:"message"`
}

// NewEvent converts an event.
func NewEvent(e *messages.Event) Event {
	return Event{
		ID: id(e.Id), At: time.Unix(0, e.At).UTC(),
		Kind: e.Kind, Namespace: e.Namespace, Name: e.Name, Message: e.Message,
	}
}

// EventColumns is the table of events.
var EventColumns = []Column[Event]{
	{"TIME", func(e Event) console.Span { return console.Faint.Text(localTime(&e.At)) }},
	{"KIND", func(e Event) console.Span { return plain(e.Kind) }},
	{"NAME", func(e Event) console.Span { return plain(Name(e.Namespace, e.Name)) }},
	{"MESSAGE", func(e Event) console.Span { return plain(e.Message) }},
}

// Line is the event outside a table, for when later events cannot be measured beforehand.
func (e Event) Line() []console.Span {
	return []console.Span{
		EventColumns[0].Cell(e),
		console.Plain.Textf("  %-17s  %-12s  %s", e.Kind, Name(e.Namespace, e.Name), e.Message),
	}
}

// Changes prints what a write did, one line for each service or pool.
func Changes(out *console.Stream, changes []*messages.Change) {
	for _, change := range changes {
		out.Linef("%s %s %s", change.Kind, Name(change.Namespace, change.Name), change.Action)
	}
}
