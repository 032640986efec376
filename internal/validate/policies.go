package validate

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/cron"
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

func validateSchedule(s *messages.ServiceSpec) *Error {
	switch {
	case s.Schedule == nil:
		return nil
	case !s.IsJob():
		return invalid("schedule", "is only for jobs")
	case s.Schedule.Cron == "":
		return invalid("schedule", "is needed beside timezone or overlap")
	case s.Loaded:
		return invalid("state", "cannot be loaded with a schedule, which has no tasks between its runs")
	}
	zone, err := cron.Zone(s.Schedule.Timezone)
	if err != nil {
		return errorAt("timezone", err)
	}
	_, err = cron.Parse(s.Schedule.Cron, zone)
	return errorAt("schedule", err)
}

func validateRestartPolicy(p *messages.RestartPolicy) *Error {
	if p == nil {
		return nil
	}
	if _, known := messages.RestartCondition_name[int32(p.Condition)]; !known {
		return invalid("restart.condition", "must be any, on-failure or none")
	}
	if p.GetMaxAttempts() > maxAttempts {
		return invalid("restart.max_attempts", "is at most %d, or 0 for no limit", maxAttempts)
	}
	for _, code := range p.FatalExitCodes {
		if code < 1 || code > maxExitCode {
			return invalid("restart.fatal_exit_codes", "an exit code is from 1 to %d, not %d", maxExitCode, code)
		}
	}
	if p.MaxDelay != nil && p.MaxDelay.AsDuration() < p.Delay.AsDuration() {
		return invalid("restart.max_delay", "%v is less than the delay of %v", p.MaxDelay.AsDuration(),
			p.Delay.AsDuration())
	}
	return cmp.Or(
		validateDuration("restart.delay", p.Delay),
		validateDuration("restart.max_delay", p.MaxDelay),
		validateDuration("restart.window", p.Window),
	)
}

func validateUpdate(s *messages.ServiceSpec) *Error {
	p := s.Update
	_, order := messages.UpdateOrder_name[int32(p.GetOrder())]
	_, failure := messages.UpdateFailure_name[int32(p.GetOnFailure())]
	switch {
	case p == nil:
		return nil
	case s.IsJob():
		return invalid("update", "is only for services")
	case s.Gang:
		return invalid("update", "cannot be set with gang, whose tasks are all replaced together")
	case !order:
		return invalid("update.order", "must be start-first or stop-first")
	case !failure:
		return invalid("update.on_failure", "must be rollback, pause or continue")
	case p.Order == messages.UpdateOrder_UPDATE_ORDER_START_FIRST && s.Template.Exclusive():
		return invalid("update.order",
			"cannot be start-first with a slot's own volume or on_disconnect: stop, which allow only one task of a "+
				"slot at a time")
	}
	return cmp.Or(validatePositive("update.deadline", p.Deadline), validateDuration("update.min_healthy", p.MinHealthy))
}
