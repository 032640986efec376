package nomad

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

const (
	killTimeout     = 5 * time.Second
	megahertzPerCPU = 1000
	taskDir         = "${TROUPE_TASK_DIR}"
)

// task is one task on its way to being a workload, or a part of one.
type task struct {
	block
	job, group block
	// name is that of the group's main workload, and groups has that of each group.
	name            string
	groups          []string
	hook            string
	sidecar, leader bool
	// shared is set if other processes run in its directory. holdsPorts is set if it gets the ports of the group that
	// no container names.
	shared, holdsPorts bool
	argv               []string
	// rendered names the files of its templates, and writes has the commands that finish them on the node.
	rendered, writes []string
	to               *foreign.Workload
}

func (t *task) read() {
	to, config := t.to, t.one("config")
	to.User = t.text("user")
	to.Stop.Signal = t.text("kill_signal")
	to.Stop.Grace = foreign.Duration(cmp.Or(t.duration("kill_timeout"), killTimeout))
	switch driver := t.word("driver"); driver {
	case "docker":
		to.Container = &messages.Container{Image: config.text("image")}
		if to.Container.Image == "" {
			t.Refuse(config.at, "config needs an image")
		}
	case "exec", "raw_exec":
		to.Stop.Signal = cmp.Or(to.Stop.Signal, "SIGINT")
		if driver == "exec" {
			t.Warn(t.position("driver"),
				"exec runs as raw_exec does, with no chroot, and as the agent's user for tasks unless user is set")
		}
		if !config.has("command") {
			t.Refuse(config.at, "config needs a command")
		}
	default:
		t.Refuse(t.position("driver"), "the driver %q is not supported: use docker, exec or raw_exec", driver)
	}
	periodic := t.job.one("periodic")
	to.Origins = map[string]source.Position{
		"stop": t.position("kill_signal"), "user": t.position("user"), "image": config.position("image"),
		"resources": t.one("resources").at, "priority": t.job.position("priority"),
		"schedule": periodic.position("cron"), "timezone": periodic.position("time_zone"),
	}
	t.ports(config)
	t.environment()
	t.resources()
	t.volumeMounts()
	t.stickyDisk()
	for _, b := range t.all("template") {
		t.template(b)
	}
	if config.has("command") {
		t.argv = []string{config.text("command")}
	}
	t.argv = t.fillAll(config.position("args"), append(t.argv, config.list("args")...))
	to.Workdir = t.filled(config, "work_dir")
	if t.isContainer() {
		to.Argv = t.argv
		t.container(config)
	} else if len(t.argv) > 0 {
		t.findProgram()
		to.Shell = t.script(to.Env)
		// The script changes to it.
		to.Workdir = ""
	}
}

func (t *task) isContainer() bool { return t.to.Container != nil }

// findProgram looks among the task's files first, as Nomad does, and makes the one that it finds executable.
func (t *task) findProgram() {
	for i, word := range t.argv {
		t.argv[i] = t.outsideChroot(word)
	}
	program := t.argv[0]
	for _, name := range []string{path.Join("local", program), path.Clean(strings.TrimPrefix(program, taskDir+"/"))} {
		if slices.Contains(t.rendered, name) && !path.IsAbs(program) {
			t.argv[0] = taskDir + "/" + name
			t.writes = append(t.writes, "chmod +x "+units.ShellWord(name)+" || exit")
			return
		}
	}
}

// outsideChroot respells a path in one of the task's directories, which under exec are at the root.
func (t *task) outsideChroot(word string) string {
	for _, dir := range []string{"/local/", "/secrets/", "/alloc/"} {
		if t.word("driver") == "exec" && strings.HasPrefix(word, dir) {
			return taskDir + word
		}
	}
	return word
}

