package nomad

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/dotenv"

	"github.com/troupe/troupe/cmd/troupe/internal/foreign"
)

const (
	healthyDeadline = foreign.Duration(5 * time.Minute)
	megahertzPerCPU = 1000
	taskDir         = "${TROUPE_TASK_DIR}"
)

var (
	reference  = foreign.Pattern(`\$\{[\w.-]+\}`)
	envAction  = foreign.Pattern(`\{\{\s*env\s+"([\w.-]+)"\s*\}\}`)
	outside    = foreign.Pattern(`\{\{[^}]*?\b(key|keyOrDefault|keyExists|ls|tree|service|services|nodes|secret|pkiCert|nomadService|nomadServices|nomadVar)\s`)
	unlikeName = foreign.Pattern(`\W`)
)

// task is one task on its way to being a workload, or a part of one.
type task struct {
	block
	job, group      block
	hook            string
	sidecar, leader bool
	// shared is set if other processes run in its directory, and holdsPorts if it has those that no container names.
	shared, holdsPorts bool
	argv               []string
	to                 *foreign.Workload
}

func (t *task) read() {
	to, config := t.to, t.one("config")
	to.User = t.text("user")
	to.Stop = foreign.Stop{Signal: t.text("kill_signal"), Grace: t.duration("kill_timeout")}
	switch driver := t.text("driver"); driver {
	case "docker":
		if to.Image = config.text("image"); to.Image == "" {
			t.Refuse(config.at, "config needs an image")
		}
	case "exec", "raw_exec":
		if driver == "exec" {
			t.Warn(t.place("driver"), "exec runs as raw_exec does, with no chroot, and as the agent's user for tasks unless user is set")
		}
		if !config.has("command") {
			t.Refuse(config.at, "config needs a command")
		}
	default:
		t.Refuse(t.place("driver"), "the driver %q is not supported: use docker, exec or raw_exec", driver)
	}
	t.ports(config)
	t.environment()
	t.resources()
	for _, b := range t.all("template") {
		t.template(b)
	}
	if config.has("command") {
		t.argv = []string{config.text("command")}
	}
	t.argv = t.fillAll(config.place("args"), append(t.argv, config.list("args")...))
	to.Workdir = t.fill(config.place("work_dir"), config.text("work_dir"))
	if len(t.argv) > 0 {
		to.Command = &foreign.Command{Argv: t.argv}
	}
	if to.Image != "" {
		t.container(config)
	} else if to.Command != nil {
		to.Command.Script, to.Workdir = t.script(false), ""
	}
}

// script starts a process in a directory like Nomad's. A hook or sidecar sets its own environment.
func (t *task) script(withEnv bool) string {
	lines := []string{`cd "$TROUPE_TASK_DIR" && mkdir -p local secrets alloc/data || exit`}
	if withEnv {
		for _, name := range slices.Sorted(maps.Keys(t.to.Env)) {
			lines = append(lines, "export "+foreign.QuoteAround(name+"="+t.to.Env[name], "TROUPE_"))
		}
	}
	if dir := t.one("config").text("work_dir"); dir != "" {
		lines = append(lines, "cd "+foreign.QuoteAround(t.fill(t.at, dir), "TROUPE_")+" || exit")
	}
	line := "exec"
	for i, word := range t.argv {
		// Nomad looks for the program among the task's files first.
		if _, written := t.to.Files["local/"+word]; written && i == 0 {
			word = "local/" + word
		}
		line += " " + foreign.QuoteAround(word, "TROUPE_")
	}
	return strings.Join(append(lines, line), "\n")
}

