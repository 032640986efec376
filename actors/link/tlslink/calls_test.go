package tlslink

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

// callee is node 7 of a cluster.
type callee struct {
	authority *pki.Authority
	address   string
	accepted  chan named.Conn
	// verdict is what the cluster says of any caller, and checks counts the questions.
	verdict atomic.Pointer[messages.Failure]
	checks  atomic.Int64
}

func serveCalls(t *testing.T) *callee {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	c := &callee{
		authority: must(pki.LoadOrCreateAuthority(t.TempDir())), address: listener.Addr().String(),
		accepted: make(chan named.Conn, 8),
	}
	server := &CallServer{
		Member: agentOf(t, c.authority), Recheck: time.Millisecond, Log: guard.NewRefusalLog(hclog.NewNullLogger()),
		Accept: func(conn named.Conn) { c.accepted <- conn },
		Check: func(context.Context, pki.Identity) error {
			c.checks.Add(1)
			if failure := c.verdict.Load(); failure != nil {
				return failure
			}
			return nil
		},
	}
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(t.Context(), listener) })
	t.Cleanup(serving.Wait)
	return c
}

func (c *callee) dial(t *testing.T, as *pki.Member, node uint64) (named.Conn, error) {
	return CallDialer{func() (*pki.Member, error) { return as, nil }}.DialNode(t.Context(), node, c.address)
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want an error with %q, got %v", want, err)
	}
}

func TestAgentsAndServersCallANodeInFramesUpToTheLimit(t *testing.T) {
	c := serveCalls(t)
	server := must(pki.OpenMember(t.TempDir(), "server"))
	who := server.Identity()
	who.Role = messages.Role_ROLE_SERVER
	if err := c.authority.Certify(server, who); err != nil {
		t.Fatal(err)
	}
	largest := bytes.Repeat([]byte{1}, named.MaxFrameBytes)
	for _, caller := range []*pki.Member{agentOf(t, c.authority), server} {
		near := must(c.dial(t, caller, 7))
		far := <-c.accepted
		near.Send(largest)
		far.Send([]byte("answer"))
		if !bytes.Equal(must(receive(far, 1))[0], largest) || string(must(receive(near, 1))[0]) != "answer" {
			t.Error("a frame has changed")
		}
		near.Send(make([]byte, named.MaxFrameBytes+1))
		_, err := receive(far, 1)
		expectError(t, err, "the limit is 4194304")
	}
}

func TestOnlyMembersOfTheClusterAreLetInAndOnlyByTheRightNode(t *testing.T) {
	c := serveCalls(t)
	member, stranger := agentOf(t, c.authority), agentOf(t, must(pki.LoadOrCreateAuthority(t.TempDir())))
	_, err := c.dial(t, member, 8)
	expectError(t, err, "it is node 7, and not node 8")
	_, err = c.dial(t, stranger, 7)
	expectError(t, err, "not of this cluster")

	// These callers do not care whom they have reached.
	foreign := must(tls.LoadX509KeyPair(stranger.CertFile, stranger.KeyFile))
	for want, certificates := range map[string][]tls.Certificate{"certificate required": nil, "bad certificate": {foreign}} {
		socket := must(tls.Dial("tcp", c.address,
			&tls.Config{InsecureSkipVerify: true, NextProtos: []string{callProtocol}, Certificates: certificates}))
		_, err := io.ReadAll(socket)
		expectError(t, err, want)
		_ = socket.Close()
	}

	c.verdict.Store(messages.Failf(messages.FailureCode_FAILURE_CODE_REMOVED, "this node was removed"))
	_, err = c.dial(t, member, 7)
	expectError(t, err, "this node was removed")
	if len(c.accepted) > 0 {
		t.Error("a caller that was refused has reached the host")
	}
	c.verdict.Store(nil)
	must(c.dial(t, member, 7)).Close()
}

func TestAConnectionOutlastsAnOutageButNotTheCallersRemoval(t *testing.T) {
	c := serveCalls(t)
	near := must(c.dial(t, agentOf(t, c.authority), 7))
	far := <-c.accepted
	c.verdict.Store(messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "there is no leader"))
	for before := c.checks.Load(); c.checks.Load() < before+2; {
		time.Sleep(time.Millisecond)
	}
	near.Send([]byte("call"))
	must(receive(far, 1))

	c.verdict.Store(messages.Failf(messages.FailureCode_FAILURE_CODE_REMOVED, "this node was removed"))
	_, err := receive(near, 1)
	expectError(t, err, "closed")
}
