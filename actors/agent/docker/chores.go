package docker

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// networkLinger is how long after a task's end its network is looked at, so that a restart finds it there.
const networkLinger = time.Minute

// bridge is the network of a namespace.
type bridge struct {
	name string
	// gateway is set if the node serves DNS there, and unserved if it has tried and failed.
	gateway  netip.Addr
	unserved error
}

// prepare readies the engine for a new container, and returns its network.
func (d *Driver) prepare(ctx context.Context, namespace string) (bridge, error) {
	d.chores.Lock()
	defer d.chores.Unlock()
	d.mu.Lock()
	littered := d.littered
	d.mu.Unlock()
	if littered {
		if err := d.sweep(ctx); err != nil {
			return bridge{}, err
		}
	}

	name := messages.EngineName(namespace, digest(d.memory.owner, namespace))
	network, err := d.engine.Network(ctx, name)
	if engine.Missing(err) {
		if err = d.engine.CreateNetwork(ctx, name, map[string]string{ownerLabel: d.memory.owner, namespaceLabel: namespace}); err == nil {
			network, err = d.engine.Network(ctx, name)
		}
	}
	if err != nil {
		return bridge{}, fmt.Errorf("the network of namespace %s: %w", namespace, err)
	}
	return d.serve(network), nil
}

// serve has the node answer on a network.
func (d *Driver) serve(network engine.Network) bridge {
	b := bridge{name: network.Name}
	if own, ok := addressesOf(network); ok && d.config.Network != nil {
		b.unserved = d.config.Network.Attach(own)
		if b.unserved == nil {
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

// sweep removes the driver's containers and scratch volumes that belong to no active task.
// It fails if one may still run. The caller has chores.
func (d *Driver) sweep(ctx context.Context) (err error) {
	d.mu.Lock()
	d.littered = false
	d.mu.Unlock()
	left := false
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.littered = d.littered || left || err != nil
	}()

	containers, err := d.engine.Containers(ctx, ownerLabel, d.memory.owner)
	if err != nil {
		return err
	}
	active := d.activeAttempts()
	for _, c := range containers {
		if active[attemptOf(c.Labels)] {
			continue
		}
		err := d.engine.Remove(ctx, c.ID)
		left = left || err != nil
		if engine.Unreached(err) || err != nil && (c.State == "running" || c.State == "paused") {
			return fmt.Errorf("the container of task %s, which has ended, cannot be removed: %w", c.Labels[taskLabel], err)
		}
	}
	// A volume that is left holds up no other task.
	if d.sweepScratch(ctx) != nil {
		left = true
	}
	return nil
}

// attempt is a task's ID and attempt, as its labels have them.
type attempt [2]string

func attemptOf(labels map[string]string) attempt {
	return attempt{labels[taskLabel], labels[attemptLabel]}
}

func (d *Driver) activeAttempts() map[attempt]bool {
	active := map[attempt]bool{}
	for _, r := range d.activeRecords() {
		active[attempt{fmt.Sprint(r.Key.ID), fmt.Sprint(r.Attempt)}] = true
	}
	return active
}

func (d *Driver) activeRecords() (records []record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for t := range d.active {
		records = append(records, t.snapshot())
	}
	return records
}

// tidy sweeps, serves the networks that are in use, and removes the others. The caller has chores.
func (d *Driver) tidy(ctx context.Context) (err error) {
	d.mu.Lock()
	d.tidyAt = time.Time{}
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if err != nil {
			d.tidyAt = time.Now().Add(networkLinger)
		}
	}()
	if err := d.sweep(ctx); err != nil {
		return err
	}
	networks, err := d.engine.Networks(ctx, ownerLabel, d.memory.owner)
	used := map[string]bool{}
	for _, r := range d.activeRecords() {
		used[r.Namespace] = true
	}
	for _, network := range networks {
		if used[network.Labels[namespaceLabel]] {
			if b := d.serve(network); b.unserved != nil && d.life.Err() == nil {
				d.config.Logger.Warn("containers cannot resolve names under .troupe", "network", b.name, "error", b.unserved)
			}
			continue
		}
		if own, ok := addressesOf(network); ok && d.config.Network != nil {
			d.config.Network.Detach(own.Gateway)
		}
		err = errors.Join(err, d.engine.RemoveNetwork(ctx, network.Name))
	}
	return err
}
