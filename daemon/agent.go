package daemon

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/actors/link/tlslink"
	"github.com/troupe/troupe/internal/idle"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

const (
	withoutAgent = "the server carries on without its agent"
	// nameWait is how much longer than its node timeout a member waits for its name. It covers the default timeout.
	nameWait = 30 * time.Second
)

// startAgent starts a daemon that is only an agent.
func (d *Daemon) startAgent(ctx context.Context) error {
	self, err := d.joinAgent(ctx)
	if err != nil {
		return err
	}
	if err := d.openNode(ctx); err != nil {
		return err
	}
	d.node.self = self
	dialer := &trackingDialer{Dialer: tlslink.Dialer{Member: self}}
	servers := slices.Concat(d.config.Node.Servers, d.state.get().Servers)
	if err := d.node.start(dialer, servers, agentAddress(d.config.Advertise, servers, ownAddresses())); err != nil {
		return err
	}
	d.background.Go(func() { d.node.renewFromServers(func() []string { return dialer.lastAnd(servers) }) })
	if !d.config.hosted() {
		d.background.Go(func() { idle.ReleaseMemory(d.ctx) })
	}
	return d.node.awaitLink(ctx)
}

// trackingDialer notes which server answered last. The servers through which the agent joined may all be gone.
type trackingDialer struct {
	link.Dialer
	last atomic.Pointer[string]
}

func (t *trackingDialer) Dial(ctx context.Context, address string) (link.Conn, error) {
	conn, err := t.Dialer.Dial(ctx, address)
	if err == nil {
		t.last.Store(&address)
	}
	return conn, err
}

// lastAnd returns the server that answered last, if any has, and then the others.
func (t *trackingDialer) lastAnd(others []string) []string {
	if last := t.last.Load(); last != nil {
		return append([]string{*last}, others...)
	}
	return others
}

// startDevAgent starts an agent whose link to the server stays inside the process.
func (s *server) startDevAgent(ctx context.Context) error {
	if err := s.node.start(s.actors.Load().Dialer(), nil, hostOf(s.address)); err != nil {
		return err
	}
	return s.node.awaitLink(ctx)
}

// resumeAgent starts a server's agent if an earlier run had it admitted. That needs no quorum.
func (s *server) resumeAgent(ctx context.Context) (err error) {
	if s.config.Node == nil {
		return nil
	}
	if err := s.openNode(ctx); err != nil {
		return err
	}
	s.node.self, err = pki.OpenMember(s.path(pkiDir), agentKey)
	if err != nil || s.node.self.CA() == nil {
		return err
	}
	return s.startOwnAgent()
}

func (s *server) startOwnAgent() error {
	self := s.node.self
	if err := s.issueAndRenew(self, self.Identity()); err != nil {
		return err
	}
	servers := append([]string{s.localAddress()}, s.config.Node.Servers...)
	return s.node.start(tlslink.Dialer{Member: self}, servers, hostOf(s.address))
}

// awaitAgent admits a server's agent if need be, and waits for its link. A refusal does not end the server, because
// by now the quorum may depend on its vote.
func (s *server) awaitAgent(ctx context.Context) (err error) {
	if s.node == nil {
		return nil
	}
	if s.node.agent == nil {
		err = s.admitOwnAgent(ctx)
	}
	if err == nil {
		err = s.node.awaitLink(ctx)
	}
	if err != nil && ctx.Err() == nil && !isRemoved(err) {
		s.log.Error(withoutAgent, "reason", err)
	}
	return ctx.Err()
}

func (s *server) admitOwnAgent(ctx context.Context) error {
	admit := func() error {
		chain, err := s.membership.AdmitAgent(ctx, s.node.self.Identity(), s.Name)
		if err != nil {
			return err
		}
		return s.node.self.Install(chain)
	}
	err := s.retry(ctx, noQuorum, admit)
	if s.config.hosted() && isNameTaken(err) {
		// After a restore, the member's former self has its name until that is found unreachable. A member that went
		// on without its agent would host no actors, and might have no log in which to say so.
		s.log.Warn("waiting for the node that has this name to be found unreachable", "name", s.Name)
		deadline := time.Now().Add(s.config.NodeTimeout + nameWait)
		for isNameTaken(err) && time.Now().Before(deadline) && retry.Sleep(ctx, time.Second) {
			err = s.retry(ctx, noQuorum, admit)
		}
	}
	if isRemoved(err) {
		s.node.handleRemoval()
	}
	if err != nil {
		return err
	}
	return s.startOwnAgent()
}

func isNameTaken(err error) bool { return hasCode(err, messages.FailureCode_FAILURE_CODE_EXISTS) }
