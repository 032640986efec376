package compose

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
)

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
		if network != nil {
			for _, alias := range network.Aliases {
				check("networks."+name+".aliases", alias, others, v.from.Name)
			}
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
