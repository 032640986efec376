package jobfile

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

var (
	orders = map[string]messages.UpdateOrder{
		"start-first": messages.UpdateOrder_UPDATE_ORDER_START_FIRST,
		"stop-first":  messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST,
	}
	updateFailures = map[string]messages.UpdateFailure{
		"rollback": messages.UpdateFailure_UPDATE_FAILURE_ROLLBACK,
		"pause":    messages.UpdateFailure_UPDATE_FAILURE_PAUSE,
		"continue": messages.UpdateFailure_UPDATE_FAILURE_CONTINUE,
	}
	healthFailures = map[string]bool{"replace": false, "keep": true}
	overlaps       = map[string]bool{"forbid": false, "replace": true}
)

// addScheduleKeys adds the keys that make a job recur.
func (k keys) addScheduleKeys(spec *messages.ServiceSpec) {
	schedule := &messages.Schedule{}
	for key, read := range (keys{
		"schedule": into(&schedule.Cron, func(f field) (string, error) { return f.filled(`a schedule in quotes, such as "0 3 * * *"`) }),
		"timezone": into(&schedule.Timezone, func(f field) (string, error) { return f.filled("a time zone, such as Europe/Paris") }),
		"overlap":  into(&schedule.Replace, func(f field) (bool, error) { return choice(f, overlaps) }),
	}) {
		k[key] = func(f field) error {
			spec.Schedule = schedule
			return read(f)
		}
	}
}

func readUpdate(f field) (*messages.UpdatePolicy, error) {
	policy := &messages.UpdatePolicy{}
	return policy, schema{example: "{order: start-first, parallelism: 1}", keys: keys{
		"order":       into(&policy.Order, func(f field) (messages.UpdateOrder, error) { return choice(f, orders) }),
		"parallelism": into(&policy.Parallelism, field.optionalCount),
		"deadline":    into(&policy.Deadline, field.duration),
		"min_healthy": into(&policy.MinHealthy, field.duration),
		"on_failure":  into(&policy.OnFailure, func(f field) (messages.UpdateFailure, error) { return choice(f, updateFailures) }),
	}}.read(f)
}

func readHealth(f field) (*messages.HealthCheck, error) {
	check := &messages.HealthCheck{}
	only := func(read func(field) error) func(field) error {
		return func(f field) error {
			if check.Probe != nil {
				return f.errorf("is a second check, and there can be only one of http, tcp, command and actor")
			}
			return read(f)
		}
	}
	port := func(f field) error {
		name, err := f.filled("the name of one of its ports")
		if err == nil && cmp.Or(check.Port, name) != name {
			return f.errorf("names another port than %s: tcp needs no port beside it", quote(check.Port))
		}
		check.Port = name
		return err
	}
	return check, schema{example: "{http: /healthz, port: http}", keys: keys{
		"http": only(func(f field) error {
			path, err := f.filled("a path, such as /healthz")
			check.Probe = &messages.HealthCheck_Http{Http: path}
			return err
		}),
		"tcp": only(func(f field) error {
			check.Probe = &messages.HealthCheck_Tcp{Tcp: true}
			return port(f)
		}),
		"command": only(func(f field) error {
			command, err := readProgram(f)
			check.Probe = &messages.HealthCheck_Command{Command: command}
			return err
		}),
		"actor": only(func(f field) error {
			asked, err := f.boolean()
			check.Probe = &messages.HealthCheck_Actor{Actor: asked}
			return err
		}),
		"port":         port,
		"interval":     into(&check.Interval, field.duration),
		"timeout":      into(&check.Timeout, field.duration),
		"start_period": into(&check.StartPeriod, field.duration),
		"retries":      into(&check.Retries, field.positive),
		"on_failure":   into(&check.KeepUnhealthy, func(f field) (bool, error) { return choice(f, healthFailures) }),
	}}.read(f)
}

func (s spelling) addLifecycle(spec *messages.ServiceSpec) {
	if policy := spec.Update; !spec.IsJob() || policy != nil {
		s["update.order"] = spellChoice(orders, policy.GetOrder())
		s["update.parallelism"] = fmt.Sprint(policy.Slots())
		s["update.deadline"] = spellDuration(durationpb.New(policy.Limit()))
		s["update.min_healthy"] = spellDuration(durationpb.New(policy.MinHealthyTime()))
		s["update.on_failure"] = spellChoice(updateFailures, policy.Failing())
	}
	if schedule := spec.Schedule; schedule != nil {
		s["schedule"], s["timezone"], s["overlap"] = spellText(schedule.Cron), spellFilled(schedule.Timezone), spellChoice(overlaps, schedule.Replace)
	}
	check := spec.Template.GetHealth()
	if check == nil {
		return
	}
	s["health.http"] = spellFilled(check.GetHttp())
	s["health.command"] = spellProgram(check.GetCommand())
	if check.GetActor() {
		s["health.actor"] = "true"
	}
	if check.GetTcp() {
		s["health.tcp"] = spellText(check.Port)
	} else {
		s["health.port"] = spellFilled(check.Port)
	}
	s["health.interval"], s["health.timeout"] = spellDuration(check.Interval), spellDuration(check.Timeout)
	s["health.start_period"], s["health.retries"] = spellDuration(check.StartPeriod), spellNumber(check.Retries)
	s["health.on_failure"] = spellChoice(healthFailures, check.KeepUnhealthy)
}
