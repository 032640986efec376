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
func (s *socket) Close() error {
	s.closed = true
	return nil
}
func (s *socket) Addr() net.Addr       { return nil }
func (s *socket) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(s.host)} }

func connect(t *testing.T, l *Listener, host string) *Conn {
	l.Listener = &socket{host: host}
	conn, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	return Of(conn)
}

func isClosed(c *Conn) bool { return c.Conn.(*socket).closed }

func TestTheHostWithMostAnonymousConnectionsLosesItsOldest(t *testing.T) {
	l := NewListener(nil, Limits{Anonymous: 4, Link: 1})
	admitted, earlier := connect(t, l, "192.0.2.2"), connect(t, l, "192.0.2.1")
	if err := admitted.Admit(Link); err != nil {
		t.Fatal(err)
	}
	var flood []*Conn
	for range 100 {
		flood = append(flood, connect(t, l, "192.0.2.2"))
	}
	newcomer := connect(t, l, "192.0.2.3")
	if isClosed(admitted) || isClosed(earlier) || isClosed(newcomer) {
		t.Error("the flood has cost another its connection")
	}
	for i, c := range flood {
		if isClosed(c) != (i < 98) {
			t.Errorf("closed is %v for number %d of the flood", isClosed(c), i)
		}
	}
	for _, c := range append(flood, admitted, admitted, earlier, newcomer) {
		_ = c.Close()
	}
	if l.counts != [closed]int{} || len(l.hosts) > 0 {
		t.Errorf("with all closed, the counts are %v and the hosts %v", l.counts, l.hosts)
	}
}

func TestEachClassHasALimitOfItsOwn(t *testing.T) {
	l := NewListener(nil, Limits{Anonymous: 8, Admin: 1, Viewer: 1, Link: 1})
	for _, class := range []Class{Viewer, Admin, Link} {
		first, second := connect(t, l, "192.0.2.1"), connect(t, l, "192.0.2.1")
		if err := errors.Join(first.Admit(class), first.Admit(class)); err != nil {
			t.Fatal(err)
		}
		failure := messages.AsFailure(second.Admit(class))
		if failure.Code != messages.FailureCode_FAILURE_CODE_OVERLOADED ||
			!strings.Contains(failure.Message, classNames[class]) {
			t.Errorf("past the limit: %v", failure)
		}
		if err := errors.Join(first.Close(), second.Admit(class)); err != nil {
			t.Errorf("once the first has closed: %v", err)
		}
	}
}
