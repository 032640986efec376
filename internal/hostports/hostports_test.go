package hostports

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
)

func TestAPortIsInUseWhileAnyAddressOrProtocolHasIt(t *testing.T) {
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	udp, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	for socket, address := range map[io.Closer]net.Addr{tcp: tcp.Addr(), udp: udp.LocalAddr()} {
		ports := []uint32{uint32(netip.MustParseAddrPort(address.String()).Port())}
		if got := (Prober{}).PortsInUse(t.Context(), ports); !slices.Equal(got, ports) {
			t.Errorf("%s %s is held, and the ports in use are %v", address.Network(), address, got)
		}
		if err := socket.Close(); err != nil {
			t.Fatal(err)
		}
		if got := (Prober{}).PortsInUse(t.Context(), ports); got != nil {
			t.Errorf("%s %s is closed, and the ports in use are %v", address.Network(), address, got)
		}
	}
}
