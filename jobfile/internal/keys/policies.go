package keys

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

func restart(job bool) kind[*messages.RestartPolicy] {
	return record("{condition: on-failure, max_attempts: 3}", func(p *messages.RestartPolicy) []descriptor {
		return []descriptor{
			key("condition", &p.Condition, restartCondition(job),
				"Which ends of a task lead to another: `any`, `on-failure` or `none`. A job cannot have `any`. "+
					"Default: `any` for services, `on-failure` for jobs."),
			key("max_attempts", &p.MaxAttempts, optional(count(0, 10_000)),
				"Runs of a slot, the first included, up to 10,000. 0 is no limit. So a job retries only if this "+
					"is set. Default: 0 for services, 1 for jobs."),
			key("window", &p.Window, duration, "Only runs that ended within this time count towards `max_attempts`."),
			key("delay", &p.Delay, duration, "The wait before a restart. Default: `100ms`, or `max_delay` if less."),
			key("max_delay", &p.MaxDelay, duration,
				"The longest wait. Default: `1m` (`2s` for shards), or `delay` if more."),
			key("fatal_exit_codes", &p.FatalExitCodes, listOf(exitCode),
				"Exit codes, from 1 to 255, that fail the slot at once."),
			key("memory_factor", &p.MemoryFactor, factor,
				"For a job: after a task has run out of memory, the next of its slot gets this many times as much, "+
					"up to 16. Default: 1."),
		}
	})
}

func restartCondition(job bool) kind[messages.RestartCondition] {
	k := choice(map[string]messages.RestartCondition{
		"any":        messages.RestartCondition_RESTART_CONDITION_ANY,
		"on-failure": messages.RestartCondition_RESTART_CONDITION_ON_FAILURE,
		"none":       messages.RestartCondition_RESTART_CONDITION_NONE,
	})
	if !job {
		return k
	}
	k.schema = func() shape { return enum("none", "on-failure") }
	return k.then(func(f tree.Field, condition messages.RestartCondition) error {
		if condition != messages.RestartCondition_RESTART_CONDITION_ANY {
			return nil
		}
		return f.Errorf("any is only for services, since a job's slot is done once it succeeds: use on-failure or none")
	})
}

var factor = scalar(types("number", "string").self, func(f tree.Field) (float64, error) {
	value, err := strconv.ParseFloat(strings.TrimSpace(f.Text), 64)
	if err != nil || value == 0 {
		return 0, f.Want("a number from 1 up, such as 1.5")
	}
	return value, nil
})

var exitCode = scalar(integer(1, 255), func(f tree.Field) (int32, error) {
	code, err := readCount(f, 0)
	return int32(code), err
})

// The words for how an update goes. They are Swarm's too.
var (
	UpdateOrders = map[string]messages.UpdateOrder{
		"start-first": messages.UpdateOrder_UPDATE_ORDER_START_FIRST,
		"stop-first":  messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST,
	}
	UpdateFailures = map[string]messages.UpdateFailure{
		"rollback": messages.UpdateFailure_UPDATE_FAILURE_ROLLBACK,
		"pause":    messages.UpdateFailure_UPDATE_FAILURE_PAUSE,
		"continue": messages.UpdateFailure_UPDATE_FAILURE_CONTINUE,
	}
)

func updateKeys(p *messages.UpdatePolicy) []descriptor {
	return []descriptor{
		key("order", &p.Order, choice(UpdateOrders),
			"`start-first` or `stop-first`. Default: `start-first` [where that is safe](updates.md#the-order)."),
		key("parallelism", &p.Parallelism, optional(count(0, noLimit)),
			"The slots that are updated at once. 0 is all of them. Default: 1, or for actors a quarter."),
		key("deadline", &p.Deadline, duration, "The time that each new task has to become healthy. Default: `5m`."),
		key("min_healthy", &p.MinHealthy, duration,
			"The time for which the first new task must stay healthy before the others follow. Default: `10s`."),
		key("on_failure", &p.OnFailure, choice(UpdateFailures),
			"What follows when a new task fails: `rollback`, `pause` or `continue`. Default: `rollback`."),
	}
}

func stopKeys(p *messages.StopPolicy) []descriptor {
	return []descriptor{
		key("signal", &p.Signal, scalar(defined("signal"), readSignal),
			"`TERM`, `INT`, `QUIT`, `HUP`, `KILL`, `USR1`, `USR2`, `WINCH`, `ABRT` or `ALRM`, with or without `SIG`. "+
				"Default: `TERM`, or the image's."),
		key("grace", &p.Grace, duration, "The time from that signal to `KILL`. Default: `10s`."),
		key("drain", &p.Drain, duration,
			"The time that [forwarded connections](networking.md#stopping-without-losing-a-request) get to finish "+
				"before that signal. Default: `5s`, or `stop.grace` if less."),
	}
}

func readSignal(f tree.Field) (string, error) {
	signal := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(f.Text)), "SIG")
	if signal == "" {
		return "", f.Want("the name of a signal, such as TERM")
	}
	return signal, nil
}

var health = record("{http: /healthz, port: http}", healthKeys).
	exclusive("is a second check, and there can be only one of http, tcp, command and actor",
		"http", "tcp", "command", "actor").
	then(checkOnePort)

func healthKeys(h *messages.HealthCheck) []descriptor {
	portName := nonEmpty("the name of one of its ports")
	// The keys tcp and port share a field.
	tcpPort, httpPort := "", h.Port
	if h.GetTcp() {
		tcpPort, httpPort = h.Port, ""
	}
	setPort := func(name string) { h.Port = cmp.Or(h.Port, name) }
	setTCP := func(name string) {
		h.Probe = &messages.HealthCheck_Tcp{Tcp: true}
		setPort(name)
	}
	return []descriptor{
		computed("http", h.GetHttp(), func(path string) { h.Probe = &messages.HealthCheck_Http{Http: path} },
			nonEmpty("a path, such as /healthz"), "A path, a GET of which must get a status below 400."),
		computed("tcp", tcpPort, setTCP, portName, "The name of a port that must take a connection."),
		computed("command", h.GetCommand(),
			func(c *messages.Command) { h.Probe = &messages.HealthCheck_Command{Command: c} },
			command, "A command that must exit with 0. It runs inside the task."),
		computed("actor", h.GetActor(), func(asked bool) { h.Probe = &messages.HealthCheck_Actor{Actor: asked} },
			boolean.withoutZero(), "With `true`, the actor's last report must be that it is healthy."),
		computed("port", httpPort, setPort, portName, "The name of the port for `http`. Default: the only one."),
		key("interval", &h.Interval, duration, "The time between checks. Default: `5s`."),
		key("timeout", &h.Timeout, duration, "A check that takes longer fails. Default: `3s`."),
		key("start_period", &h.StartPeriod, duration,
			"Until the first pass, failures within this time of the start do not count. Default: `30s`."),
		key("retries", &h.Retries, count(1, noLimit),
			"The failures in a row after which the task is stopped. Default: 3."),
		key("on_failure", &h.KeepUnhealthy, toggle("replace", "keep"),
			"With `keep`, a task that fails only loses its traffic until it recovers. Default: `replace`."),
	}
}

// checkOnePort refuses tcp and port if they differ. The check has the port that came first.
func checkOnePort(f tree.Field, h *messages.HealthCheck) error {
	if given := f.Select("tcp", "port"); len(given) > 1 && strings.TrimSpace(given[1].Text) != h.Port {
		return given[1].Errorf("names another port than %s: tcp needs no port beside it", units.Quote(h.Port))
	}
	return nil
}
