package daemon

import (
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/network/forward"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

// relayKey names the key of a dev's agent, which needs one only to meet other nodes.
const relayKey = "relay"

// openForwarder makes the forwarder. A daemon that was given a loopback address of its own shares the
// machine with others, and keeps to that address.
func (n *node) openForwarder() {
	config, host := n.config.Node.Forward, hostOf(n.config.Advertise)
	if n.server != nil {
		host = hostOf(n.server.address)
	}
	if own, _ := netip.ParseAddr(host); !config.Address.IsValid() && own.Is4() && own.IsLoopback() && host != loopback {
		config.Address = own
	}
	n.forwarder = forward.New(config, n.log.Named("forwarder"))
	n.onClose(n.forwarder.Close)
}

// introduce tells the forwarder how other nodes know this one.
func (n *node) introduce(address string, servers []string) {
	self := forward.Identity{Host: address, Servers: servers}
	switch n.config.Role {
	case Dev:
		self.Member = n.server.certifyOnDemand()
	case Server:
		self.Member = func(uint64) (*pki.Member, error) { return n.server.ownAgent, nil }
	case Agent:
		self.Member = func(uint64) (*pki.Member, error) { return n.self, nil }
	}
	n.forwarder.SetIdentity(self)
}

// certifyOnDemand gives a dev's agent a certificate when it first needs one, and another each day.
func (s *server) certifyOnDemand() func(node uint64) (*pki.Member, error) {
	var (
		mutex sync.Mutex
		self  *pki.Member
		due   time.Time
	)
	return func(node uint64) (_ *pki.Member, err error) {
		mutex.Lock()
		defer mutex.Unlock()
		if time.Now().Before(due) && self.Identity().Node == node {
			return self, nil
		}
		fresh, err := pki.OpenMember(s.path(pkiDir), relayKey)
		if err != nil {
			return nil, err
		}
		who := fresh.Identity()
		who.Role, who.Node = messages.Role_ROLE_AGENT, node
		chain, err := s.authority.Issue(who)
		if err == nil {
			err = fresh.Install(chain)
		}
		if err != nil {
			return nil, fmt.Errorf("make the node's certificate: %w", err)
		}
		self, due = fresh, time.Now().Round(0).Add(24*time.Hour)
		return self, nil
	}
}
