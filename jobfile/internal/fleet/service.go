package fleet

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

var limitValue = source.Pattern(`^(\d{1,12}(?:\.\d+)?)\s*(\D?)$`)

func (u *unit) service() {
	to := u.to
	oneshot, remain := u.isOneshot(), u.flag("Service", "RemainAfterExit")
	if remain && to.IsJob() {
		remain = false
		u.Warn(u.last("Service", "RemainAfterExit").at, "RemainAfterExit is ignored with a timer, "+
			"which runs the unit at each tick")
	}
	to.SetMode(to.IsJob() || oneshot && !remain, to.IsGlobal())
	to.User = u.last("Service", "User").value
	if group := u.last("Service", "Group").value; group != "" {
		to.User = cmp.Or(to.User, "root") + ":" + group
	}
	for key, origin := range map[string]string{"user": "User", "workdir": "WorkingDirectory", "stop": "KillSignal"} {
		to.Origins[key] = u.last("Service", origin).at
	}
	u.limits()
	if all := u.raw("Unit", "Description"); len(all) > 0 {
		prefix, instance, _ := strings.Cut(to.Name, "@")
		specifiers := strings.NewReplacer("%i", instance, "%p", prefix, "%n", u.name)
		to.Labels["description"] = specifiers.Replace(unquote(all[len(all)-1].value))
	}
	u.lifecycle(oneshot, remain, strings.TrimSpace(u.environment()+"\n"+u.workingDirectory()))
	u.restart()
	to.Stop.Signal = u.last("Service", "KillSignal").value
	if !to.IsJob() {
		to.Update.Order = messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST
	}
}

func (u *unit) isOneshot() bool {
	kind := u.last("Service", "Type")
	switch strings.ToLower(kind.value) {
	case "":
		return len(u.raw("Service", "ExecStart")) == 0
	case "oneshot":
		return true
	case "simple", "exec", "idle":
	case "notify", "notify-reload", "dbus":
		u.Warn(kind.at, "Type=%s is taken as simple: the unit counts as started once its process runs", kind.value)
	default:
		u.Refuse(kind.at, "Type=%s is not supported, since a task ends with its first process: "+
			"run the program in the foreground", kind.value)
	}
	return false
}

// workingDirectory returns what each script must begin with, if the directory is one that may be missing.
func (u *unit) workingDirectory() (prelude string) {
	o := u.last("Service", "WorkingDirectory")
	dir, optional := strings.CutPrefix(o.value, "-")
	u.to.Workdir = cmp.Or(dir, "/")
	if !strings.HasPrefix(u.to.Workdir, "/") {
		u.Refuse(o.at, "%s must be an absolute path: write a home directory out", o.key)
	}
	if !optional && !strings.Contains(dir, "${TROUPE_") {
		return ""
	}
	u.to.Workdir = "/"
	dir = foreign.QuoteAround(dir, "TROUPE_")
	if optional {
		return "[ ! -e " + dir + " ] || cd " + dir + " || exit"
	}
	return "cd " + dir + " || exit"
}

func (u *unit) limits() {
	read := func(pattern string, keys ...string) (number float64, suffix string) {
		o := u.last("Service", keys...)
		match := limitValue().FindStringSubmatch(o.value)
		if o.value == "" || strings.EqualFold(o.value, "infinity") {
			return 0, ""
		} else if match == nil || !slices.Contains(strings.Split(pattern, "|"), strings.ToUpper(match[2])) {
			u.Warn(o.at, "%s=%s is ignored: write an amount, such as 512M of memory, 50%% of a CPU or 100 tasks",
				o.key, o.value)
			return 0, ""
		}
		u.to.Origins["resources"] = cmp.Or(u.to.Origins["resources"], o.at)
		number, _ = strconv.ParseFloat(match[1], 64)
		return number, strings.ToUpper(match[2])
	}
	// MemoryLimit is the old name. MemoryMax overrides it, in whichever order they come.
	size, suffix := read("|B|K|M|G|T", "MemoryLimit")
	if len(u.raw("Service", "MemoryMax")) > 0 {
		size, suffix = read("|B|K|M|G|T", "MemoryMax")
	}
	percent, _ := read("%", "CPUQuota")
	tasks, _ := read("", "TasksMax")
	size *= map[string]float64{"": 1, "B": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}[suffix]
	u.to.Resources.MemoryBytes = int64(size)
	u.to.Resources.CpuMillis = int64(math.Round(percent * 10))
	u.to.Resources.Processes = foreign.Count(uint64(tasks))
}

