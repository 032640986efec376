package daemon

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/actors/link/tlslink"
	"github.com/troupe/troupe/internal/idle"
	"github.com/troupe/troupe/internal/join"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/retry"
)

func (d *Daemon) startAgent(ctx context.Context) error {
	self, err := d.certifiedAgent(ctx)
	if err != nil {
		return err
	}
	if err := d.openNode(ctx); err != nil {
		return err
	}
	d.node.self = self
	dialer := &trackingDialer{Dialer: tlslink.Dialer{Member: self}}
	servers := slices.Concat(d.config.Node.Servers, d.memory.get().Servers)
	if err := d.node.start(dialer, servers, agentAddress(d.config.Advertise, servers, ownAddresses())); err != nil {
		return err
	}
	d.background.Go(func() {
		self.AutoRenew(d.life, func(ctx context.Context) (chain []byte, err error) {
			// Just after a start, the link has yet to find a server.
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			err = retry.Do(ctx, nil, func() (err error) {
				chain, err = join.AsMember(self, append(dialer.reached(), servers...)).Renew(ctx)
				return err
			})
			return chain, err
		}, func(err error) {
			if expired := expiry(self); expired != nil {
				d.log.Error(expired.Error())
				return
			}
			d.log.Warn("the agent's certificate could not be renewed", "expires", self.Expiry(), "reason", err)
		})
	})
	if !d.hosted() {
		d.background.Go(func() {
			idle.ShedStartup()
			idle.ReleaseMemory(d.life)
		})
	}
	return d.node.ready(ctx)
}

// certifiedAgent returns the agent with a good certificate, for which it joins if it has to.
func (d *Daemon) certifiedAgent(ctx context.Context) (*pki.Member, error) {
	self, err := pki.OpenMember(d.path(pkiDir), agentKey)
	if err != nil {
		return nil, err
	}
	member, ca := d.memory.get().Member, self.CA()
	if expired := expiry(self); member && (expired == nil || d.config.Join == "") {
		return self, expired
	}
	if token, err := pki.ParseToken(d.config.Join); member && err == nil && ca != nil && !bytes.Equal(token.CA, ca) {
		return nil, errors.New("the token is of another cluster than this agent: to move there, start with an empty data directory")
	}
	var servers []string
	joined, err := d.joinAs(ctx, agentKey, d.config.Node.Servers, func(client join.Client, self *pki.Member) (err error) {
		servers, err = client.JoinAgent(ctx, self, d.Name)
		return err
	})
	switch {
	case removed(err):
		return nil, errRemoved
	case err != nil && member:
		return nil, errors.Join(expiry(self), err)
	case err != nil:
		return nil, err
	}
	return joined, d.memory.change(func(s *state) { s.Member, s.Name, s.Servers = true, d.Name, servers })
}

// expiry is nil while an agent's certificate is good.
func expiry(self *pki.Member) error {
	const advice = "start it with --join and a new token, and it will be the same node"
	switch end := self.Expiry(); {
	case end.IsZero():
		return fmt.Errorf("this agent's certificate %s is missing or damaged: %s", self.CertFile, advice)
	case time.Now().After(end):
		return fmt.Errorf("this agent's certificate expired on %s: %s", end.Format(time.DateOnly), advice)
	}
	return nil
}

// agentAddress is the host by which others reach an agent's tasks, or empty if that is not clear.
func agentAddress(advertise string, servers, own []string) string {
	switch remote := func(server string) bool { return !net.ParseIP(hostOf(server)).IsLoopback() }; {
	case advertise != "":
		return hostOf(advertise)
	case !slices.ContainsFunc(servers, remote):
		return loopback
	case len(own) == 1:
		return own[0]
	}
	return ""
}

// trackingDialer notes which server answered last. Those that the agent joined by may all be gone.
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

func (t *trackingDialer) reached() []string {
	if last := t.last.Load(); last != nil {
		return []string{*last}
	}
	return nil
}

// resumeAgent starts a server's agent if it was admitted before. That needs no quorum.
func (s *server) resumeAgent(ctx context.Context) (err error) {
	if s.config.Node == nil {
		return nil
	}
	if err := s.openNode(ctx); err != nil {
		return err
	}
	s.ownAgent, err = pki.OpenMember(s.path(pkiDir), agentKey)
	if err != nil || s.ownAgent.CA() == nil {
		return err
	}
	return s.runAgent()
}

func (s *server) runAgent() error {
	if err := s.keepCertified(s.ownAgent, s.ownAgent.Identity()); err != nil {
		return err
	}
	return s.node.start(tlslink.Dialer{Member: s.ownAgent}, append([]string{s.localAddress()}, s.config.Node.Servers...), hostOf(s.address))
}

// awaitAgent admits a server's agent if need be, and waits for it. A refusal does not end the server,
// on whose vote the cluster may depend by now.
func (s *server) awaitAgent(ctx context.Context) (err error) {
	if s.node == nil {
		return nil
	}
	if s.node.agent == nil {
		err = s.persist(ctx, noQuorum, func() error {
			chain, err := s.door.AdmitAgent(ctx, s.ownAgent.Identity(), s.Name)
			if err != nil {
				return err
			}
			return s.ownAgent.Install(chain)
		})
		if err == nil {
			err = s.runAgent()
		} else if removed(err) {
			s.node.leave()
		}
	}
	if err == nil {
		err = s.node.ready(ctx)
	}
	if err != nil && ctx.Err() == nil && !removed(err) {
		s.log.Error("the server carries on without its agent", "reason", err)
	}
	return ctx.Err()
}
