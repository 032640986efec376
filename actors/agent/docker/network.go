package docker

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// bridge is the network of a namespace.
type bridge struct {
	name string
	// gateway is set if the node serves DNS there, and dnsErr if it has tried and failed.
	gateway netip.Addr
	dnsErr  error
}

// prepareEngine removes any container that should no longer run, and returns the network for a new one.
func (d *Driver) prepareEngine(ctx context.Context, namespace string) (bridge, error) {
	d.gcMu.Lock()
	defer d.gcMu.Unlock()
	var hasGarbage bool
	d.locked(func() { hasGarbage = d.hasGarbage })
	if hasGarbage {
		if err := d.removeUnusedContainers(ctx); err != nil {
			return bridge{}, err
		}
	}

	name := messages.EngineName(namespace, digest(d.store.owner, namespace))
	network, err := d.engine.Network(ctx, name)
	if engine.IsNotFound(err) {
		labels := map[string]string{ownerLabel: d.store.owner, namespaceLabel: namespace}
		if err = d.engine.CreateNetwork(ctx, name, labels); err == nil {
			network, err = d.engine.Network(ctx, name)
		}
	}
	if err != nil {
		return bridge{}, fmt.Errorf("the network of namespace %s: %w", namespace, err)
	}
	return d.attachNetwork(network), nil
}

// attachNetwork has the node serve DNS and published ports on a network.
func (d *Driver) attachNetwork(network engine.Network) bridge {
	b := bridge{name: network.Name}
	if own, ok := addressesOf(network); ok && d.config.Network != nil {
		b.dnsErr = d.config.Network.Attach(own)
		if b.dnsErr == nil {
			b.gateway = own.Gateway
		}
	}
	return b
}

func addressesOf(network engine.Network) (driver.Bridge, bool) {
	for _, config := range network.IPAM.Config {
		subnet, err := netip.ParsePrefix(config.Subnet)
		if err != nil || !subnet.Addr().Is4() {
			continue
		}
		gateway, err := netip.ParseAddr(config.Gateway)
		if err != nil {
			gateway = subnet.Masked().Addr().Next()
		}
		return driver.Bridge{Namespace: network.Labels[namespaceLabel], Gateway: gateway, Subnet: subnet}, true
	}
	return driver.Bridge{}, false
}
