package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/jobfile"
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

// Revision is one version of a service's spec.
type Revision struct {
	Number    uint32    `json:"revision"`
	Current   bool      `json:"current"`
	CreatedAt time.Time `json:"created_at"`
	AppliedBy string    `json:"applied_by"`
	// Restores is the revision that a rollback brought back, or zero.
	Restores  uint32 `json:"restores"`
	Automatic bool   `json:"automatic"`
	// Failed is set if an update to it failed.
	Failed bool `json:"failed"`
	// Changed holds the keys that differ from the revision listed before.
	Changed []string `json:"changed"`
}

// NewRevisions converts the revisions of a service.
func NewRevisions(s *messages.ServiceStatus) []Revision {
	rows := make([]Revision, len(s.Revisions))
	for i, r := range s.Revisions {
		var changed []jobfile.Difference
		if i > 0 {
			changed = jobfile.DiffSpecs(s.Revisions[i-1].Spec, r.Spec)
		}
		rows[i] = Revision{
			Number: r.Number, Current: r.Number == s.Revision, CreatedAt: time.Unix(0, r.CreatedAt).UTC(),
			AppliedBy: r.AppliedBy, Restores: r.Restores, Automatic: r.Automatic, Failed: r.Failed,
			Changed: Map(changed, func(d jobfile.Difference) string { return d.Key }),
		}
	}
	return rows
}

// RevisionColumns is the table of revisions.
var RevisionColumns = []Column[Revision]{
	{"REVISION", func(r Revision) console.Span { return number(r.Number) }},
	{"CREATED", func(r Revision) console.Span { return plain(localTime(&r.CreatedAt)) }},
	{"BY", func(r Revision) console.Span { return plain(r.AppliedBy) }},
	{"NOTE", func(r Revision) console.Span { return plain(r.note()) }},
	{"CHANGED", func(r Revision) console.Span { return plain(strings.Join(r.Changed, ", ")) }},
}

func (r Revision) note() string {
	var notes []string
	if r.Current {
		notes = append(notes, "current")
	}
	if r.Failed {
		notes = append(notes, "failed")
	}
	switch {
	case r.Automatic:
		notes = append(notes, fmt.Sprintf("back to %d after a failed update", r.Restores))
	case r.Restores != 0:
		notes = append(notes, fmt.Sprintf("back to %d", r.Restores))
	}
	return strings.Join(notes, ", ")
}
