package connlimit

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

// socket is both a listener and the one connection that it accepts.
type socket struct {
	net.Conn
	host   string
	closed bool
}

func (s *socket) Accept() (net.Conn, error) { return s, nil }
func (s *socket) Close() error              { s.closed = true; return nil }
func (s *socket) Addr() net.Addr            { return nil }
func (s *socket) RemoteAddr() net.Addr      { return &net.TCPAddr{IP: net.ParseIP(s.host)} }

func arrive(t *testing.T, l *Lobby, host string) *Conn {
	l.Listener = &socket{host: host}
	conn, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	return Of(conn)
}

func isClosed(c *Conn) bool { return c.Conn.(*socket).closed }

func TestAFullLobbyDropsTheOldestOfTheHostWithMost(t *testing.T) {
	l := New(nil, Limits{Waiting: 4, Links: 1})
	seated, patient := arrive(t, l, "192.0.2.2"), arrive(t, l, "192.0.2.1")
	if err := seated.Take(Link); err != nil {
		t.Fatal(err)
	}
	var crowd []*Conn
	for range 100 {
		crowd = append(crowd, arrive(t, l, "192.0.2.2"))
	}
	newcomer := arrive(t, l, "192.0.2.3")
	if isClosed(seated) || isClosed(patient) || isClosed(newcomer) {
		t.Error("the crowd has cost another its connection")
	}
	for i, c := range crowd {
		if isClosed(c) != (i < 98) {
			t.Errorf("closed is %v for number %d of the crowd", isClosed(c), i)
		}
	}
	for _, c := range append(crowd, seated, seated, patient, newcomer) {
		_ = c.Close()
	}
	if l.counts != [closed]int{} || len(l.hosts) > 0 {
		t.Errorf("with all closed, the counts are %v and the hosts %v", l.counts, l.hosts)
	}
}

func TestEachKindHasSeatsOfItsOwn(t *testing.T) {
	l := New(nil, Limits{Waiting: 8, Admins: 1, Viewers: 1, Links: 1})
	for _, seat := range []Seat{Viewer, Admin, Link} {
		first, second := arrive(t, l, "192.0.2.1"), arrive(t, l, "192.0.2.1")
		if err := errors.Join(first.Take(seat), first.Take(seat)); err != nil {
			t.Fatal(err)
		}
		if failure := messages.AsFailure(second.Take(seat)); failure.Code != messages.FailureCode_FAILURE_CODE_OVERLOADED || !strings.Contains(failure.Message, occupants[seat]) {
			t.Errorf("past the limit: %v", failure)
		}
		if err := errors.Join(first.Close(), second.Take(seat)); err != nil {
			t.Errorf("once a seat is free: %v", err)
		}
	}
}
