package fleet

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/keys"
	"github.com/troupe/troupe/messages"
)

const (
	// defaultTimeout is systemd's for a start and for a stop.
	defaultTimeout = 90 * time.Second
	// stopDue is a file that exists from a successful start until ExecStop runs.
	stopDue = `"$TROUPE_TASK_DIR/.stop-due"`
)

// lifecycle is what a unit runs, in order.
type lifecycle struct {
	pre, start, post, stop, stopped []command
	// oneshot is set if the unit has started only once ExecStart has ended, and remain if it stays active after that.
	oneshot, remain bool
}

// idles reports whether the unit stays active with no process, once its commands have ended.
func (l lifecycle) idles() bool { return l.oneshot && l.remain }

func (u *unit) lifecycle(oneshot, remain bool, prelude string) {
	l := lifecycle{
		pre: u.commands("ExecStartPre"), start: u.commands("ExecStart"), post: u.commands("ExecStartPost"),
		stop: u.commands("ExecStop"), stopped: u.commands("ExecStopPost"), oneshot: oneshot, remain: remain,
	}
	if u.to.IsJob() || remain {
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
	pre, post := script(prelude, l.pre), script(prelude, l.post)
	stop, stopped := script(prelude, l.stop), script(prelude, l.stopped)
	if stop != "" && !l.idles() {
		// systemd also runs ExecStop for a unit that ends by itself, and a stop hook alone would not. So the last hook
		// of the start leaves a file, and post_stop runs ExecStop if the file is still there.
		if post != "" {
			post = markStarted(post)
		} else {
			pre = markStarted(pre)
		}
		stop = "rm -f " + stopDue + "\n" + stop
		stopped = strings.TrimSpace("[ ! -e " + stopDue + " ] || (" + stop + ")\n" + stopped)
	}
	u.to.Hooks = &messages.Hooks{PreStart: hook(pre), PostStart: hook(post), Stop: hook(stop), PostStop: hook(stopped)}
	main := l.start[0]
	if len(l.start) > 1 || main.optional || prelude != "" || strings.Contains(strings.Join(main.argv, ""), "$") {
		u.to.Shell = script(prelude, l.start)
	} else {
		u.to.Argv = main.argv
	}
}

func markStarted(script string) string {
	if script == "" {
		return ": >" + stopDue
	}
	return "(" + script + ") || exit\n: >" + stopDue
}

func hook(script string) []*messages.Command {
	if script == "" {
		return nil
	}
	return []*messages.Command{{Shell: script}}
}

// limitRun gives a job its timeout. TimeoutStartSec limits each command of a start, which for Type=oneshot includes
// ExecStart. RuntimeMaxSec limits the ExecStart of every other type.
func (u *unit) limitRun(l lifecycle) {
	start := u.last("Service", "TimeoutStartSec", "TimeoutSec")
	each, others := u.timeSpan(start), len(l.pre)+len(l.post)
	decisive := start
	var limit time.Duration
	switch {
	case u.to.IsJob() && l.oneshot:
		u.raw("Service", "RuntimeMaxSec")
		limit, others = each, others+len(l.start)-1+len(l.stop)
	case u.to.IsJob():
		decisive = u.last("Service", "RuntimeMaxSec")
		limit, others = u.timeSpan(decisive), len(l.pre)
	}
	if limit == 0 {
		if each != 0 && (others > 0 || l.oneshot) {
			u.Warn(start.at, "%s does not limit the start: its commands may take any time", start.key)
		}
		return
	}
	limit += times(others, cmp.Or(each, defaultTimeout))
	u.to.Timeout = foreign.Duration(limit)
	if others > 0 {
		u.Warn(decisive.at, "%s limits all the commands together, to %s", decisive.key, keys.FormatDuration(limit))
	}
}

// limitStop adds up a grace. systemd gives TimeoutStopSec to each ExecStop command, and once more to the signal.
func (u *unit) limitStop(l lifecycle) {
	o := u.last("Service", "TimeoutStopSec", "TimeoutSec")
	each := defaultTimeout
	if o.value != "" {
		each = cmp.Or(u.timeSpan(o), foreign.Unlimited)
	}
	steps := len(l.stop) + 1
	if l.oneshot && !l.remain {
		steps = 1
	}
	u.to.Stop.Grace = foreign.Duration(times(steps, each))
}

func times(count int, each time.Duration) time.Duration {
	return time.Duration(min(float64(count)*float64(each), float64(foreign.Unlimited)))
}