// script starts a process in a directory like Nomad's. It sets the variables that differ from the inherited ones.
func (t *task) script(inherited map[string]string) string {
	lines := []string{`cd "$TROUPE_TASK_DIR" && mkdir -p local secrets tmp alloc/data alloc/logs alloc/tmp || exit`}
	for _, name := range slices.Sorted(maps.Keys(t.to.Env)) {
		if value, ok := inherited[name]; !ok || value != t.to.Env[name] || hostVariable().MatchString(value) {
			lines = append(lines, "export "+quote(name+"="+t.to.Env[name]))
		}
	}
	lines = append(lines, t.writes...)
	if dir := t.one("config").text("work_dir"); dir != "" {
		lines = append(lines, "cd "+quote(t.fill(t.at, dir))+" || exit")
	}
	line := "exec"
	for _, word := range t.argv {
		line += " " + quote(word)
	}
	return strings.Join(append(lines, line), "\n")
}

// quote returns a word of a script, in which only the node's variables are filled in.
func quote(text string) string {
	return foreign.QuoteAround(text, "TROUPE_", "HOME}", "PATH}", "USER}")
}

func (t *task) container(config block) {
	to := t.to.Container
	to.Image = strings.TrimPrefix(t.fill(config.position("image"), to.Image), "https://")
	if config.has("entrypoint") {
		to.Entrypoint = &messages.Command{Argv: t.fillAll(config.position("entrypoint"), config.list("entrypoint"))}
	}
	if config.flag("force_pull") {
		to.AlwaysPull = true
	} else if name := path.Base(to.Image); !strings.Contains(name, ":") || strings.HasSuffix(name, ":latest") {
		t.Warn(config.position("image"), "the tag latest is pulled only if the node lacks it: "+
			"to pull before every start, set force_pull")
	}
	if config.flag("privileged") {
		t.Refuse(config.position("privileged"),
			"privileged is not supported, and the job would not run as meant without it: use raw_exec")
	}
	if mode := config.text("network_mode"); mode != "" && mode != "bridge" {
		t.Refuse(config.position("network_mode"),
			"network_mode %q is not supported: remove it, and list the container's ports", mode)
	}
	t.dockerVolumes(config)
}

func (t *task) ports(config block) {
	named, own := config.list("ports"), t.one("resources").all("network")
	for i, network := range append(own, t.group.all("network")...) {
		if mode := network.word("mode"); mode != "" && mode != "host" && !t.isContainer() {
			t.Warn(network.position("mode"), "mode is ignored: a process uses the node's network")
		}
		for _, b := range network.all("port") {
			port := &messages.Port{Name: b.label, Number: b.count("static", 0)}
			target := b.number("to", 0)
			if t.isContainer() {
				port.Target = foreign.Count(uint64(max(0, target)))
			}
			claimed := slices.ContainsFunc(t.group.all("task"), func(other block) bool {
				return slices.Contains(other.one("config").list("ports"), b.label)
			})
			holds := i < len(own) || slices.Contains(named, b.label) || t.holdsPorts && !claimed
			if holds {
				foreign.Put(&t.to.Ports, port)
			}
			t.describePort(port, holds || t.shared)
		}
	}
}

func (t *task) resources() {
	b, to := t.one("resources"), t.to.Resources
	to.CpuMillis = cmp.Or(b.number("cores", 0)*megahertzPerCPU, b.number("cpu", 0)) * 1000 / megahertzPerCPU
	if b.has("cpu") {
		t.Warn(b.position("cpu"), "cpu is counted at %d MHz for each CPU, and is a limit as well as a reservation",
			megahertzPerCPU)
	}
	to.MemoryBytes = max(b.number("memory", 0), b.number("memory_max", 0)) << 20
	if b.number("memory_max", 0) < 0 {
		to.MemoryBytes = 0
		t.Warn(b.position("memory_max"), "with no limit on memory, none is reserved")
	}
	for _, device := range b.all("device") {
		// A device is named as TYPE, VENDOR/TYPE or VENDOR/TYPE/MODEL.
		parts := strings.Split(device.label, "/")
		to.DeviceMillis[parts[min(1, len(parts)-1)]] += device.number("count", 1) * messages.WholeDevice
	}
}
