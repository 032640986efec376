package daemon

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/daemon/internal/liveness"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

const (
	// watchTimeout is how long a server can be without a quorum before it notices.
	watchTimeout = 5 * time.Second
	// dialCheckTimeout is generous, so that a busy server is not taken for one that cannot be reached.
	dialCheckTimeout = 10 * time.Second
)

// listServers waits for a change first, unless watch is nil.
func (s *server) listServers(ctx context.Context, watch *messages.Watch) (*messages.ListServersResponse, error) {
	return guard.Call[*messages.ListServersResponse](ctx, s, &messages.ListServersRequest{Watch: watch})
}

func (s *server) isSelf(other *messages.ServerInfo) bool { return other.Key == s.key() }

func hasLeader(servers []*messages.ServerInfo) bool {
	return slices.ContainsFunc(servers, (*messages.ServerInfo).GetLeader)
}

// watchServers keeps every server's address in the admin's config. On the way it learns when the quorum is lost or
// back, when another server has joined, and when this one is removed.
func (s *server) watchServers(token pki.Token, last *messages.ListServersResponse) {
	warnedFull := false
	written := s.Admin.Servers
	for {
		list, err := s.nextServers(last.Version)
		if err != nil {
			s.cancel(fmt.Errorf("watch the servers: %w", err))
			return
		}
		// A follower can still read a full etcd, and would know only that it has no leader.
		if hasLeader(list.Servers) {
			warnedFull = false
		} else if full := s.checkFull(); full != nil && !warnedFull {
			warnedFull = true
			s.log.Warn(full.Error())
		}
		s.checkNewVoters(last.Servers, list.Servers)
		if len(list.Servers) < len(last.Servers) {
			// The one that has left may have been one of the few with some blob.
			s.blobs.Wake()
		}
		last = list
		if !slices.ContainsFunc(list.Servers, s.isSelf) {
			s.cancel(errRemoved)
			return
		}
		if config := s.adminConfig(token, list); !slices.Equal(config.Servers, written) {
			if err := config.Write(s.path(clientconfig.AdminFile)); err != nil {
				s.log.Error("the list of servers in "+clientconfig.AdminFile+" is out of date", "error", err)
				continue
			}
			written = config.Servers
		}
	}
}

// nextServers returns the list once it has changed since a version, or after watchTimeout, or after an outage.
func (s *server) nextServers(after uint64) (list *messages.ListServersResponse, err error) {
	watch := &messages.Watch{AfterVersion: after, Timeout: durationpb.New(watchTimeout)}
	lost := false
	warn := func(reason error) {
		lost = true
		s.log.Warn(s.whyStalled(), "reason", reason)
	}
	err = retry.Do(s.ctx, warn, func() (err error) {
		list, err = s.listServers(s.ctx, watch)
		watch = nil
		return err
	})
	if lost && err == nil {
		s.log.Info("the quorum is back")
	}
	return list, err
}

// checkNewVoters dials each server that has got its vote, or has moved, between two lists. etcd uses only the peer
// address, so nothing else would show a wrong API address until that server leads.
func (s *server) checkNewVoters(before, now []*messages.ServerInfo) {
	for _, voter := range now {
		unchanged := func(was *messages.ServerInfo) bool {
			return was.Voter && was.Key == voter.Key && was.Address == voter.Address
		}
		if voter.Voter && !slices.ContainsFunc(before, unchanged) {
			s.background.Go(func() { s.warnIfUnreachable(voter.Name, voter.Address) })
		}
	}
}

// warnIfUnreachable checks that a server of this cluster answers at an address. It only warns, since an address that
// fails from here may work from elsewhere, as behind NAT.
func (s *server) warnIfUnreachable(name, address string) {
	ctx, cancel := context.WithTimeout(s.ctx, dialCheckTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: pki.ClientTLS(s.authority.Fingerprint())}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close() // The handshake was the answer.
	} else if s.ctx.Err() == nil {
		s.log.Warn("a server cannot be reached at the address that it advertises, "+
			"and whoever cannot reach it is not served while it leads: "+
			"check its --advertise and --listen, and any firewall", "server", name, "address", address, "reason", err)
	}
}

// MarkAlive sets which servers are alive: those that are ready or, if none is, those that answer. If confirmed is
// set, this server has just read the list with a quorum, and so is ready if the list names a leader.
func (s *server) MarkAlive(ctx context.Context, servers []*messages.ServerInfo, confirmed bool) {
	found := make([]liveness.Status, len(servers))
	var probes sync.WaitGroup
	for i, other := range servers {
		probes.Go(func() {
			switch {
			case !s.isSelf(other):
				found[i] = s.prober.Check(ctx, other.Address)
			case confirmed && hasLeader(servers), s.ready():
				found[i] = liveness.Ready
			default:
				found[i] = liveness.NotReady
			}
		})
	}
	probes.Wait()
	best := slices.Max(append(found, liveness.NotReady))
	for i, other := range servers {
		other.Alive = new(found[i] == best)
	}
}
