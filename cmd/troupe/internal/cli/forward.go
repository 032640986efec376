package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/actors/agent/network/forward"
)

func forwardFlags(command *cobra.Command, config *forward.Config) {
	flags := command.Flags()
	flags.Var(flagOf(&config.Address, "IP", parseForwardAddress), "forward-address",
		"the one address for public ports; a loopback one takes cluster ports and DNS too (default: all, and 127.0.0.1)")
	flags.Var(flagOf(&config.RelayPort, "PORT", parsePort), "relay-port",
		fmt.Sprintf("where other nodes reach this one's tasks (default: %d, or any if that is taken)", forward.DefaultRelayPort))
	flags.Var(flagOf(&config.DNSPort, "PORT", parsePort), "dns-port", fmt.Sprintf("port of the DNS on loopback (default: %d)", forward.DefaultDNSPort))
}

func parseForwardAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	address = address.Unmap()
	switch {
	case err != nil || address.IsUnspecified() || address.IsMulticast():
		return address, errors.New("it must be one IP address of this machine, such as 127.0.0.2")
	case address.IsLoopback() && !address.Is4():
		return address, errors.New("a loopback address must be IPv4, such as 127.0.0.2")
	}
	return address, nil
}

func parsePort(text string) (uint16, error) {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return 0, errors.New("it must be from 1 to 65535")
	}
	return uint16(number), nil
}
