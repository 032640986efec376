package daemon

import (
	"context"
	"crypto/tls"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

// reachTime is generous, so that a busy server is not taken for one that cannot be reached.
const reachTime = 10 * time.Second

// checkNewVoters tries the address of each server that has got its vote, or moved, between two lists.
// etcd needs only the peer address, so nothing else would show a wrong one until that server leads.
func (s *server) checkNewVoters(before, now []*messages.ServerInfo) {
	for _, voter := range now {
		if voter.Voter && !slices.ContainsFunc(before, func(was *messages.ServerInfo) bool {
			return was.Voter && was.Key == voter.Key && was.Address == voter.Address
		}) {
			s.background.Go(func() { s.checkReach(voter.Name, voter.Address) })
		}
	}
}

// checkReach warns unless a server of this cluster answers at an address. It refuses nothing, since
// an address that fails from here may work from elsewhere, as behind NAT.
func (s *server) checkReach(name, address string) {
	ctx, cancel := context.WithTimeout(s.life, reachTime)
	defer cancel()
	conn, err := (&tls.Dialer{Config: pki.ClientTLS(s.authority.Fingerprint())}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close() // The handshake was the answer.
	} else if s.life.Err() == nil {
		s.log.Warn("a server cannot be reached at the address that it advertises, and whoever cannot reach it is not served while it leads: "+
			"check its --advertise and --listen, and any firewall", "server", name, "address", address, "reason", err)
	}
}
