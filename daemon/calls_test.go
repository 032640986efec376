package daemon

import (
	"net"
	"strconv"
	"testing"
)

func TestTheCallsPortIsNoWiderThanItHasToBe(t *testing.T) {
	const every = "every address"
	for _, test := range []struct {
		role                          Role
		listen, advertise, callListen string
		// own is the node's address, as the daemon has worked it out.
		own, wantBound, wantDialled string
	}{
		{Server, "", "", "", "127.0.0.1", "127.0.0.1", "127.0.0.1"},
		{Server, "127.0.0.1:4848", "gate.example", "", "gate.example", "127.0.0.1", "gate.example"},
		{Server, "0.0.0.0:4848", "192.0.2.1", "", "192.0.2.1", every, "192.0.2.1"},
		{Server, "0.0.0.0:4848", "192.0.2.1", "127.0.0.1:0", "192.0.2.1", "127.0.0.1", "127.0.0.1"},
		{Agent, "", "", "", "127.0.0.1", "127.0.0.1", "127.0.0.1"},
		{Agent, "127.0.0.1:0", "", "", "192.0.2.1", "127.0.0.1", "127.0.0.1"},
		{Agent, "", "192.0.2.1", "", "192.0.2.1", every, "192.0.2.1"},
		{Agent, "", "node.example", "", "node.example", every, "node.example"},
		{Agent, "", "", "", "", "127.0.0.1", "127.0.0.1"},
	} {
		n := &node{Daemon: &Daemon{config: Config{
			Role: test.role, Addresses: Addresses{Listen: test.listen, Advertise: test.advertise},
			Host: Host{CallListen: test.callListen},
		}}}
		listener, address, err := n.listenForCalls(test.own, nil)
		if err != nil {
			t.Fatal(err)
		}
		_ = listener.Close()
		bound := hostOf(listener.Addr().String())
		if isUnspecified(bound) {
			bound = every
		}
		want := net.JoinHostPort(test.wantDialled, strconv.Itoa(portOf(listener)))
		if bound != test.wantBound || address != want {
			t.Errorf("%+v: it listens on %s, and others dial %s", test, bound, address)
		}
	}
}
