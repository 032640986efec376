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
	"github.com/troupe/troupe/jobfile/internal/keys"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

func (v *service) ports() {
	direct := v.needsOwnPorts()
	if direct {
		v.warn("ports",
			"are open on its own node, not on every node, so that the other services reach it on the ports inside")
	}
	for _, given := range v.from.Ports {
		number, _, ranged := strings.Cut(given.Published, "-")
		if ranged {
			v.warn("ports", "has the range %s for one port, of which the first is used", given.Published)
		}
		name := fmt.Sprint("p", given.Target)
		port := cmp.Or(foreign.Find(v.to.Ports, name), &messages.Port{Name: name, Target: given.Target})
		if given.Mode == "host" || direct {
			static, _ := strconv.ParseUint(number, 10, 32)
			if port.Number != 0 && port.Number != uint32(static) {
				port = &messages.Port{Name: name + "-" + number, Target: given.Target}
			}
			port.Number = uint32(static)
			if isOneAddress(given.HostIP) {
				v.refuse("ports", "cannot be bound to %s alone in the mode host: remove the address, or the mode",
					given.HostIP)
			}
		} else {
			v.publish(port, number, given.Protocol, given.HostIP)
		}
		foreign.Put(&v.to.Ports, port)
	}
}

func (v *service) networks() {
	for name, network := range v.from.Networks {
		if v.Networks[name].External {
			v.Warn(v.at("networks", name), "the network %s is external, and is not joined: "+
				"reach another stack's published ports at SERVICE.NAMESPACE.troupe", name)
		} else if v.Networks[name].Internal || len(v.Networks) > 1 {
			v.Warn(v.at("networks"), "networks isolate nothing: a namespace has one, which reaches the outside")
		}
		own := orZero(network)
		v.ignore("networks."+name, map[string]bool{
			"aliases": len(own.Aliases) > 0, "driver_opts": len(own.DriverOpts) > 0,
			"ipv4_address": own.Ipv4Address != "", "ipv6_address": own.Ipv6Address != "",
			"mac_address": own.MacAddress != "",
		})
		if settings := v.Networks[name]; len(settings.DriverOpts) > 0 || len(settings.Ipam.Config) > 0 {
			v.Warn(v.at("networks", name), "the options and addresses of the network %s are ignored", name)
		}
	}
}

func isOneAddress(address string) bool {
	return address != "" && address != "0.0.0.0" && address != "::"
}

// needsOwnPorts reports whether to open the service's ports on its own node instead of publishing them. The name of a
// service with published ports leads only to those, so publishing would hide any other port that its callers use. This
// is possible only if no two of its tasks would need the same number on one node.
func (v *service) needsOwnPorts() bool {
	var published []string
	hidden, numbered := false, false
	for _, port := range v.from.Ports {
		if isOneAddress(port.HostIP) {
			return false
		}
		if port.Mode != "host" {
			published = append(published, port.Published)
			hidden = hidden || port.Published != fmt.Sprint(port.Target)
			numbered = numbered || port.Published != "" && port.Published != "0"
		}
	}
	if len(published) == 0 || v.to.IsGlobal() || numbered && !v.to.IsSingle() {
		return false
	}
	called, ports := v.callers()
	unpublished := func(port string) bool { return !slices.Contains(published, port) }
	if len(ports) > 0 {
		return slices.ContainsFunc(ports, unpublished)
	}
	hidden = hidden || slices.ContainsFunc(v.from.Expose, unpublished)
	// A port with no number of its own is written for the other services, whose images may know the name.
	return hidden && (called || !numbered && len(v.Services) > 1)
}

// callers reports whether another service depends on this one or names it, and returns the ports that are named.
func (v *service) callers() (called bool, ports []string) {
	address := regexp.MustCompile(`(?:^|[\s=@,"']|//)` + regexp.QuoteMeta(v.from.Name) + `(?::(\d+)|$|[\s/,"'])`)
	for name, other := range v.Services {
		if name == v.from.Name {
			continue
		}
		_, depends := other.DependsOn[v.from.Name]
		called = called || depends
		texts := slices.AppendSeq(slices.Concat(other.Command, other.Entrypoint), maps.Values(v.environments[name]))
		for _, match := range address.FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
			called = true
			if match[1] != "" {
				ports = append(ports, match[1])
			}
		}
	}
	return called, ports
}

func (v *service) publish(port *messages.Port, number, protocol, address string) {
	if number == "" || number == "0" {
		number = "auto"
	}
	if number != fmt.Sprint(port.Target) && len(v.Services) > 1 {
		v.warn("ports", "publishes %d as %s, and other services too must reach %s on that port",
			port.Target, number, v.to.Name)
	}
	protocol = cmp.Or(protocol, "tcp")
	if protocol != "tcp" {
		number += "/" + protocol
	}
	publication, ok := keys.ParsePublication(number)
	if !ok {
		v.refuse("ports", "cannot publish %s: use a port from 1 to 65535, with tcp or udp", number)
	}
	if isOneAddress(address) {
		v.warn("ports", "cannot be bound to %s alone: %s is open inside the cluster only", address, number)
	}
	// A port has one scope, so it is public only if all its publications may be.
	public := !isOneAddress(address) && (len(port.Publications) == 0 || port.Publications[0].Public)
	for _, other := range port.Publications {
		other.Public = public
	}
	publication.Public = public
	foreign.AddOnce(&port.Publications, publication)
}

