package tlslink

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type accepted struct {
	link.Conn
	peer link.Peer
}

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

type server struct {
	authority *pki.Authority
	address   string
	links     chan accepted
	log       lines
}

func serve(t *testing.T) *server {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s := &server{
		must(pki.LoadOrCreateAuthority(t.TempDir())), listener.Addr().String(), make(chan accepted, 8), make(lines, 8),
	}
	logger := hclog.New(&hclog.LoggerOptions{Output: s.log})
	web := &http.Server{TLSConfig: must(s.authority.ServerTLS(nil, Protocol)), ErrorLog: logger.StandardLogger(nil)}
	Serve(web, guard.NewRefusalLog(logger), opened(), func(conn link.Conn, peer link.Peer) {
		s.links <- accepted{conn, peer}
	})
	go func() { _ = web.ServeTLS(listener, "", "") }()
	t.Cleanup(func() { _ = web.Close() })
	return s
}

func agentOf(t *testing.T, authority *pki.Authority) *pki.Member {
	member := must(pki.OpenMember(t.TempDir(), "agent"))
	who := member.Identity()
	who.Role, who.Node = messages.Role_ROLE_AGENT, 7
	if err := member.Install(must(authority.Issue(who))); err != nil {
		t.Fatal(err)
	}
	return member
}

// raw opens a link's socket, without the code that would pump it.
func (s *server) raw(t *testing.T, config *tls.Config) *tls.Conn {
	config.NextProtos = []string{Protocol}
	socket := must(tls.Dial("tcp", s.address, config))
	t.Cleanup(func() { _ = socket.NetConn().Close() })
	return socket
}

// receive waits for a number of frames, or for the end of the link.
func receive(conn link.Conn, count int) (all [][]byte, err error) {
	ready := make(chan struct{}, 2)
	conn.Notify(func() { ready <- struct{}{} })
	for err == nil && len(all) != count {
		<-ready
		var frames [][]byte
		frames, err = conn.Receive()
		all = append(all, frames...)
	}
	return all, err
}

const untilClosed = -1

func TestFramesArriveInOrderFromAProvenPeer(t *testing.T) {
	s := serve(t)
	agent := agentOf(t, s.authority)
	near := must(Dialer{agent}.Dial(t.Context(), s.address))
	far := <-s.links
	if want := (link.Peer{Role: messages.Role_ROLE_AGENT, Key: agent.Identity().Key(), Node: 7}); far.peer != want {
		t.Errorf("the peer is %v, want %v", far.peer, want)
	}
	var sent [][]byte
	for i := range 300 {
		sent = append(sent, bytes.Repeat([]byte{byte(i)}, 1+i*i))
		near.Send(sent[i])
	}
	if got, err := receive(far, len(sent)); err != nil || !slices.EqualFunc(got, sent, bytes.Equal) {
		t.Errorf("got %d frames, and %v", len(got), err)
	}

	far.Send([]byte("last words"))
	far.Close()
	if got, err := receive(near, untilClosed); len(got) != 1 || string(got[0]) != "last words" {
		t.Errorf("got %q, and %v", got, err)
	}
}

func TestCallersWithoutAGoodCertificateAreRefusedAndLogged(t *testing.T) {
	s := serve(t)
	var expired *pki.Member
	// The clock of a bubble is in the year 2000.
	synctest.Test(t, func(t *testing.T) { expired = agentOf(t, s.authority) })
	showing := func(certificate func(*tls.CertificateRequestInfo) (*tls.Certificate, error)) *tls.Config {
		config := expired.TLS()
		config.GetClientCertificate = certificate
		return config
	}
	foreign := agentOf(t, must(pki.LoadOrCreateAuthority(t.TempDir())))
	for reason, config := range map[string]*tls.Config{
		"is needed":         pki.ClientTLS(s.authority.Fingerprint()),
		"didn't provide":    showing(nil),
		"unknown authority": showing(foreign.TLS().GetClientCertificate),
		"expired":           expired.TLS(),
	} {
		if _, err := s.raw(t, config).Read(make([]byte, 1)); err == nil {
			t.Errorf("%s: the link stayed open", reason)
		}
		if line := <-s.log; !strings.Contains(line, reason) || len(s.links) > 0 {
			t.Errorf("%s: logged %q, and accepted %d", reason, line, len(s.links))
		}
	}
}

func TestDialTrustsOnlyItsOwnCluster(t *testing.T) {
	foreign := agentOf(t, must(pki.LoadOrCreateAuthority(t.TempDir())))
	if _, err := (Dialer{foreign}).Dial(t.Context(), serve(t).address); !errors.Is(err, pki.ErrUntrusted) {
		t.Errorf("got %v", err)
	}
}

func TestDialGivesUpOnAFrozenServer(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		if socket, err := listener.Accept(); err == nil {
			t.Cleanup(func() { _ = socket.Close() })
			_, _ = socket.Read(make([]byte, 1))
		}
	}()
	dialer := Dialer{agentOf(t, must(pki.LoadOrCreateAuthority(t.TempDir())))}
	if _, err := dialer.Dial(ctx, listener.Addr().String()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestOversizedFrameEndsTheLink(t *testing.T) {
	s := serve(t)
	must(s.raw(t, agentOf(t, s.authority).TLS()).Write([]byte{0, 0, 0, 0, 0, 0, 0, 1, 'a', 4, 0, 0, 1}))
	if got, err := receive(<-s.links, untilClosed); len(got) != 1 || !strings.Contains(err.Error(), "the limit is") {
		t.Errorf("got %q, and %v", got, err)
	}
}

func TestPeerThatDoesNotReadIsDropped(t *testing.T) {
	s := serve(t)
	s.raw(t, agentOf(t, s.authority).TLS())
	far, frame := <-s.links, make([]byte, 1<<20)
	for range 3 * maxFrameBytes / len(frame) {
		far.Send(frame)
	}
	if _, err := far.Receive(); err == nil || !strings.Contains(err.Error(), "more queued") {
		t.Errorf("got %v", err)
	}
}
