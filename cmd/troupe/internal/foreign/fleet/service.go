package fleet

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/foreign"
)

var limitValue = foreign.Pattern(`^(\d{1,12}(?:\.\d+)?)\s*(\D?)$`)

func (u *unit) service() {
	to := u.to
	kind, remain := u.last("Service", "Type"), u.flag("Service", "RemainAfterExit")
	switch strings.ToLower(kind.value) {
	case "", "simple", "exec", "idle":
	case "oneshot":
		to.Job = to.Job || !remain
	case "notify", "notify-reload", "dbus":
		u.Warn(kind.at, "Type=%s is taken as simple: the unit counts as started once its process runs", kind.value)
	default:
		u.Refuse(kind.at, "Type=%s is not supported, since a task ends with its first process: run the program in the foreground", kind.value)
	}
	if remain && (to.Job || !strings.EqualFold(kind.value, "oneshot")) {
		remain = false
		u.Warn(u.last("Service", "RemainAfterExit").at, "RemainAfterExit is honoured only with Type=oneshot and no timer: ExecStop runs when a running task is stopped")
	}
	to.User = u.last("Service", "User").value
	if group := u.last("Service", "Group").value; group != "" {
		to.User = cmp.Or(to.User, "root") + ":" + group
	}
	dir := u.last("Service", "WorkingDirectory")
	if to.Workdir = cmp.Or(strings.TrimPrefix(dir.value, "-"), "/"); !strings.HasPrefix(to.Workdir, "/") {
		u.Refuse(dir.at, "%s must be an absolute path: write a home directory out", dir.key)
	}
	for key, origin := range map[string]string{"user": "User", "workdir": "WorkingDirectory", "stop": "KillSignal"} {
		to.Origins[key] = u.last("Service", origin).at
	}
	u.limits()
	if description := u.raw("Unit", "Description"); len(description) > 0 {
		prefix, instance, _ := strings.Cut(to.Name, "@")
		to.Labels["description"] = strings.NewReplacer("%i", instance, "%p", prefix, "%n", u.name).Replace(unquote(description[0].value))
	}
	u.exec(remain)
	u.restart()
	to.Stop.Signal = u.last("Service", "KillSignal").value
	stop := u.last("Service", "TimeoutStopSec", "TimeoutSec")
	if to.Stop.Grace = u.span(stop); to.Stop.Grace == 0 {
		if to.Stop.Grace = foreign.Duration(90 * time.Second); stop.value != "" {
			u.Warn(stop.at, "%s cannot be without a limit: a task that is stopped gets %s", stop.key, to.Stop.Grace)
		}
	}
	start := u.last("Service", "TimeoutStartSec", "TimeoutSec")
	if limit := u.span(start); to.Job {
		to.Timeout = cmp.Or(u.span(u.last("Service", "RuntimeMaxSec")), limit)
	} else if limit != 0 {
		u.Warn(start.at, "%s does not limit a service's start: its ExecStartPre commands may take any time", start.key)
	}
	if !to.Job {
		to.Update.Order = "stop-first"
	}
}

