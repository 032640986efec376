//go:build !linux

package forward

import (
	"net/netip"
	"syscall"
)

func onlyOnInterfaceOf(netip.Addr) func(string, string, syscall.RawConn) error { return nil }
