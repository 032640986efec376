package daemon

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/join"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

// These name the keys in pkiDir. The agent of a Dev has only relayKey, since it needs a key only to call other nodes.
const (
	serverKey = "server"
	agentKey  = "agent"
	relayKey  = "relay"
)

// issueOwnCertificate certifies the server for the addresses that it has now. It asks nobody, since etcd's members
// need their certificates to form a quorum.
func (s *server) issueOwnCertificate(context.Context) error {
	who := s.self.Identity()
	who.Role = messages.Role_ROLE_SERVER
	return s.issueAndRenew(s.self, who, s.hostNames()...)
}

// issueAndRenew gives one of this process's keys a certificate, and another whenever that is due.
func (s *server) issueAndRenew(member *pki.Member, who pki.Identity, hosts ...string) error {
	if err := s.authority.Certify(member, who, hosts...); err != nil {
		return err
	}
	issue := func(context.Context) ([]byte, error) { return s.authority.Issue(who, hosts...) }
	s.background.Go(func() {
		member.AutoRenew(s.ctx, issue, func(err error) {
			s.log.Error("a certificate could not be renewed", "error", err)
		})
	})
	return nil
}

// hostNames are the names by which another server, or a client such as curl, may call this one.
func (s *server) hostNames() []string {
	hosts := []string{s.address, s.peerAddress, s.listener.Addr().String()}
	own, _ := os.Hostname()
	for _, host := range []string{hostOf(s.config.Listen), own} {
		// A certificate cannot hold a name that is not ASCII.
		if host != "" && host == machine.ValidName(host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// issueOnDemand gives the agent of a Dev a certificate when it first needs one, and another each day.
func (s *server) issueOnDemand() func(node uint64) (*pki.Member, error) {
	var (
		mutex sync.Mutex
		self  *pki.Member
		due   time.Time
	)
	return func(node uint64) (*pki.Member, error) {
		mutex.Lock()
		defer mutex.Unlock()
		if time.Now().Before(due) && self.Identity().Node == node {
			return self, nil
		}
		fresh, err := pki.OpenMember(s.path(pkiDir), relayKey)
		if err != nil {
			return nil, err
		}
		if err := s.authority.Certify(fresh, fresh.Identity().AsAgent(node)); err != nil {
			return nil, fmt.Errorf("make the node's certificate: %w", err)
		}
		self = fresh
		due = time.Now().Round(0).Add(24 * time.Hour)
		return self, nil
	}
}

// renewFromServers has the certificate of an agent without a server renewed, for as long as the daemon runs.
func (n *node) renewFromServers(servers func() []string) {
	renew := func(ctx context.Context) (chain []byte, err error) {
		// Just after a start, the link has yet to find a server.
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		err = retry.Do(ctx, nil, func() (err error) {
			chain, err = join.AsMember(n.self, servers()).Renew(ctx)
			return err
		})
		return chain, err
	}
	n.self.AutoRenew(n.ctx, renew, func(err error) {
		if expired := checkExpiry(n.self); expired != nil {
			n.log.Error(expired.Error())
			return
		}
		n.log.Warn("the agent's certificate could not be renewed", "expires", n.self.Expiry(), "reason", err)
	})
}

// checkExpiry returns nil while an agent's certificate is good.
func checkExpiry(self *pki.Member) error {
	const advice = "start it with --join and a new token, and it will be the same node"
	switch end := self.Expiry(); {
	case end.IsZero():
		return fmt.Errorf("this agent's certificate %s is missing or damaged: %s", self.CertFile, advice)
	case time.Now().After(end):
		return fmt.Errorf("this agent's certificate expired on %s: %s", end.Format(time.DateOnly), advice)
	}
	return nil
}
