package nomad

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/foreign"
)

func readJob(job block) {
	kind := cmp.Or(job.word("type"), "service")
	if !slices.Contains([]string{"service", "batch", "system", "sysbatch"}, kind) {
		job.Refuse(job.place("type"), "type must be service, batch, system or sysbatch")
	}
	if centres := job.list("datacenters"); len(centres) > 0 && !slices.Equal(centres, []string{"*"}) && !slices.Equal(centres, []string{"dc1"}) {
		job.Warn(job.place("datacenters"), "datacenters is ignored: to keep to some nodes, label them dc, and add a constraint on ${node.datacenter}")
	}
	groups := append(job.all("group"), job.all("task")...)
	if len(groups) == 0 {
		job.Refuse(job.at, "the job has no group")
	}
	var names []string
	for _, group := range groups {
		name := job.label
		if len(groups) > 1 {
			name += "-" + group.label
		}
		names = append(names, strings.ReplaceAll(name, " ", "-"))
	}
	for i, group := range groups {
		readGroup(job, group, kind, names[i], names)
	}
}

func readGroup(job, group block, kind, name string, groups []string) {
	blocks := group.all("task")
	if group.kind == "task" {
		blocks, group = []block{group}, group.one("group")
		group.label = blocks[0].label
	}
	var tasks []*task
	for _, b := range blocks {
		lifecycle := b.one("lifecycle")
		t := &task{block: b, job: job, group: group, groups: groups, hook: lifecycle.word("hook"), sidecar: lifecycle.flag("sidecar")}
		t.to = foreign.NewWorkload(cmp.Or(job.Namespace, job.text("namespace")), name+"-"+b.label, b.at)
		t.to.Global = strings.HasPrefix(kind, "sys")
		t.to.Job = strings.HasSuffix(kind, "batch") || t.hook != "" && !t.sidecar
		t.leader = b.flag("leader")
		if !slices.Contains([]string{"", "prestart", "poststart", "poststop"}, t.hook) {
			job.Refuse(lifecycle.place("hook"), "hook must be prestart, poststart or poststop")
		}
		tasks = append(tasks, t)
	}
	first := slices.IndexFunc(tasks, func(t *task) bool { return t.leader })
	if first < 0 {
		first = slices.IndexFunc(tasks, func(t *task) bool { return t.hook == "" })
	}
	if first < 0 {
		job.Refuse(group.at, "the group has no task without a lifecycle")
		return
	}
	main := tasks[first]
	main.to.Name = name
	others := slices.Delete(slices.Clone(tasks), first, first+1)
	// Processes become one task, unless a job must wait for several of them to end.
	together := !slices.ContainsFunc(tasks, func(t *task) bool {
		return t.word("driver") == "docker" || t != main && t.hook == "" && main.to.Job && !main.leader
	})
	for _, t := range tasks {
		t.shared, t.holdsPorts = together && len(tasks) > 1, t == main
		t.read()
	}
	main.policies()
	job.Workloads = append(job.Workloads, main.to)
	for _, t := range others {
		if together {
			main.absorb(t)
		} else {
			t.accompany(main)
			job.Workloads = append(job.Workloads, t.to)
		}
	}
	main.checks(tasks, together)
	for _, t := range tasks {
		if t.to.Image == "" {
			// Its script sets these.
			maps.DeleteFunc(t.to.Env, func(_, value string) bool { return hostVariable().MatchString(value) })
		}
	}
}

// absorb makes another process of the group a hook or a sidecar.
func (t *task) absorb(other *task) {
	to, script := t.to, other.script(t.to.Env)
	add := func(hook *string) { *hook = strings.TrimPrefix(*hook+"\n("+script+") || exit", "\n") }
	switch {
	case other.sidecar || other.hook == "":
		to.Sidecars[other.label] = foreign.Side{Command: script}
	case other.hook == "prestart":
		add(&to.Hooks.PreStart)
	case other.hook == "poststart":
		add(&to.Hooks.PostStart)
	default:
		add(&to.Hooks.PostStop)
	}
	maps.Copy(other.to.Ports, to.Ports)
	to.Ports = other.to.Ports
	for name, file := range other.to.Files {
		if _, taken := to.Files[name]; taken {
			t.Refuse(other.at, "two tasks write %s, and here they share one directory: rename one", name)
		}
		to.Files[name] = file
	}
	if other.to.User != to.User {
		t.Refuse(other.at, "the processes of a group must have one user")
	}
	if other.has("kill_signal") && other.to.Stop.Signal != to.Stop.Signal {
		t.Warn(other.place("kill_signal"), "kill_signal is ignored: the processes of a group are stopped as one task, with %s", t.label)
	}
	if other.to.Stop.Grace > cmp.Or(to.Stop.Grace, killTimeout) {
		to.Stop.Grace = other.to.Stop.Grace
	}
	for _, constraint := range other.all("constraint") {
		t.constrain(constraint, false)
	}
	t.addResources(other)
}

