package compose

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/foreign"
)

func (v *service) ports() {
	direct := v.needsOwnPorts()
	if direct {
		v.warn("ports", "are open on its own node, not on every node, so that the other services reach it on the ports inside")
	}
	for _, given := range v.from.Ports {
		number, _, ranged := strings.Cut(given.Published, "-")
		if ranged {
			v.warn("ports", "has the range %s for one port, of which the first is used", given.Published)
		}
		name := fmt.Sprint("p", given.Target)
		port := v.to.Ports[name]
		port.Target = int(given.Target)
		if given.Mode == "host" || direct {
			static, _ := strconv.Atoi(number)
			if port.Static != 0 && port.Static != static {
				name, port = name+"-"+number, foreign.Port{Target: port.Target}
			}
			port.Static = static
			if bound(given.HostIP) {
				v.refuse("ports", "cannot be bound to %s alone in the mode host: remove the address, or the mode", given.HostIP)
			}
		} else {
			v.publish(&port, number, given.Protocol, given.HostIP)
		}
		v.to.Ports[name] = port
	}
	for name, network := range v.from.Networks {
		if v.Networks[name].External {
			v.Warn(v.at("networks", name), "the network %s is external, and is not joined: reach another stack's published ports at SERVICE.NAMESPACE.troupe", name)
		} else if v.Networks[name].Internal || len(v.Networks) > 1 {
			v.Warn(v.at("networks"), "networks isolate nothing: a namespace has one, which reaches the outside")
		}
		if network != nil {
			v.ignore("networks."+name, map[string]bool{
				"aliases": len(network.Aliases) > 0, "ipv4_address": network.Ipv4Address != "", "ipv6_address": network.Ipv6Address != "",
				"mac_address": network.MacAddress != "", "driver_opts": len(network.DriverOpts) > 0,
			})
		}
		if settings := v.Networks[name]; len(settings.DriverOpts) > 0 || len(settings.Ipam.Config) > 0 {
			v.Warn(v.at("networks", name), "the options and addresses of the network %s are ignored", name)
		}
	}
}

func bound(address string) bool { return address != "" && address != "0.0.0.0" && address != "::" }

// needsOwnPorts reports whether other services use a port that publishing would hide, since the name of a service
// with published ports leads to those alone. It can do without them if its tasks need not share a number on a node.
func (v *service) needsOwnPorts() bool {
	var published []string
	hidden, numbered := false, false
	for _, port := range v.from.Ports {
		if bound(port.HostIP) {
			return false
		}
		if port.Mode != "host" {
			published = append(published, port.Published)
			hidden = hidden || port.Published != fmt.Sprint(port.Target)
			numbered = numbered || port.Published != "" && port.Published != "0"
		}
	}
	if len(published) == 0 || v.to.Global || numbered && !v.to.Single() {
		return false
	}
	called, ports := v.callers()
	hidden = hidden || slices.ContainsFunc(v.from.Expose, func(port string) bool { return !slices.Contains(published, port) })
	if len(ports) > 0 {
		return slices.ContainsFunc(ports, func(port string) bool { return !slices.Contains(published, port) })
	}
	// A port with no number of its own is written for the other services, whose images may know the name.
	return hidden && (called || !numbered && len(v.Services) > 1)
}

// callers reports whether another service depends on this one or names it, and returns the ports that any names with it.
func (v *service) callers() (called bool, ports []string) {
	address := regexp.MustCompile(`(?:^|[\s=@,"']|//)` + regexp.QuoteMeta(v.from.Name) + `(?::(\d+)|$|[\s/,"'])`)
	for name, other := range v.Services {
		if name == v.from.Name {
			continue
		}
		_, depends := other.DependsOn[v.from.Name]
		called = called || depends
		texts := slices.Concat([]string(other.Command), other.Entrypoint, slices.Collect(maps.Values(v.environments[name])))
		for _, match := range address.FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
			called = true
			if match[1] != "" {
				ports = append(ports, match[1])
			}
		}
	}
	return called, ports
}

func (v *service) publish(port *foreign.Port, number, protocol, address string) {
	if number == "" || number == "0" {
		number = "auto"
	}
	if number != strconv.Itoa(port.Target) && len(v.Services) > 1 {
		v.warn("ports", "publishes %d as %s, and other services too must reach %s on that port", port.Target, number, v.to.Name)
	}
	protocol = cmp.Or(protocol, "tcp")
	if protocol != "tcp" {
		number += "/" + protocol
	}
	scope := "public"
	if bound(address) {
		scope = "cluster"
		v.warn("ports", "cannot be bound to %s alone: %s is open inside the cluster only", address, number)
	}
	if port.Scope != "cluster" {
		port.Scope = scope
	}
	if !slices.Contains(port.Publish, number) {
		port.Publish = append(port.Publish, number)
	}
}

// reachable reports whether a workload needs no neighbours: it serves nothing, or serves every node.
func reachable(w *foreign.Workload) bool {
	return w.Job || slices.ContainsFunc(slices.Collect(maps.Values(w.Ports)), func(p foreign.Port) bool { return len(p.Publish) > 0 })
}

// keepTogether puts on one node the services that share a network with one that only its own node can reach.
func (s *stack) keepTogether(workloads map[string]*foreign.Workload) {
	var groups [][]string
	for _, network := range slices.Sorted(maps.Keys(s.Networks)) {
		var group []string
		for name, w := range workloads {
			if _, joined := s.Services[name].Networks[network]; joined && !w.Global {
				group = append(group, name)
			}
		}
		if len(group) < 2 || !slices.ContainsFunc(group, func(name string) bool { return !reachable(workloads[name]) }) {
			continue
		}
		groups = slices.DeleteFunc(groups, func(other []string) bool {
			overlaps := slices.ContainsFunc(other, func(name string) bool { return slices.Contains(group, name) })
			if overlaps {
				group = append(group, other...)
			}
			return overlaps
		})
		slices.Sort(group)
		groups = append(groups, slices.Compact(group))
	}
	for _, group := range groups {
		s.gather(group, workloads)
	}
}

// leadsBetter prefers the service whose node matters, and then one that is meant to keep running, since the
// others stop with it.
func leadsBetter(w, other *foreign.Workload) bool {
	lasting := func(w *foreign.Workload) int {
		switch {
		case w.Restart.Condition == "":
			return 2
		case len(w.Ports) > 0 || w.Health != nil:
			return 1
		}
		return 0
	}
	constraints := len(w.Placement.Constraints) - len(other.Placement.Constraints)
	return cmp.Or(constraints, lasting(w)-lasting(other)) > 0
}

// gather makes a group follow one of its members, which must have one task and wait for nothing.
func (s *stack) gather(group []string, workloads map[string]*foreign.Workload) {
	const reason = "%s share a private network, and Troupe has none across nodes"
	var leader *foreign.Workload
	for _, name := range group {
		if w := workloads[name]; w.Single() && len(w.After) == 0 && (leader == nil || leadsBetter(w, leader)) {
			leader = w
		}
	}
	names := strings.Join(group, ", ")
	if leader == nil {
		s.Warn(workloads[group[0]].At, reason+": none has one replica and no depends_on for the others to follow, so constrain them to one node.hostname, or publish their ports", names)
		return
	}
	s.Warn(leader.At, reason+", so they are kept on the node of %s", names, leader.Name)
	for _, name := range group {
		if w := workloads[name]; w != leader {
			w.Placement.With = []string{leader.Name}
			if len(w.Placement.Conflicts) > 0 && !w.Single() {
				s.Warn(w.At, "%s: max_replicas_per_node leaves all but one replica waiting on that one node", name)
			}
		}
	}
}