func (u *unit) limits() {
	read := func(pattern string, keys ...string) (number float64, suffix string) {
		o := u.last("Service", keys...)
		match := limitValue().FindStringSubmatch(o.value)
		if o.value == "" || strings.EqualFold(o.value, "infinity") {
			return 0, ""
		} else if match == nil || !slices.Contains(strings.Split(pattern, "|"), strings.ToUpper(match[2])) {
			u.Warn(o.at, "%s=%s is ignored: write an amount, such as 512M of memory, 50%% of a CPU or 100 tasks", o.key, o.value)
			return 0, ""
		}
		u.to.Origins["resources"] = cmp.Or(u.to.Origins["resources"], o.at)
		number, _ = strconv.ParseFloat(match[1], 64)
		return number, strings.ToUpper(match[2])
	}
	size, suffix := read("|K|M|G|T", "MemoryMax", "MemoryLimit")
	percent, _ := read("%", "CPUQuota")
	tasks, _ := read("", "TasksMax")
	size *= map[string]float64{"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}[suffix]
	u.to.Resources = foreign.Resources{Memory: foreign.Bytes(size), CPU: math.Round(percent*10) / 1000, Processes: int(tasks)}
}

func (u *unit) restart() {
	to, o := &u.to.Restart, u.last("Service", "Restart")
	switch strings.ToLower(o.value) {
	case "", "no":
		to.Condition = "none"
	case "always":
	case "on-failure":
		to.Condition = "on-failure"
	case "on-abnormal", "on-abort", "on-watchdog":
		to.Condition = "on-failure"
		u.Warn(o.at, "Restart=%s is taken as on-failure, so an exit code other than 0 restarts it too", o.value)
	default:
		u.Refuse(o.at, "Restart=%s is not supported: use no, always or on-failure", o.value)
	}
	to.Delay = u.span(u.last("Service", "RestartSec"))
	to.MaxDelay = to.Delay
	const defaultBurst, defaultInterval = 5, 10 * time.Second
	burst := cmp.Or(u.last("Unit", "StartLimitBurst"), u.last("Service", "StartLimitBurst"))
	interval := cmp.Or(u.last("Unit", "StartLimitIntervalSec", "StartLimitInterval"), u.last("Service", "StartLimitInterval"))
	count, err := strconv.Atoi(cmp.Or(burst.value, strconv.Itoa(defaultBurst)))
	switch window := u.span(interval); {
	case err != nil:
		u.Refuse(burst.at, "%s must be a number", burst.key)
	case to.Condition == "none":
	case window != 0, interval.value == "" && burst.value != "":
		to.MaxAttempts, to.Window = &count, cmp.Or(window, foreign.Duration(defaultInterval))
	case u.to.Job:
		to.MaxAttempts = new(0)
	}
}

// nameOf returns the name in Troupe of a unit, or a pattern for such names.
func nameOf(unit string) string {
	return strings.TrimSuffix(strings.TrimSuffix(unit, ".service"), ".timer")
}

func (u *unit) placement(to *foreign.Workload) {
	const section = "X-Fleet"
	to.Global = u.flag(section, "Global") || to.Global
	for _, o := range u.each(section, "MachineID", "X-ConditionMachineID", "X-ConditionMachineBootID") {
		to.Placement.Node = o.value
		u.Warn(o.at, "%s is taken as a node's name: see that one is named %s", o.key, o.value)
	}
	for _, o := range u.each(section, "MachineOf", "X-ConditionMachineOf") {
		// A timer and its service are one job.
		if name := nameOf(o.value); IsUnit(name) {
			u.Refuse(o.at, "%s names %s, and Troupe runs only services and timers: label the nodes that have it, and use MachineMetadata", o.key, name)
		} else if name != to.Name && !slices.Contains(to.Placement.With, name) {
			to.Placement.With = append(to.Placement.With, name)
		}
	}
	for _, o := range u.each(section, "Conflicts", "X-Conflicts") {
		to.Placement.Conflicts = append(to.Placement.Conflicts, nameOf(o.value))
		// In fleet, web.* matches web.service.
		if name, ok := strings.CutSuffix(o.value, ".*"); ok {
			to.Placement.Conflicts = append(to.Placement.Conflicts, name)
		}
	}
	for _, o := range u.each(section, "Replaces") {
		to.Placement.Replaces = append(to.Placement.Replaces, nameOf(o.value))
	}
	var keys []string
	values := map[string][]string{}
	for _, o := range u.each(section, "MachineMetadata", "X-ConditionMachineMetadata") {
		key, value, _ := strings.Cut(o.value, "=")
		if key == "" || value == "" || strings.ContainsAny(key, "<>") {
			u.Refuse(o.at, "%s must be KEY=VALUE or KEY!=VALUE: labels are not compared by size", o.key)
		} else if key, negated := strings.CutSuffix(key, "!"); negated {
			to.Placement.Constraints = append(to.Placement.Constraints, foreign.Constraint("labels."+key, false, value))
		} else if values[key] = append(values[key], value); !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		to.Placement.Constraints = append(to.Placement.Constraints, foreign.Constraint("labels."+key, true, values[key]...))
	}
}

// relate orders the units. One that is not among them, and is no partner, is taken for the host's.
func relate(units []*unit) {
	byName := map[string]*foreign.Workload{}
	for _, u := range units {
		byName[u.to.Name] = u.to
	}
	// The order that is asked for comes first, so that a dependency which would make a cycle of it gives way.
	for _, keys := range [][]string{{"After", "Before"}, {"Requires", "BindsTo", "BindTo", "Requisite", "Wants"}} {
		for _, u := range units {
			for _, o := range u.each("Unit", keys...) {
				u.depend(o, byName)
			}
		}
	}
}

func (u *unit) depend(o option, byName map[string]*foreign.Workload) {
	key, name := strings.ToLower(o.key), nameOf(o.value)
	partner := slices.Contains(u.to.Placement.With, name)
	later, earlier := u.to, name
	switch {
	case name == u.to.Name:
		return
	case byName[name] == nil && (!partner || key == "before"):
		u.Warn(o.at, "%s is not among these units, so it is taken for one of the host's, which nothing starts or waits for", o.value)
		return
	case key == "wants":
		return
	case key == "before":
		later, earlier = byName[name], u.to.Name
	case strings.HasPrefix(key, "bind") && !partner:
		u.Warn(o.at, "%s=%s only orders the start: add MachineOf for this unit to stop with it", o.key, o.value)
	}
	switch {
	case slices.Contains(later.After, earlier):
	case !follows(earlier, later.Name, byName, map[string]bool{}):
		later.After = append(later.After, earlier)
	default:
		u.Warn(o.at, "%s=%s does not order the start, since %s itself follows %s", o.key, o.value, earlier, later.Name)
	}
}

// follows reports whether a workload must wait for another to be placed or to start.
func follows(name, other string, byName map[string]*foreign.Workload, seen map[string]bool) bool {
	w := byName[name]
	if name == other || w == nil || seen[name] {
		return name == other
	}
	seen[name] = true
	return slices.ContainsFunc(slices.Concat(w.After, w.Placement.With), func(next string) bool { return follows(next, other, byName, seen) })
}
