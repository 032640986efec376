package view

import (
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// Server is a member of the control plane.
type Server struct {
	Name        string `json:"name"`
	Address     string `json:"address"`
	PeerAddress string `json:"peer_address"`
	Leader      bool   `json:"leader"`
	Voter       bool   `json:"voter"`
	// Alive is nil if the server that answered is too old to say.
	Alive *bool `json:"alive"`
}

// NewServer converts a server.
func NewServer(s *messages.ServerInfo) Server {
	return Server{Name: s.Name, Address: s.Address, PeerAddress: s.PeerAddress, Leader: s.Leader, Voter: s.Voter, Alive: s.Alive}
}

// ServerColumns is the table of servers.
var ServerColumns = []Column[Server]{
	{"NAME", func(s Server) console.Span { return plain(s.Name) }},
	{"ROLE", func(s Server) console.Span {
		switch {
		case s.Leader:
			return console.Green.Text("leader")
		case s.Voter:
			return plain("voter")
		}
		return console.Yellow.Text("learner")
	}},
	{"ALIVE", func(s Server) console.Span {
		switch {
		case s.Alive == nil:
			return plain("")
		case *s.Alive:
			return plain("yes")
		}
		return console.Red.Text("no")
	}},
	{"ADDRESS", func(s Server) console.Span { return plain(s.Address) }},
	{"PEER", func(s Server) console.Span { return plain(s.PeerAddress) }},
}

// Token is a credential, without its secret.
type Token struct {
	ID        string     `json:"id"`
	Role      string     `json:"role"`
	CreatedAt *time.Time `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
}

// NewToken converts a credential.
func NewToken(t *messages.TokenInfo) Token {
	return Token{ID: t.Id, Role: word(t.Role, "ROLE_"), CreatedAt: moment(t.CreatedAt), ExpiresAt: moment(t.ExpiresAt)}
}

// TokenColumns is the table of tokens.
var TokenColumns = []Column[Token]{
	{"ID", func(t Token) console.Span { return plain(t.ID) }},
	{"ROLE", func(t Token) console.Span { return plain(t.Role) }},
	{"CREATED", func(t Token) console.Span { return plain(clock(t.CreatedAt)) }},
	{"EXPIRES", func(t Token) console.Span {
		switch {
		case t.ExpiresAt == nil:
			return plain("never")
		case t.ExpiresAt.Before(time.Now()):
			return console.Faint.Text(clock(t.ExpiresAt) + " (expired)")
		}
		return plain(clock(t.ExpiresAt))
	}},
}

func clock(at *time.Time) string {
	if at == nil {
		return ""
	}
	return at.Local().Format(time.DateTime)
}
