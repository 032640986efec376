package validate

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

const minCheckInterval = 10 * time.Millisecond

func validateHealth(s *messages.ServiceSpec) *Error {
	h := s.Template.GetHealth()
	switch {
	case h == nil:
		return nil
	case s.IsJob():
		return invalid("health", "is only for services: give a job a timeout")
	case h.Interval != nil && h.Interval.AsDuration() < minCheckInterval:
		return invalid("health.interval", "must be at least %v", minCheckInterval)
	}
	return cmp.Or(
		validateProbe(h, s.Template.Ports),
		validateDuration("health.interval", h.Interval),
		validatePositive("health.timeout", h.Timeout),
		validateDuration("health.start_period", h.StartPeriod),
	)
}

func validateProbe(h *messages.HealthCheck, ports []*messages.Port) *Error {
	key := "health.port"
	switch probe := h.Probe.(type) {
	case *messages.HealthCheck_Http:
		_, err := url.ParseRequestURI(probe.Http)
		if err != nil || probe.Http[0] != '/' || strings.Contains(probe.Http, " ") || syntax.NotText(probe.Http) {
			return invalid("health.http", "%q is not a path such as /healthz", probe.Http)
		}
	case *messages.HealthCheck_Tcp:
		key = "health.tcp"
	case *messages.HealthCheck_Actor:
		if !probe.Actor || h.Port != "" {
			return invalid("health.actor", "is true or left out, and takes no port")
		}
		return nil
	case *messages.HealthCheck_Command:
		argv, shell := probe.Command.GetArgv(), probe.Command.GetShell()
		switch {
		case h.Port != "":
			return invalid(key, "is only for http and tcp")
		case (len(argv) > 0) == (strings.TrimSpace(shell) != "") || len(argv) > 0 && argv[0] == "":
			return invalid("health.command", "is a string, or a list that begins with a program")
		case syntax.NotText(shell) || slices.ContainsFunc(argv, syntax.NotText):
			return invalid("health.command", notTextProblem)
		}
		return nil
	default:
		return invalid("health", "needs one of http, tcp and command")
	}
	isChecked := func(port *messages.Port) bool { return port.GetName() == h.Port }
	switch {
	case len(ports) == 0:
		return invalid("health", "has no port to check: declare one, such as ports: {http: {}}")
	case h.Port == "" && len(ports) > 1:
		return invalid(key, "is needed, to say which of the ports to check")
	case h.Port != "" && !slices.ContainsFunc(ports, isChecked):
		return invalid(key, "%q is not the name of one of its ports, such as %q", h.Port, ports[0].GetName())
	}
	return nil
}

func validatePositive(key string, d *durationpb.Duration) *Error {
	if d != nil && d.AsDuration() == 0 {
		return invalid(key, "must be more than zero; leave it out for the default")
	}
	return validateDuration(key, d)
}