// reachable reports whether its callers can be on any node: it is a job and has none, or it publishes a port.
func reachable(w *foreign.Workload) bool {
	return w.IsJob() || slices.ContainsFunc(w.Ports, func(p *messages.Port) bool { return len(p.Publications) > 0 })
}

// keepTogether puts on one node the services that share a network with one that only its own node can reach.
func (s *stack) keepTogether(workloads map[string]*foreign.Workload) {
	var groups [][]string
	for _, network := range slices.Sorted(maps.Keys(s.Networks)) {
		var group []string
		for name, w := range workloads {
			if _, joined := s.Services[name].Networks[network]; joined && !w.IsGlobal() {
				group = append(group, name)
			}
		}
		unreachable := func(name string) bool { return !reachable(workloads[name]) }
		if len(group) < 2 || !slices.ContainsFunc(group, unreachable) {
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
		s.colocate(group, workloads)
	}
}

// isBetterLeader reports whether w is the better service for a group to follow. It prefers the one with more
// constraints, and then one that is meant to keep running, since the others stop with it.
func isBetterLeader(w, other *foreign.Workload) bool {
	lasting := func(w *foreign.Workload) int {
		switch {
		case w.Restart.Condition == messages.RestartCondition_RESTART_CONDITION_UNSPECIFIED:
			return 2
		case len(w.Ports) > 0 || w.Health != nil:
			return 1
		}
		return 0
	}
	constraints := len(w.Placement.Constraints) - len(other.Placement.Constraints)
	return cmp.Or(constraints, lasting(w)-lasting(other)) > 0
}

// colocate makes a group follow one of its members, which must have one task and wait for nothing.
func (s *stack) colocate(group []string, workloads map[string]*foreign.Workload) {
	const reason = "%s share a private network, and Troupe has none across nodes"
	var leader *foreign.Workload
	for _, name := range group {
		if w := workloads[name]; w.IsSingle() && len(w.After) == 0 && (leader == nil || isBetterLeader(w, leader)) {
			leader = w
		}
	}
	names := strings.Join(group, ", ")
	if leader == nil {
		s.Warn(workloads[group[0]].At, reason+": none has one replica and no depends_on for the others to follow, "+
			"so constrain them to one node.hostname, or publish their ports", names)
		return
	}
	s.Warn(leader.At, reason+", so they are kept on the node of %s", names, leader.Name)
	for _, name := range group {
		if w := workloads[name]; w != leader {
			w.Placement.With = []string{leader.Name}
			if len(w.Placement.Conflicts) > 0 && !w.IsSingle() {
				s.Warn(w.At, "%s: max_replicas_per_node leaves all but one replica waiting on that one node", name)
			}
		}
	}
}

var hostVariable = source.Pattern(`(?i)HOST|ADDR|SERVER`)

// usesHost reports whether a service's command or variables have a name where only a host's can stand.
func (s *stack) usesHost(service, host string) bool {
	name := regexp.QuoteMeta(host)
	address := regexp.MustCompile(`(?:(?://|@)` + name + `(?::\d+)?|(?:^|[\s=,"'])` + name + `:\d+)` +
		`(?:$|[\s/,;?"'])`)
	for variable, value := range s.environments[service] {
		if value == host && hostVariable().MatchString(variable) || address.MatchString(value) {
			return true
		}
	}
	config := s.Services[service]
	return slices.ContainsFunc(slices.Concat(config.Command, config.Entrypoint), address.MatchString)
}

// checkHostNames refuses the names that would lead nowhere, if a service is seen to use them.
func (v *service) checkHostNames() {
	own, all := []string{v.from.Name}, slices.Sorted(maps.Keys(v.Services))
	check := func(key, host string, callers []string, remedy string) {
		for _, caller := range callers {
			if host != "" && !slices.Contains(all, host) && v.usesHost(caller, host) {
				v.refuse(key, "is not supported, and %s would not find %s: use %s there", caller, host, remedy)
			}
		}
	}
	others := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == v.from.Name })
	check("container_name", v.from.ContainerName, others, v.from.Name)
	check("hostname", v.from.Hostname, others, v.from.Name)
	for name, network := range v.from.Networks {
		for _, alias := range orZero(network).Aliases {
			check("networks."+name+".aliases", alias, others, v.from.Name)
		}
	}
	for _, link := range v.from.Links {
		service, alias, _ := strings.Cut(link, ":")
		check("links", alias, own, service)
	}
	for host := range v.from.ExtraHosts {
		check("extra_hosts", host, own, "its address")
	}
}

// warnOfGlobalCallers says when a task on every node needs a service that only its own nodes reach.
func (s *stack) warnOfGlobalCallers(workloads map[string]*foreign.Workload) {
	for name, caller := range workloads {
		for other, w := range workloads {
			local := !w.IsGlobal() && !reachable(w)
			if caller.IsGlobal() && local && (slices.Contains(caller.After, other) || s.usesHost(name, other)) {
				s.Warn(caller.At, "%s runs on every node, and reaches %s only on those where that runs: "+
					"publish its port", name, other)
			}
		}
	}
}
