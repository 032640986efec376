package view

import (
	"reflect"
	"slices"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
)

// ServiceChange is a service that is not as it was at the last look.
type ServiceChange struct {
	// Change is "added", "changed" or "removed".
	Change string `json:"change"`
	Service
}

// ServiceChanges returns the services that have gone, and then those that have come or changed.
func ServiceChanges(before, now []Service, same func(a, b Service) bool) []ServiceChange {
	unseen := make(map[string]Service, len(before))
	for _, s := range before {
		unseen[s.ID] = s
	}
	var removed, others []ServiceChange
	for _, s := range now {
		if old, known := unseen[s.ID]; !known {
			others = append(others, ServiceChange{"added", s})
		} else if !same(old, s) {
			others = append(others, ServiceChange{"changed", s})
		}
		delete(unseen, s.ID)
	}
	for _, s := range before {
		if _, gone := unseen[s.ID]; gone {
			removed = append(removed, ServiceChange{"removed", s})
		}
	}
	return append(removed, others...)
}

// Equal reports whether two statuses agree in every field.
func (s Service) Equal(other Service) bool { return reflect.DeepEqual(s, other) }

// SameSummary reports whether two statuses agree in all that a line says of them.
func (s Service) SameSummary(other Service) bool { return slices.Equal(s.summary(), other.summary()) }

func (s Service) summary() []console.Span {
	if s.Reason == "" {
		return s.Headline()
	}
	return append(s.Headline(), plain("; "+s.Reason))
}

// Line is a change on one line, after the present time.
func (c ServiceChange) Line() []console.Span {
	at := console.Faint.Text(time.Now().Format(time.DateTime) + " ")
	if c.Change == "removed" {
		// The headline begins with the kind and the name.
		return []console.Span{at, c.Headline()[0], plain(c.Change)}
	}
	return append([]console.Span{at}, c.summary()...)
}
