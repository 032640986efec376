package etcd

import (
	"context"
	"crypto/ed25519"
	crand "crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/registrar/storage"
)

// testTimeout bounds every wait for something that must happen.
const testTimeout = 3 * time.Minute

func longContext(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), testTimeout)
	tb.Cleanup(cancel)
	return ctx
}

// shortContext is for a call that can never succeed.
func shortContext(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), 200*time.Millisecond)
	tb.Cleanup(cancel)
	return ctx
}

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for ctx := longContext(tb); !holds(); retry.Sleep(ctx, time.Millisecond) {
		if ctx.Err() != nil {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

func expectError(tb testing.TB, err error, text string) {
	tb.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		tb.Fatalf("got %v, want an error with %q", err, text)
	}
}

func expectIs(tb testing.TB, err, want error) {
	tb.Helper()
	if !errors.Is(err, want) {
		tb.Fatalf("got %v, want %v", err, want)
	}
}

// write appends a version as the registrar does: it repeats the swap only after a timeout.
func write(tb testing.TB, s storage.Storage, version uint64) {
	tb.Helper()
	ctx, next := longContext(tb), storage.Head{Version: version, Batch: rand.Uint64()}
	err := retryTimeouts(ctx, func() error { return s.Append(ctx, version-1, next, []byte("data")) })
	if errors.Is(err, storage.ErrMismatch) {
		if head, _ := s.Head(ctx); head == next {
			return
		}
	}
	succeed(tb, err)
}

func expectHead(tb testing.TB, s storage.Storage, version uint64) {
	tb.Helper()
	head, err := s.Load(longContext(tb), func(storage.Part) error { return nil })
	if err != nil || head.Version != version {
		tb.Fatalf("loaded %v, %v; want version %d", head, err, version)
	}
}

// logBuffer collects a log.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *logBuffer) logger(level hclog.Level) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: level, Output: &t.text, Mutex: &t.mu})
}

func (t *logBuffer) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// freeAddress picks a port below those that the system hands out, so that it stays free.
func freeAddress(tb testing.TB) string {
	for range 100 {
		address := fmt.Sprint("127.0.0.1:", 10_000+rand.IntN(20_000))
		if listener, err := net.Listen("tcp", address); err == nil {
			succeed(tb, listener.Close())
			return address
		}
	}
	tb.Fatal("found no free port")
	return ""
}

// cluster makes members that share a CA and a log of warnings.
type cluster struct {
	testing.TB
	ca     *x509.Certificate
	key    ed25519.PrivateKey
	caFile string
	log    logBuffer
}

func newCluster(tb testing.TB) *cluster {
	c := &cluster{TB: tb}
	c.ca = &x509.Certificate{IsCA: true, BasicConstraintsValid: true, Subject: pkix.Name{CommonName: "CA"}}
	c.caFile, _ = c.issue(c.ca)
	tb.Cleanup(func() {
		if tb.Failed() || testing.Verbose() {
			tb.Log(c.log.String())
		}
	})
	return c
}

func (c *cluster) issue(template *x509.Certificate) (certFile, keyFile string) {
	public, private, err := ed25519.GenerateKey(nil)
	succeed(c, err)
	if template.IsCA {
		c.key = private
	}
	template.NotAfter = time.Now().Add(time.Hour)
	cert, err := x509.CreateCertificate(crand.Reader, template, c.ca, public, c.key)
	succeed(c, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	succeed(c, err)
	dir := c.TempDir()
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	succeed(c, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	succeed(c, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return certFile, keyFile
}

func (c *cluster) peer(commonName string) *Peer {
	p := &Peer{Listen: freeAddress(c), CAFile: c.caFile, CommonName: commonName}
	p.Advertise = p.Listen
	p.CertFile, p.KeyFile = c.issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: commonName}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
	return p
}

func (c *cluster) config(name string) Config {
	return Config{Dir: c.TempDir(), Name: name, Peer: c.peer("server"), Logger: c.log.logger(hclog.Info).Named(name)}
}

func (c *cluster) admit(by *Store, config Config) Config {
	var err error
	config.Join, err = by.AddLearner(longContext(c), config.Peer.Advertise)
	succeed(c, err)
	return config
}

func (c *cluster) join(by *Store, config Config) *Store {
	s := start(c, c.admit(by, config))
	succeed(c, s.AwaitVoter(longContext(c)))
	return s
}

// three starts three voters, and returns the leader first.
func (c *cluster) three() (leader, second, third *Store) {
	first := start(c, c.config("a"))
	all := []*Store{first, c.join(first, c.config("b")), c.join(first, c.config("c"))}
	for _, s := range all {
		c.expectVoters(s, 3)
	}
	leader = c.leader(all...)
	rest := slices.DeleteFunc(all, func(s *Store) bool { return s == leader })
	return leader, rest[0], rest[1]
}

func (c *cluster) leader(among ...*Store) *Store {
	var i int
	eventually(c, "a member leads", func() bool {
		i = slices.IndexFunc(among, func(s *Store) bool { return leads(s.member.server) })
		return i >= 0
	})
	return among[i]
}

func (c *cluster) expectVoters(s *Store, want int) {
	c.Helper()
	members, err := s.Members(longContext(c))
	succeed(c, err)
	if len(members) != want || slices.ContainsFunc(members, func(m Member) bool { return m.Learner || m.Name == "" }) {
		c.Fatalf("the members are %+v, want %d voters", members, want)
	}
}

func (c *cluster) expectRemoved(s *Store) {
	c.Helper()
	select {
	case <-s.Removed():
	case <-longContext(c).Done():
		c.Fatal("the member did not learn of its removal")
	}
	_, err := s.Head(longContext(c))
	expectIs(c, err, ErrRemoved)
	expectIs(c, s.AwaitVoter(longContext(c)), ErrRemoved)
}

// kill stops a member without a word to the others.
func kill(s *Store) {
	s.closeOnce.Do(func() {
		s.member.quiesce()
		s.closeErr = s.member.stop()
	})
}

// freeze kills a member, and leaves its address taking connections but answering none.
func (c *cluster) freeze(s *Store) {
	kill(s)
	listener, err := net.Listen("tcp", s.member.config.Peer.Listen)
	succeed(c, err)
	c.Cleanup(func() { _ = listener.Close() })
}

func (c *cluster) restart(s *Store) *Store { return start(c, s.member.config) }
