// Package hostports finds out which ports of this machine are in use.
package hostports

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
)

// Prober tries ports by binding them for a moment, on every address.
type Prober struct{}

// PortsInUse returns those of the ports that a program has bound, for TCP or for UDP. One that cannot
// be tried, as a low one without the privilege, counts as free.
func (Prober) PortsInUse(ctx context.Context, ports []uint32) (inUse []uint32) {
	var config net.ListenConfig
	for _, port := range ports {
		address := fmt.Sprint(":", port)
		if taken(config.Listen(ctx, "tcp", address)) || taken(config.ListenPacket(ctx, "udp", address)) {
			inUse = append(inUse, port)
		}
	}
	return inUse
}

func taken(socket io.Closer, err error) bool {
	if err == nil {
		_ = socket.Close() // Nothing was written to it.
	}
	return errors.Is(err, syscall.EADDRINUSE)
}