func (t *task) container(config block) {
	to := t.to
	to.Image = t.fill(config.place("image"), to.Image)
	if config.has("entrypoint") {
		to.Entrypoint = &foreign.Command{Argv: t.fillAll(config.place("entrypoint"), config.list("entrypoint"))}
	}
	if config.flag("force_pull") {
		to.Pull = "always"
	}
	if !config.flag("privileged") {
		config.skip("privileged")
	} else {
		t.Refuse(config.place("privileged"), "privileged is not supported, and the job would not run as meant without it: use raw_exec")
	}
	if mode := config.text("network_mode"); mode != "" && mode != "bridge" {
		t.Refuse(config.place("network_mode"), "network_mode %q is not supported: remove it, and list the container's ports", mode)
	}
	for _, mount := range t.fillAll(config.place("volumes"), config.list("volumes")) {
		source, rest, _ := strings.Cut(mount, ":")
		target, _, _ := strings.Cut(rest, ":")
		found := false
		for name, file := range maps.Clone(to.Files) {
			if inside, ok := strings.CutPrefix(name+"/", path.Join("/", source)+"/"); ok && !path.IsAbs(source) {
				to.Files[path.Join(target, inside)], found = file, true
			}
		}
		if path.IsAbs(source) {
			to.Volumes = append(to.Volumes, mount)
		} else if !found {
			t.Refuse(config.place("volumes"), "the volume %s is neither an absolute path nor a template's destination", source)
		}
	}
	for _, mount := range t.all("volume_mount") {
		volumes := t.group.all("volume")
		i := slices.IndexFunc(volumes, func(b block) bool { return b.label == mount.text("volume") })
		if i < 0 {
			t.Refuse(mount.at, "the group has no volume %q", mount.text("volume"))
			continue
		}
		volumes[i].skip("type", "access_mode", "attachment_mode", "per_alloc")
		text := volumes[i].text("source") + ":" + mount.text("destination")
		if whole, here := volumes[i].flag("read_only"), mount.flag("read_only"); whole || here {
			text += ":ro"
		}
		to.Volumes = append(to.Volumes, text)
		t.Warn(volumes[i].at, "the volume becomes a named one, which starts empty on one node's disk: to keep the data, mount its path")
	}
}

func (t *task) ports(config block) {
	named := config.list("ports")
	for _, network := range append(t.group.all("network"), t.one("resources").all("network")...) {
		if mode := network.text("mode"); mode != "" && mode != "host" && t.to.Image == "" {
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
			holds := slices.Contains(named, b.label) || t.holdsPorts && !claimed
			if holds {
				t.to.Ports[b.label] = port
			}
			if !holds && !t.shared {
				continue
			}
			name := unlikeName().ReplaceAllString(b.label, "_")
			number := "${TROUPE_PORT_" + strings.ToUpper(name) + "}"
			t.to.Env["NOMAD_PORT_"+name] = number
			if port.Static != 0 {
				t.to.Env["NOMAD_HOST_PORT_"+name] = strconv.Itoa(port.Static)
			} else if port.Target == 0 {
				t.to.Env["NOMAD_HOST_PORT_"+name] = number
			}
		}
	}
}

func (t *task) environment() {
	env, root := t.to.Env, taskDir
	if t.to.Image != "" {
		root = ""
	} else if mounts := t.all("volume_mount"); len(mounts) > 0 {
		t.Refuse(mounts[0].at, "volume_mount is only for containers: let the process use the node's own path")
	}
	maps.Copy(env, map[string]string{
		"NOMAD_JOB_NAME": t.job.label, "NOMAD_GROUP_NAME": t.group.label, "NOMAD_TASK_NAME": t.label,
		"NOMAD_NAMESPACE": "${TROUPE_NAMESPACE}", "NOMAD_ALLOC_ID": "${TROUPE_TASK}", "NOMAD_ALLOC_INDEX": "${TROUPE_SLOT}",
		"NOMAD_TASK_DIR": root + "/local", "NOMAD_SECRETS_DIR": root + "/secrets", "NOMAD_ALLOC_DIR": root + "/alloc",
	})
	if t.to.Global {
		env["NOMAD_ALLOC_INDEX"] = "0"
	}
	for _, level := range []block{t.job, t.group, t.block} {
		for name, value := range level.pairs("meta") {
			env["NOMAD_META_"+unlikeName().ReplaceAllString(name, "_")] = value
		}
	}
	own := t.pairs("env")
	for name, value := range own {
		own[name] = t.fill(t.one("env").place(name), value)
	}
	maps.Copy(env, own)
}

