package forward

import (
	"net"
	"net/netip"
	"syscall"
)

// onlyOnInterfaceOf has the kernel refuse what reaches a socket by another interface than its address's,
// even with a forged source. Where that is not allowed, the check of the source is what remains.
func onlyOnInterfaceOf(address netip.Addr) func(string, string, syscall.RawConn) error {
	return func(_, _ string, conn syscall.RawConn) error {
		name := interfaceOf(address)
		return conn.Control(func(fd uintptr) { _ = syscall.BindToDevice(int(fd), name) })
	}
}

func interfaceOf(address netip.Addr) string {
	interfaces, _ := net.Interfaces()
	for _, each := range interfaces {
		addresses, _ := each.Addrs()
		for _, own := range addresses {
			if network, ok := own.(*net.IPNet); ok && network.IP.Equal(address.AsSlice()) {
				return each.Name
			}
		}
	}
	return ""
}
