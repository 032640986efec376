package fleet

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/jobfile/internal/foreign"
)

const (
	// defaultTimeout is systemd's for a start and for a stop.
	defaultTimeout = foreign.Duration(90 * time.Second)
	// stopDue is a file that exists from a successful start until ExecStop runs.
	stopDue = `"$TROUPE_TASK_DIR/.stop-due"`
)

// lifecycle is what a unit runs, in order.
type lifecycle struct {
	pre, start, post, stop, stopped []command
	// oneshot is set if the unit has started only once ExecStart has ended, and remain if it stays active after that.
	oneshot, remain bool
}

// idles reports whether all its commands end before it is active.
func (l lifecycle) idles() bool { return l.oneshot && l.remain }

func (u *unit) lifecycle(oneshot, remain bool, prelude string) {
	l := lifecycle{
		pre: u.commands("ExecStartPre"), start: u.commands("ExecStart"), post: u.commands("ExecStartPost"),
		stop: u.commands("ExecStop"), stopped: u.commands("ExecStopPost"), oneshot: oneshot, remain: remain,
	}
	if u.to.Job || remain {
		for _, o := range u.raw("Service", "SuccessExitStatus") {
			u.Refuse(o.at, "%s is not supported, so the unit would fail: "+
				"put - before the command, or test its exit code in a shell", o.key)
		}
	}
	hooks := len(l.pre) + len(l.post) + len(l.stop) + len(l.stopped)
	if u.flag("Service", "PermissionsStartOnly") && u.to.User != "" && hooks > 0 {
		u.Refuse(u.last("Service", "PermissionsStartOnly").at,
			"PermissionsStartOnly is not supported, since every command runs as User: remove it, or User")
	}
	switch {
	case len(l.start) == 0 && !l.idles():
		u.Refuse(u.at, "has no ExecStart in [Service]")
		return
	case len(l.start) > 1 && !oneshot:
		u.Refuse(u.at, "has several ExecStart commands, which only Type=oneshot may")
	}
	u.limitRun(l)
	u.limitStop(l)
	u.writeCommands(l, prelude)
}

func (u *unit) writeCommands(l lifecycle, prelude string) {
	stayActive := []command{{argv: []string{"sleep", "2147483647"}}}
	switch {
	case l.idles():
		l.pre, l.start = slices.Concat(l.pre, l.start), stayActive
	case l.remain:
		l.start = slices.Concat(l.start, stayActive)
	case l.oneshot:
		l.start, l.post, l.stop = slices.Concat(l.start, l.post, l.stop), nil, nil
	}
	hooks := foreign.Hooks{
		PreStart: script(prelude, l.pre), PostStart: script(prelude, l.post),
		Stop: script(prelude, l.stop), PostStop: script(prelude, l.stopped),
	}
	if hooks.Stop != "" && !l.idles() {
		alsoStopAfterExit(&hooks)
	}
	u.to.Hooks = hooks
	main := l.start[0]
	u.to.Command = &foreign.Command{Argv: main.argv}
	if len(l.start) > 1 || main.optional || prelude != "" || strings.Contains(strings.Join(main.argv, ""), "$") {
		u.to.Command.Script = script(prelude, l.start)
	}
}

// alsoStopAfterExit has ExecStop run for a unit that ends by itself, as systemd does. A stop hook alone would not.
func alsoStopAfterExit(hooks *foreign.Hooks) {
	started := &hooks.PreStart
	if hooks.PostStart != "" {
		started = &hooks.PostStart
	}
	if *started != "" {
		*started = "(" + *started + ") || exit\n"
	}
	*started += ": >" + stopDue
	hooks.Stop = "rm -f " + stopDue + "\n" + hooks.Stop
	hooks.PostStop = strings.TrimSpace("[ ! -e " + stopDue + " ] || (" + hooks.Stop + ")\n" + hooks.PostStop)
}

// limitRun gives a job its timeout. TimeoutStartSec limits each command of a start, which for Type=oneshot includes
// ExecStart. RuntimeMaxSec limits the ExecStart of every other type.
func (u *unit) limitRun(l lifecycle) {
	start := u.last("Service", "TimeoutStartSec", "TimeoutSec")
	each, others := u.span(start), len(l.pre)+len(l.post)
	source, limit := start, foreign.Duration(0)
	switch {
	case u.to.Job && l.oneshot:
		u.raw("Service", "RuntimeMaxSec")
		limit, others = each, others+len(l.start)-1+len(l.stop)
	case u.to.Job:
		source = u.last("Service", "RuntimeMaxSec")
		limit, others = u.span(source), len(l.pre)
	}
	if limit == 0 {
		if each != 0 && (others > 0 || l.oneshot) {
			u.Warn(start.at, "%s does not limit the start: its commands may take any time", start.key)
		}
		return
	}
	u.to.Timeout = limit + times(others, cmp.Or(each, defaultTimeout))
	if others > 0 {
		u.Warn(source.at, "%s limits all the commands together, to %s", source.key, u.to.Timeout)
	}
}

// limitStop adds up a grace. systemd gives TimeoutStopSec to each ExecStop command, and once more to the signal.
func (u *unit) limitStop(l lifecycle) {
	o := u.last("Service", "TimeoutStopSec", "TimeoutSec")
	each := defaultTimeout
	if o.value != "" {
		each = cmp.Or(u.span(o), foreign.Unlimited)
	}
	steps := len(l.stop) + 1
	if l.oneshot && !l.remain {
		steps = 1
	}
	u.to.Stop.Grace = times(steps, each)
}

func times(count int, each foreign.Duration) foreign.Duration {
	return foreign.Duration(min(float64(count)*float64(each), float64(foreign.Unlimited)))
}