func (t *task) resources() {
	b, to := t.one("resources"), &t.to.Resources
	to.CPU = cmp.Or(float64(b.number("cores", 0)), float64(b.number("cpu", 0))/megahertzPerCPU)
	if b.has("cpu") {
		t.Warn(b.place("cpu"), "cpu is counted at %d MHz for each CPU, and is a limit as well as a reservation", megahertzPerCPU)
	}
	to.Memory = foreign.Bytes(max(b.number("memory", 0), b.number("memory_max", 0))) << 20
	to.Devices = map[string]int{}
	for _, device := range b.all("device") {
		// A device is named as TYPE, VENDOR/TYPE or VENDOR/TYPE/MODEL.
		parts := strings.Split(device.label, "/")
		to.Devices[parts[min(1, len(parts)-1)]] += device.number("count", 1)
	}
}

// fill replaces the variables that Nomad would on the node, and leaves others for the task's own shell.
func (t *task) fill(at foreign.Place, text string) string {
	return reference().ReplaceAllStringFunc(text, func(found string) string {
		name := found[len("${") : len(found)-len("}")]
		if value, ok := t.to.Env[strings.ReplaceAll(name, "-", "_")]; ok {
			return value
		}
		switch {
		case name == "NOMAD_JOB_ID":
			return t.job.label
		case nodeKey(name) == "node.name":
			return "${TROUPE_NODE}"
		case strings.HasPrefix(name, "NOMAD_") || strings.Contains(name, "."):
			t.Refuse(at, "Troupe has no value for %s: write one out, or use a variable", found)
		}
		return found
	})
}

func (t *task) fillAll(at foreign.Place, texts []string) []string {
	for i, text := range texts {
		texts[i] = t.fill(at, text)
	}
	return texts
}

func (t *task) template(b block) {
	b.skip("change_mode", "change_signal", "splay", "once")
	text, destination, asEnv := b.text("data"), t.fill(b.place("destination"), b.text("destination")), b.flag("env")
	mode := b.text("perms")
	if b.text("source") != "" {
		t.Refuse(b.place("source"), `source is read on the node, which is not supported: use data = file("PATH")`)
	}
	if left, right := b.text("left_delimiter"), b.text("right_delimiter"); left+right != "" {
		if strings.Contains(text, cmp.Or(left, "{{")) {
			t.Refuse(b.at, "a template with delimiters of its own can only be plain text")
		}
	} else if text = t.render(b, text, asEnv); text == "" && b.text("data") != "" {
		return
	}
	if asEnv {
		// Nomad expands nothing in these values.
		values, err := dotenv.UnmarshalWithLookup(text, func(name string) (string, bool) { return "${" + name + "}", true })
		if err != nil {
			t.Refuse(b.at, "the template is not a list of NAME=VALUE")
		}
		maps.Copy(t.to.Env, values)
		return
	}
	name := path.Join("/", strings.TrimPrefix(destination, taskDir))
	if t.to.Image == "" {
		name = name[1:]
	}
	if mode != "" {
		mode = "0" + strings.TrimPrefix(mode, "0")
	}
	t.to.Files[name] = foreign.File{Content: &text, Mode: mode}
}

// render fills in {{ env "NAME" }}, which is all that a template may do. It returns nothing if it refuses.
func (t *task) render(b block, text string, asEnv bool) string {
	if match := outside().FindStringSubmatch(text); match != nil {
		t.Refuse(b.at, "the template uses %s, which needs Consul, Vault or Nomad: use a variable, a Troupe secret or a published port", match[1])
		return ""
	}
	if strings.Contains(envAction().ReplaceAllString(text, ""), "{{") {
		t.Refuse(b.at, `the template has an action other than {{ env "NAME" }}, which is not supported: use HCL's own variables and functions`)
		return ""
	}
	return envAction().ReplaceAllStringFunc(text, func(action string) string {
		variable := "${" + envAction().FindStringSubmatch(action)[1] + "}"
		value := t.fill(b.at, variable)
		if value == variable || !asEnv && strings.Contains(value, "${TROUPE_") {
			t.Refuse(b.at, "%s is known only on the node, and a file's text is fixed when it is applied: pass it as an argument", action)
		}
		return value
	})
}