func (u *unit) restart() {
	to, o := u.to.Restart, u.last("Service", "Restart")
	switch strings.ToLower(o.value) {
	case "", "no":
		to.Condition = messages.RestartCondition_RESTART_CONDITION_NONE
	case "always":
		if u.to.IsJob() {
			u.Warn(o.at, "Restart=always is taken as on-failure, since a job ends when it succeeds")
		}
	case "on-failure":
		to.Condition = messages.RestartCondition_RESTART_CONDITION_ON_FAILURE
	case "on-abnormal", "on-abort", "on-watchdog":
		to.Condition = messages.RestartCondition_RESTART_CONDITION_ON_FAILURE
		u.Warn(o.at, "Restart=%s is taken as on-failure, so an exit code other than 0 restarts it too", o.value)
	default:
		u.Refuse(o.at, "Restart=%s is not supported: use no, always or on-failure", o.value)
	}
	u.to.SetDelay(u.timeSpan(u.last("Service", "RestartSec")))
	u.startLimit()
}

// startLimit gives a service a limit only if it has one written. A job has systemd's default, so that it can fail.
func (u *unit) startLimit() {
	const (
		defaultBurst    = "5"
		defaultInterval = 10 * time.Second
		defaultDelay    = 100 * time.Millisecond
	)
	to := u.to.Restart
	burst := cmp.Or(u.last("Unit", "StartLimitBurst"), u.last("Service", "StartLimitBurst"))
	interval := cmp.Or(u.last("Unit", "StartLimitIntervalSec", "StartLimitInterval"),
		u.last("Service", "StartLimitInterval"))
	count, err := strconv.ParseUint(cmp.Or(burst.value, defaultBurst), 10, 32)
	window := defaultInterval
	if interval.value != "" {
		window = u.timeSpan(interval)
	}
	off := count == 0 || window == 0 && !strings.EqualFold(interval.value, "infinity")
	switch {
	case err != nil:
		u.Refuse(burst.at, "%s must be a number", burst.key)
	case to.Condition == messages.RestartCondition_RESTART_CONDITION_NONE:
	case off && u.to.IsJob():
		to.MaxAttempts = new(uint32(0))
	case !off && (u.to.IsJob() || burst.value+interval.value != ""):
		to.MaxAttempts = new(uint32(count))
		to.Window = foreign.Duration(window)
		// A delay that grew would spread the starts too thin to reach the limit.
		u.to.SetDelay(cmp.Or(to.Delay.AsDuration(), defaultDelay))
	}
}

// nameOf returns the name in Troupe of a unit, or a pattern for such names.
func nameOf(unit string) string {
	return strings.TrimSuffix(strings.TrimSuffix(unit, ".service"), ".timer")
}

func (u *unit) placement(to *foreign.Workload) {
	const section = "X-Fleet"
	to.SetMode(to.IsJob(), u.flag(section, "Global") || to.IsGlobal())
	for _, o := range u.each(section, "MachineID", "X-ConditionMachineID", "X-ConditionMachineBootID") {
		if to.Placement.Node != "" {
			u.Warn(o.at, "%s=%s is ignored, since only the first machine counts", o.key, o.value)
			continue
		}
		to.Placement.Node = o.value
		u.Warn(o.at, "%s is taken as a node's name: see that one is named %s", o.key, o.value)
	}
	for _, o := range u.each(section, "MachineOf", "X-ConditionMachineOf") {
		// A timer and its service are one job.
		if name := nameOf(o.value); IsUnit(name) {
			u.Refuse(o.at, "%s names %s, and Troupe runs only services and timers: "+
				"label the nodes that have it, and use MachineMetadata", o.key, name)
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
		value = strings.TrimPrefix(value, "=")
		if key == "" || value == "" || strings.ContainsAny(key, "<>") {
			u.Refuse(o.at, "%s must be KEY=VALUE or KEY!=VALUE: labels are not compared by size", o.key)
		} else if key, negated := strings.CutSuffix(key, "!"); negated {
			to.Constrain("labels."+key, false, value)
		} else {
			if values[key] == nil {
				keys = append(keys, key)
			}
			values[key] = append(values[key], value)
		}
	}
	for _, key := range keys {
		to.Constrain("labels."+key, true, values[key]...)
	}
}

// orderStarts says which units wait for which. A unit that is neither among them nor named in MachineOf is taken for
// one of the host's.
func orderStarts(units []*unit) {
	byName := map[string]*foreign.Workload{}
	for _, u := range units {
		byName[u.to.Name] = u.to
	}
	// After and Before are read first, so that it is a mere dependency that is dropped where the two make a cycle.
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
		u.Warn(o.at, "%s is not among these units, so it is taken for one of the host's, "+
			"which nothing starts or waits for", o.value)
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
	case byName[earlier] != nil && byName[earlier].Schedule != nil:
		u.Warn(o.at, "%s=%s does not order the start, since %s runs only when its timer says", o.key, o.value, earlier)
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
	leadsToOther := func(next string) bool { return follows(next, other, byName, seen) }
	return slices.ContainsFunc(slices.Concat(w.After, w.Placement.With), leadsToOther)
}
