package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/actors/link/tlslink"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// callerRecheck is how long a member that was removed can go on calling over a connection that it has open.
const callerRecheck = 30 * time.Second

// listenForCalls takes the port at which the node's actors are called, and returns how others reach it. They reach the
// node at the host own, which is empty if that is not clear.
func (n *node) listenForCalls(own string, servers []string) (_ net.Listener, address string, _ error) {
	if own == "" {
		own = hostTowards(servers)
	}
	given := n.config.Host.CallListen
	usual := callHost(n.config.Role, n.config.Listen, own)
	listener, err := bind("CallListen", cmp.Or(given, joinPort(usual, 0)), 0)
	if errors.Is(err, syscall.EADDRNOTAVAIL) && given == "" && n.config.Listen == "" {
		// The agent advertises an address that is translated to one of its own.
		listener, err = bind("CallListen", ":0", 0)
	}
	if err != nil {
		return nil, "", fmt.Errorf("listen for calls to actors: %w", err)
	}
	host := own
	// What the user advertises stands for the usual host.
	bound := cmp.Or(hostOf(given), usual)
	if !isUnspecified(hostOf(listener.Addr().String())) && (bound != usual || n.config.Advertise == "") {
		host = bound
	}
	if host == "" {
		return listener, "", nil
	}
	return listener, joinPort(host, portOf(listener)), nil
}

// callHost returns where a node listens for calls by default: beside the API, or for an agent where others reach it.
// Empty is every address.
func callHost(role Role, listen, own string) string {
	switch _, err := netip.ParseAddr(own); {
	case role != Agent || listen != "":
		return hostOf(cmp.Or(listen, DefaultListen))
	case err == nil || own == "localhost":
		return own
	case own == "":
		return loopback
	}
	// A name may stand for another address here than it does for others.
	return ""
}

// hostTowards returns the address from which this machine would reach its servers, or nothing. It sends no packet.
func hostTowards(servers []string) string {
	for _, server := range servers {
		socket, err := net.DialTimeout("udp", server, time.Second)
		if err != nil {
			continue
		}
		own := socket.LocalAddr().(*net.UDPAddr).IP
		_ = socket.Close()
		if !own.IsLoopback() {
			return own.String()
		}
	}
	return ""
}

// serveCalls passes the agent the connections of members, until the daemon is closed.
func (n *node) serveCalls(listener net.Listener, agent *supervisor.Agent) {
	server := &tlslink.CallServer{
		Member: n.self, Recheck: callerRecheck, Accept: agent.AcceptCalls,
		Log: guard.NewRefusalLog(n.log.Named("calls")),
		Check: func(ctx context.Context, who pki.Identity) error {
			_, err := agent.Call(ctx, &plumbing.CheckPeerRequest{Role: who.Role, Key: who.Key(), Node: who.Node})
			return err
		},
	}
	// It outlasts the daemon's context, since actors answer calls while they stop.
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx, listener) })
	n.onClose(func() error {
		cancel()
		serving.Wait()
		return nil
	})
}

// serverCallDialer is how a server reaches actors. Those of its own agent it reaches within the process.
type serverCallDialer struct {
	*server
	// certifying guards the certificate of a Dev, which has one only for this.
	certifying sync.Mutex
}

func (d *serverCallDialer) DialNode(ctx context.Context, node uint64, address string) (named.Conn, error) {
	if d.node != nil {
		if agent := d.node.running.Load(); agent != nil && agent.NodeID() == node {
			near, far := link.Pipe()
			agent.AcceptCalls(far)
			return near, nil
		}
	}
	return tlslink.CallDialer{Member: d.member}.DialNode(ctx, node, address)
}

func (d *serverCallDialer) member() (*pki.Member, error) {
	d.certifying.Lock()
	defer d.certifying.Unlock()
	if d.config.Role != Dev || time.Until(d.self.Expiry()) > time.Hour {
		return d.self, nil
	}
	who := d.self.Identity()
	who.Role = messages.Role_ROLE_SERVER
	return d.self, d.authority.Certify(d.self, who)
}
