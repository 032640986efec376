package nomad

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/messages"
)

func readJob(job block) {
	kind := cmp.Or(job.word("type"), "service")
	if !slices.Contains([]string{"service", "batch", "system", "sysbatch"}, kind) {
		job.Refuse(job.position("type"), "type must be service, batch, system or sysbatch")
	}
	centres := job.list("datacenters")
	if len(centres) > 0 && !slices.Equal(centres, []string{"*"}) && !slices.Equal(centres, []string{"dc1"}) {
		job.Warn(job.position("datacenters"),
			"datacenters is ignored: to keep to some nodes, label them dc, and add a constraint on ${node.datacenter}")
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
		// A task directly in a job has an empty group of its own name.
		blocks = []block{group}
		group = group.one("group")
		group.label = blocks[0].label
	}
	var tasks []*task
	for _, b := range blocks {
		lifecycle := b.one("lifecycle")
		t := &task{block: b, job: job, group: group, name: name, groups: groups}
		t.hook, t.sidecar = lifecycle.word("hook"), lifecycle.flag("sidecar")
		t.to = foreign.NewWorkload(cmp.Or(job.Namespace, job.text("namespace")), name+"-"+b.label, b.at)
		t.to.SetMode(strings.HasSuffix(kind, "batch") || t.hook != "" && !t.sidecar, strings.HasPrefix(kind, "sys"))
		t.leader = b.flag("leader")
		if !slices.Contains([]string{"", "prestart", "poststart", "poststop"}, t.hook) {
			job.Refuse(lifecycle.position("hook"), "hook must be prestart, poststart or poststop")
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
		return t.word("driver") == "docker" || t != main && t.hook == "" && main.to.IsJob() && !main.leader
	})
	for _, t := range tasks {
		t.shared = together && len(tasks) > 1
		t.holdsPorts = t == main
		t.read()
	}
	main.policies()
	job.Workloads = append(job.Workloads, main.to)
	for _, t := range others {
		if together {
			main.mergeProcess(t)
		} else {
			t.placeBeside(main)
			job.Workloads = append(job.Workloads, t.to)
		}
	}
	main.checks(tasks, together)
	for _, t := range tasks {
		t.checkVolumePlacement()
		t.checkAllocDir(!together && t != main)
		if !t.isContainer() {
			// Its script sets these.
			maps.DeleteFunc(t.to.Env, func(_, value string) bool { return hostVariable().MatchString(value) })
		}
	}
}

// mergeProcess makes another process of the group a hook or a sidecar.
func (t *task) mergeProcess(other *task) {
	to, script := t.to, other.script(t.to.Env)
	add := func(hook *[]*messages.Command) {
		if len(*hook) == 0 {
			*hook = []*messages.Command{{}}
		}
		(*hook)[0].Shell = strings.TrimPrefix((*hook)[0].Shell+"\n("+script+") || exit", "\n")
	}
	switch {
	case other.sidecar || other.hook == "":
		foreign.Put(&to.Sidecars, &messages.Sidecar{Name: other.label, Command: &messages.Command{Shell: script}})
	case other.hook == "prestart":
		add(&to.Hooks.PreStart)
	case other.hook == "poststart":
		add(&to.Hooks.PostStart)
	default:
		add(&to.Hooks.PostStop)
		if !other.has("kill_timeout") {
			t.Warn(other.at, "a poststop task is killed once the group's longest kill_timeout has passed: "+
				"give it one that is enough")
		}
	}
	for _, mount := range other.to.Mounts() {
		foreign.AddOnce(&to.ProcessMounts, mount)
	}
	for _, port := range other.to.Ports {
		foreign.Put(&to.Ports, cmp.Or(foreign.Find(to.Ports, port.Name), port))
	}
	for _, file := range other.to.Files {
		if foreign.Find(to.Files, file.Name) != nil {
			t.Refuse(other.at, "two tasks write %s, and here they share one directory: rename one", file.Name)
		}
		foreign.Put(&to.Files, file)
	}
	if other.to.User != to.User {
		t.Refuse(other.at, "the processes of a group must have one user")
	}
	if other.has("kill_signal") && other.to.Stop.Signal != to.Stop.Signal {
		t.Warn(other.position("kill_signal"),
			"kill_signal is ignored: the processes of a group are stopped as one task, with %s", t.label)
	}
	to.Stop.Grace = foreign.Duration(max(to.Stop.Grace.AsDuration(), other.to.Stop.Grace.AsDuration()))
	for _, constraint := range other.all("constraint") {
		t.constrain(constraint, false)
	}
	t.addResources(other)
}

