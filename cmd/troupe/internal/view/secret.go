package view

import (
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// Secret is a secret, without its value.
type Secret struct {
	Namespace  string     `json:"namespace"`
	Name       string     `json:"name"`
	Version    uint64     `json:"version"`
	UpdatedAt  *time.Time `json:"updated_at"`
	UsedBy     []string   `json:"used_by"`
	Unreadable bool       `json:"unreadable"`
}

// NewSecret converts a secret.
func NewSecret(s *messages.SecretInfo) Secret {
	return Secret{
		Namespace: s.Namespace, Name: s.Name, Version: s.Version, UpdatedAt: optionalTime(s.UpdatedAt),
		UsedBy: append([]string{}, s.UsedBy...), Unreadable: s.Unreadable,
	}
}

// SecretColumns is the table of secrets.
var SecretColumns = []Column[Secret]{
	{"NAMESPACE", func(s Secret) console.Span { return plain(s.Namespace) }},
	{"NAME", func(s Secret) console.Span { return plain(s.Name) }},
	{"VERSION", func(s Secret) console.Span {
		if s.Unreadable {
			return console.Red.Text("unreadable")
		}
		return number(s.Version)
	}},
	{"UPDATED", func(s Secret) console.Span { return plain(localTime(s.UpdatedAt)) }},
	{"USED BY", func(s Secret) console.Span { return plain(strings.Join(s.UsedBy, ", ")) }},
}
