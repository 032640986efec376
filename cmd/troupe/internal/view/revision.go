package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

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

// NewRevision converts a revision.
func NewRevision(r *messages.Revision, current uint32, changed []string) Revision {
	return Revision{
		Number: r.Number, Current: r.Number == current, CreatedAt: time.Unix(0, r.CreatedAt).UTC(), AppliedBy: r.AppliedBy,
		Restores: r.Restores, Automatic: r.Automatic, Failed: r.Failed, Changed: changed,
	}
}

// RevisionColumns is the table of revisions.
func RevisionColumns() []Column[Revision] {
	return []Column[Revision]{
		{"REVISION", func(r Revision) console.Span { return number(r.Number) }},
		{"CREATED", func(r Revision) console.Span { return plain(r.CreatedAt.Local().Format(time.DateTime)) }},
		{"BY", func(r Revision) console.Span { return plain(r.AppliedBy) }},
		{"NOTE", func(r Revision) console.Span { return plain(r.note()) }},
		{"CHANGED", func(r Revision) console.Span { return plain(strings.Join(r.Changed, ", ")) }},
	}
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
