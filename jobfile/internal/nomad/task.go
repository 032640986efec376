package nomad

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/jobfile/internal/foreign"
)

const (
	killTimeout     = foreign.Duration(5 * time.Second)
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
	// shared is set if other processes run in its directory, and holdsPorts if it has those that no container names.
	shared, holdsPorts bool
	argv               []string
	// rendered names the files of its templates, and writes has the commands that finish them on the node.
	rendered, writes []string
	to               *foreign.Workload
}

func (t *task) read() {
	to, config := t.to, t.one("config")
	to.User = t.text("user")
	to.Stop = foreign.Stop{Signal: t.text("kill_signal"), Grace: cmp.Or(t.duration("kill_timeout"), killTimeout)}
	switch driver := t.word("driver"); driver {
	case "docker":
		to.Image = config.text("image")
		if to.Image == "" {
			t.Refuse(config.at, "config needs an image")
		}
	case "exec", "raw_exec":
		to.Stop.Signal = cmp.Or(to.Stop.Signal, "SIGINT")
		if driver == "exec" {
			t.Warn(t.place("driver"), "exec runs as raw_exec does, with no chroot, and as the agent's user for tasks unless user is set")
		}
		if !config.has("command") {
			t.Refuse(config.at, "config needs a command")
		}
	default:
		t.Refuse(t.place("driver"), "the driver %q is not supported: use docker, exec or raw_exec", driver)
	}
	to.Origins["stop"], to.Origins["user"], to.Origins["image"] = t.place("kill_signal"), t.place("user"), config.place("image")
	to.Origins["resources"], to.Origins["schedule"] = t.one("resources").at, t.job.one("periodic").place("cron")
	to.Origins["timezone"], to.Origins["priority"] = t.job.one("periodic").place("time_zone"), t.job.place("priority")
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
	t.argv = t.fillAll(config.place("args"), append(t.argv, config.list("args")...))
	to.Workdir = t.fill(config.place("work_dir"), config.text("work_dir"))
	if to.Image == "" && len(t.argv) > 0 {
		t.findProgram()
	}
	if len(t.argv) > 0 {
		to.Command = &foreign.Command{Argv: t.argv}
	}
	if to.Image != "" {
		t.container(config)
	} else if to.Command != nil {
		to.Command.Script, to.Workdir = t.script(to.Env), ""
	}
}

// findProgram looks among the task's files first, as Nomad does, and makes the one that it finds executable.
func (t *task) findProgram() {
	for i, word := range t.argv {
		t.argv[i] = t.outsideChroot(word)
	}
	for _, name := range []string{path.Join("local", t.argv[0]), path.Clean(strings.TrimPrefix(t.argv[0], taskDir+"/"))} {
		if slices.Contains(t.rendered, name) && !path.IsAbs(t.argv[0]) {
			t.argv[0], t.writes = taskDir+"/"+name, append(t.writes, "chmod +x "+foreign.Quote(name)+" || exit")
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

// script starts a process in a directory like Nomad's. A hook or sidecar sets the variables that differ from those it inherits.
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
	to := t.to
	to.Image = strings.TrimPrefix(t.fill(config.place("image"), to.Image), "https://")
	if config.has("entrypoint") {
		to.Entrypoint = &foreign.Command{Argv: t.fillAll(config.place("entrypoint"), config.list("entrypoint"))}
	}
	if config.flag("force_pull") {
		to.Pull = "always"
	} else if name := path.Base(to.Image); !strings.Contains(name, ":") || strings.HasSuffix(name, ":latest") {
		t.Warn(config.place("image"), "the tag latest is pulled only if the node lacks it: "+
			"to pull before every start, set force_pull")
	}
	if !config.flag("privileged") {
		config.skip("privileged")
	} else {
		t.Refuse(config.place("privileged"), "privileged is not supported, and the job would not run as meant without it: use raw_exec")
	}
	if mode := config.text("network_mode"); mode != "" && mode != "bridge" {
		t.Refuse(config.place("network_mode"), "network_mode %q is not supported: remove it, and list the container's ports", mode)
	}
	t.dockerVolumes(config)
}

func (t *task) ports(config block) {
	named, own := config.list("ports"), t.one("resources").all("network")
	for i, network := range append(own, t.group.all("network")...) {
		if mode := network.word("mode"); mode != "" && mode != "host" && t.to.Image == "" {
			t.Warn(network.place("mode"), "mode is ignored: a process uses the node's network")
		}
		for _, b := range network.all("port") {
			port := foreign.Port{Static: b.number("static", 0)}
			if to := b.number("to", 0); t.to.Image != "" {
				port.Target = max(0, to)
			}
			claimed := slices.ContainsFunc(t.group.all("task"), func(other block) bool {
				return slices.Contains(other.one("config").list("ports"), b.label)
			})
			holds := i < len(own) || slices.Contains(named, b.label) || t.holdsPorts && !claimed
			if holds {
				t.to.Ports[b.label] = port
			}
			t.describePort(b.label, port, holds || t.shared)
		}
	}
}

func (t *task) resources() {
	b, to := t.one("resources"), &t.to.Resources
	to.CPU = cmp.Or(float64(b.number("cores", 0)), float64(b.number("cpu", 0))/megahertzPerCPU)
	if b.has("cpu") {
		t.Warn(b.place("cpu"), "cpu is counted at %d MHz for each CPU, and is a limit as well as a reservation", megahertzPerCPU)
	}
	to.Memory = foreign.Bytes(max(b.number("memory", 0), b.number("memory_max", 0))) << 20
	if b.number("memory_max", 0) < 0 {
		to.Memory = 0
		t.Warn(b.place("memory_max"), "with no limit on memory, none is reserved")
	}
	to.Devices = map[string]int{}
	for _, device := range b.all("device") {
		// A device is named as TYPE, VENDOR/TYPE or VENDOR/TYPE/MODEL.
		parts := strings.Split(device.label, "/")
		to.Devices[parts[min(1, len(parts)-1)]] += device.number("count", 1)
	}
}