// addResources adds only to a limit that the main task has, which would otherwise be held to the other's.
func (t *task) addResources(other *task) {
	to, more := &t.to.Resources, other.to.Resources
	if to.CPU != 0 {
		to.CPU = math.Round((to.CPU+more.CPU)*megahertzPerCPU) / megahertzPerCPU
	}
	if to.Memory != 0 {
		to.Memory += more.Memory
	}
	if to.CPU == 0 && more.CPU != 0 || to.Memory == 0 && more.Memory != 0 {
		t.Warn(other.one("resources").at, "the processes of a group share their limits, so cpu and memory count only if %s has them too", t.label)
	}
	for kind, count := range more.Devices {
		to.Devices[kind] += count
	}
}

// accompany makes a task a workload of its own, beside the group's main one.
func (t *task) accompany(main *task) {
	t.policies()
	t.Warn(t.at, "%s becomes %s, which shares no directory or network with %s", t.label, t.to.Name, main.to.Name)
	switch {
	case t.hook == "poststop" || t.hook != "" && main.to.Job:
		t.Refuse(t.at, "this lifecycle is supported only in a group of processes: make it a step of the main task's command")
	case t.hook == "prestart" && !t.sidecar:
		main.to.After = append(main.to.After, t.to.Name)
		t.Warn(t.at, "%s runs once, on any node, and not before each start of %s", t.to.Name, main.to.Name)
	case !main.to.Job:
		t.to.Placement = foreign.Placement{With: []string{main.to.Name}, Constraints: t.to.Placement.Constraints}
		if t.hook == "poststart" {
			t.to.After = []string{main.to.Name}
		}
	}
}

// policies reads what a task inherits from its group and its job.
func (t *task) policies() {
	to := t.to
	to.SetCount(t.group.number("count", 1))
	to.Priority = t.job.number("priority", 0)
	to.Stop.Drain = cmp.Or(t.duration("shutdown_delay"), t.group.duration("shutdown_delay"))
	for _, level := range []block{t.job, t.group, t.block} {
		maps.Copy(to.Labels, level.pairs("meta"))
		for _, constraint := range level.all("constraint") {
			t.constrain(constraint, level.kind == "job")
		}
		for _, spread := range level.all("spread") {
			if to.Placement.Spread != "" {
				t.Warn(spread.at, "this spread replaces the one before it: Troupe spreads over one label")
			}
			to.Placement.Spread = nodeKey(spread.text("attribute"))
		}
		if !to.Job {
			t.update(level.one("update"))
		}
	}
	t.restart()
	if periodic := t.job.one("periodic"); periodic.exists() {
		t.schedule(periodic)
	}
}

func (t *task) update(b block) {
	to := &t.to.Update
	to.Order, to.OnFailure = cmp.Or(to.Order, "stop-first"), cmp.Or(to.OnFailure, "pause")
	if b.has("max_parallel") {
		to.Parallelism = new(b.number("max_parallel", 1))
	}
	if canary := b.number("canary", 0) > 0; canary && t.to.KeepsVolume() {
		b.Warn(b.place("canary"), "canary is ignored, since two tasks cannot have one named volume")
	} else if canary {
		to.Order = "start-first"
		b.Warn(b.place("canary"), "canary only starts each new task before the old one stops: nothing waits to be promoted")
	}
	if b.flag("auto_revert") {
		to.OnFailure = "rollback"
	}
	to.Deadline = cmp.Or(b.duration("healthy_deadline"), to.Deadline)
}

func (t *task) restart() {
	to, attempts, limited := &t.to.Restart, 3, t.to.Job
	for _, b := range []block{t.job.one("restart"), t.group.one("restart"), t.one("restart")} {
		attempts = b.number("attempts", attempts)
		to.Delay, to.Window = cmp.Or(b.duration("delay"), to.Delay), cmp.Or(b.duration("interval"), to.Window)
		limited = limited && b.word("mode") != "delay"
		if b.skip("mode"); !t.to.Job && b.has("attempts") {
			b.Warn(b.place("attempts"), "attempts does not limit a service, which is restarted for as long as Nomad would reschedule it: for ever")
		}
	}
	switch to.MaxDelay = to.Delay; {
	case limited:
		to.MaxAttempts = new(attempts + 1)
	case t.to.Job:
		to.MaxAttempts, to.Window = new(0), 0
	default:
		to.Window = 0
	}
}

func (t *task) schedule(b block) {
	lines := b.list("crons")
	if b.has("cron") {
		lines = append(lines, b.text("cron"))
	}
	if len(lines) != 1 {
		b.Refuse(b.at, "periodic must have exactly one cron, since a job has one schedule")
		return
	}
	// Six fields end with the year, and seven begin with the second as well.
	fields := strings.Fields(lines[0])
	if len(fields) == 7 {
		fields = withoutSeconds(b, fields)
	}
	if len(fields) == 6 {
		if fields[5] != "*" {
			b.Refuse(b.at, "%q names a year, and a schedule cannot", lines[0])
		}
		fields = fields[:5]
	}
	t.to.Schedule, t.to.Timezone = strings.Join(fields, " "), b.text("time_zone")
	if !b.flag("prohibit_overlap") {
		b.Warn(b.at, "runs never overlap, as with prohibit_overlap = true")
	}
	if b.has("enabled") && !b.flag("enabled") {
		b.Refuse(b.place("enabled"), "a schedule cannot be disabled in the file: remove this, and use `troupe stop`")
	}
}

