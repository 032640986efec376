package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/machine"
)

// DefaultListen is where the API is served unless another address is given.
const DefaultListen = "127.0.0.1:4848"

const loopback = "127.0.0.1"

var errNoAddress = errors.New("this server listens on every address, and has none yet that others might reach it by: " +
	"wait for the network, or give --advertise")

// Addresses are as the user gave them. An agent has only Advertise.
type Addresses struct {
	// Listen is the API's. PeerListen is etcd's, by default at the next port.
	Listen     string `json:"listen,omitempty"`
	PeerListen string `json:"peer_listen,omitempty"`
	// Advertise is how other machines reach this one: a host, with the API's port if that differs.
	Advertise string `json:"advertise,omitempty"`
}

// ParseAdvertise checks a HOST or HOST:PORT that other machines are to dial.
func ParseAdvertise(text string) (string, error) {
	host := hostOf(text)
	if _, port, err := net.SplitHostPort(text); err == nil {
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return "", errors.New("its port must be from 1 to 65535")
		}
	}
	if _, err := netip.ParseAddr(host); isUnspecified(host) || err != nil && host != machine.ValidName(host) {
		return "", errors.New("it must be a name or an address by which other machines reach this one")
	}
	return text, nil
}

// advertised returns the address of the API for other machines, given this machine's own addresses.
func advertised(given Addresses, port int, own []string) (string, error) {
	if _, _, err := net.SplitHostPort(given.Advertise); err == nil {
		return given.Advertise, nil
	}
	host := cmp.Or(hostOf(given.Advertise), hostOf(given.Listen))
	switch {
	case !isUnspecified(host):
		return joinPort(host, port), nil
	case len(own) == 1:
		return joinPort(own[0], port), nil
	case len(own) == 0:
		return "", errNoAddress
	}
	return "", fmt.Errorf("this server listens on every address, and has %d that others might reach it by %v: "+
		"give --advertise", len(own), own)
}

// agentAddress returns the host by which others reach an agent's tasks, or nothing if that is not clear.
func agentAddress(advertise string, servers, own []string) string {
	isRemote := func(server string) bool { return !net.ParseIP(hostOf(server)).IsLoopback() }
	switch {
	case advertise != "":
		return hostOf(advertise)
	case !slices.ContainsFunc(servers, isRemote):
		return loopback
	case len(own) == 1:
		return own[0]
	}
	return ""
}

// ownAddresses lists this machine's IPv4 addresses, or failing that its IPv6 ones, without loopback.
func ownAddresses() []string {
	var four, six []string
	interfaces, _ := net.Interfaces() // Without any, the user is asked.
	for _, each := range interfaces {
		addresses, _ := each.Addrs()
		for _, address := range addresses {
			network, ok := address.(*net.IPNet)
			switch {
			case !ok || each.Flags&net.FlagRunning == 0 || !network.IP.IsGlobalUnicast():
			case network.IP.To4() != nil:
				four = append(four, network.IP.String())
			default:
				six = append(six, network.IP.String())
			}
		}
	}
	if len(four) > 0 {
		return four
	}
	return six
}

func isUnspecified(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

// hostOf takes an address with or without a port.
func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}

func joinPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