// addResources adds only to the limits that the main task has. One that it lacks stays unset, or the whole group would
// be held to the other task's limit.
func (t *task) addResources(other *task) {
	to, more := t.to.Resources, other.to.Resources
	if to.CpuMillis != 0 {
		to.CpuMillis += more.CpuMillis
	}
	if to.MemoryBytes != 0 {
		to.MemoryBytes += more.MemoryBytes
	}
	if to.CpuMillis == 0 && more.CpuMillis != 0 || to.MemoryBytes == 0 && more.MemoryBytes != 0 {
		t.Warn(other.one("resources").at,
			"the processes of a group share their limits, so cpu and memory count only if %s has them too", t.label)
	}
	for kind, millis := range more.DeviceMillis {
		to.DeviceMillis[kind] += millis
	}
}

// placeBeside makes a task a workload of its own, beside the group's main one.
func (t *task) placeBeside(main *task) {
	t.policies()
	t.Warn(t.at, "%s becomes %s, which shares only volumes with %s", t.label, t.to.Name, main.to.Name)
	switch {
	case t.hook == "poststop" || t.hook != "" && main.to.IsJob():
		t.Refuse(t.at,
			"this lifecycle is supported only in a group of processes: make it a step of the main task's command")
	case t.hook == "prestart" && !t.sidecar:
		main.to.After = append(main.to.After, t.to.Name)
		t.Warn(t.at, "%s runs once, on any node, and not before each start of %s", t.to.Name, main.to.Name)
	case !main.to.IsJob():
		t.to.Placement = &messages.Placement{With: []string{main.to.Name}, Constraints: t.to.Placement.Constraints}
		if t.hook == "poststart" {
			t.to.After = []string{main.to.Name}
		}
	}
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
	to := t.to.Placement
	attribute, operator, value := b.text("attribute"), cmp.Or(b.text("operator"), "="), b.text("value")
	key := nodeKey(attribute)
	switch {
	case b.has("distinct_hosts") && !b.flag("distinct_hosts"):
		return
	case strings.Contains(value, "${"):
		b.Refuse(b.position("value"),
			"a constraint's value cannot come from the node: put the node's side in attribute")
		return
	case b.flag("distinct_hosts") || operator == "distinct_hosts":
		names := []string{t.to.Name}
		if wholeJob && slices.Contains(t.groups, t.to.Name) {
			names = t.groups
		}
		if value != "false" && !t.to.IsGlobal() && len(names) > len(to.Conflicts) {
			to.Conflicts = names
		}
		return
	case attribute == "${attr.kernel.name}" && value == "linux" && operator == "=":
		b.Warn(b.at, "every node is taken to run Linux")
		return
	case slices.Contains([]string{"=", "==", "is", "!=", "not"}, operator) && attribute != "" && b.has("value"):
		t.to.Constrain(key, operator != "!=" && operator != "not", value)
	case operator == "set_contains_any":
		t.to.Constrain(key, true, strings.Split(strings.ReplaceAll(value, " ", ""), ",")...)
	default:
		b.Refuse(b.at, "this constraint is not supported: use =, !=, set_contains_any or distinct_hosts")
		return
	}
	warnOfLabel(b, attribute)
}

// warnOfLabel says when something that Nomad knows of every node has become a label that someone must set.
func warnOfLabel(b block, attribute string) {
	known := attribute == "${node.unique.name}" || attribute == "${attr.unique.hostname}"
	if !known && !strings.HasPrefix(attribute, "${meta.") {
		b.Warn(b.at, "%s is taken as %s: see that the nodes have it", attribute, nodeKey(attribute))
	}
}