func withoutSeconds(b block, fields []string) []string {
	if every, ok := foreign.EverySeconds(fields[0]); ok && strings.Trim(strings.Join(fields[1:], ""), "*?") == "" {
		return []string{every}
	}
	if second, err := strconv.Atoi(fields[0]); err != nil {
		b.Refuse(b.at, "the seconds of a cron can be only one number, or a step such as */5 with * in every other field")
	} else if second != 0 {
		b.Warn(b.at, "the job starts on the minute, not %d seconds after it", second)
	}
	return fields[1:]
}

// nodeKey returns Troupe's name for an attribute of a node. All but its name are labels.
func nodeKey(attribute string) string {
	name := strings.TrimSuffix(strings.TrimPrefix(attribute, "${"), "}")
	switch name {
	case "node.unique.name", "node.unique.id", "attr.unique.hostname":
		return "node.name"
	case "node.datacenter":
		return "labels.dc"
	}
	_, label, _ := strings.Cut(name, ".")
	return "labels." + cmp.Or(label, name)
}

func (t *task) constrain(b block, wholeJob bool) {
	to := &t.to.Placement
	attribute, operator, value := b.text("attribute"), cmp.Or(b.text("operator"), "="), b.text("value")
	key := nodeKey(attribute)
	switch {
	case b.flag("distinct_hosts") || operator == "distinct_hosts":
		names := []string{t.to.Name}
		if wholeJob && slices.Contains(t.groups, t.to.Name) {
			names = t.groups
		}
		if value != "false" && !t.to.Global && len(names) > len(to.Conflicts) {
			to.Conflicts = names
		}
		return
	case attribute == "${attr.kernel.name}" && value == "linux" && operator == "=":
		b.Warn(b.at, "every node is taken to run Linux")
		return
	case slices.Contains([]string{"=", "==", "is", "!=", "not"}, operator) && attribute != "" && b.has("value"):
		to.Constraints = append(to.Constraints, foreign.Constraint(key, operator != "!=" && operator != "not", value))
	case operator == "set_contains_any":
		to.Constraints = append(to.Constraints, foreign.Constraint(key, true, strings.Split(strings.ReplaceAll(value, " ", ""), ",")...))
	default:
		b.Refuse(b.at, "this constraint is not supported: use =, !=, set_contains_any or distinct_hosts")
		return
	}
	if !strings.HasPrefix(attribute, "${meta.") && !strings.HasSuffix(attribute, "name}") || attribute == "${attr.kernel.name}" {
		b.Warn(b.at, "%s is taken as %s: see that the nodes have it", attribute, key)
	}
}

// checks gives each workload of the group the first check that is about it.
func (t *task) checks(tasks []*task, together bool) {
	owner := func(wanted func(*task) bool) *foreign.Workload {
		if i := slices.IndexFunc(tasks, wanted); i >= 0 && !together {
			return tasks[i].to
		}
		return t.to
	}
	services := t.group.all("service")
	for _, each := range tasks {
		services = append(services, each.all("service")...)
	}
	for _, service := range services {
		service.skip("name", "tags", "provider", "port")
		t.Warn(service.at, "the service is not registered in Consul or Nomad: `troupe endpoints` finds the tasks of %s", t.to.Name)
		for _, b := range service.all("check") {
			b.skip("name")
			port, name := cmp.Or(b.text("port"), service.text("port")), b.text("task")
			to := owner(func(t *task) bool { _, holds := t.to.Ports[port]; return holds && name == "" || t.label == name })
			_, held := to.Ports[port]
			health := &foreign.Health{Interval: b.duration("interval"), Timeout: b.duration("timeout")}
			switch kind := b.word("type"); {
			case kind == "http" && held && b.word("protocol") != "https":
				health.HTTP, health.Port = "/"+strings.TrimPrefix(b.text("path"), "/"), port
			case kind == "tcp" && held:
				health.TCP = port
			case kind == "script":
				health.Command = &foreign.Command{Argv: append([]string{b.text("command")}, b.list("args")...)}
			default:
				health = nil
			}
			if health == nil || to.Health != nil || to.Job {
				t.Warn(b.at, "this check is ignored: a service has one, by script, or by http or tcp on a port that it holds")
				continue
			}
			restart := b.one("check_restart")
			if !restart.exists() {
				t.Warn(b.at, "a task that keeps failing this check is replaced, as with check_restart")
			}
			health.Retries, health.StartPeriod = restart.number("limit", 0), cmp.Or(restart.duration("grace"), to.Update.Deadline, healthyDeadline)
			to.Health = health
		}
	}
}
