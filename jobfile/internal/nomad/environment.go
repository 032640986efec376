package nomad

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

const address = "${TROUPE_ADDRESS}"

var (
	reference     = source.Pattern(`\$\{[\w.-]+\}`)
	shellVariable = source.Pattern(`\$\{?(NOMAD_\w+)`)
	// hostVariable matches those that a process inherits from its node.
	hostVariable = source.Pattern(`\$\{(HOME|PATH|USER)\}`)
	notInName    = source.Pattern(`\W`)
)

// describePort sets those of a port's variables that can be known. A number that the node chooses is known only to a
// task that holds the port, or that runs in the same directory as its holder.
func (t *task) describePort(port *messages.Port, held bool) {
	name := notInName().ReplaceAllString(port.Name, "_")
	inner, outer := "", ""
	if held && port.Target == 0 {
		outer = "${TROUPE_PORT_" + strings.ToUpper(name) + "}"
	}
	if port.Number != 0 {
		outer = fmt.Sprint(port.Number)
	}
	if port.Target != 0 {
		inner = fmt.Sprint(port.Target)
	}
	inner = cmp.Or(inner, outer)
	if inner != "" {
		t.to.Env["NOMAD_PORT_"+name], t.to.Env["NOMAD_ALLOC_PORT_"+name] = inner, inner
	}
	t.to.Env["NOMAD_IP_"+name], t.to.Env["NOMAD_HOST_IP_"+name] = address, address
	if outer != "" {
		t.to.Env["NOMAD_HOST_PORT_"+name] = outer
		t.to.Env["NOMAD_ADDR_"+name], t.to.Env["NOMAD_HOST_ADDR_"+name] = address+":"+outer, address+":"+outer
	}
}

func (t *task) environment() {
	env, root, index := t.to.Env, taskDir, "${TROUPE_SLOT}"
	if t.isContainer() {
		root = ""
	}
	if t.to.IsGlobal() {
		index = "0"
	}
	resources := t.one("resources")
	maps.Copy(env, map[string]string{
		"NOMAD_JOB_NAME": t.job.label, "NOMAD_JOB_ID": t.job.label, "NOMAD_GROUP_NAME": t.group.label,
		"NOMAD_TASK_NAME": t.label, "NOMAD_NAMESPACE": "${TROUPE_NAMESPACE}", "NOMAD_ALLOC_INDEX": index,
		"NOMAD_ALLOC_ID": "${TROUPE_TASK}", "NOMAD_SHORT_ALLOC_ID": "${TROUPE_TASK}",
		"NOMAD_TASK_DIR": root + "/local", "NOMAD_SECRETS_DIR": root + "/secrets", "NOMAD_ALLOC_DIR": root + "/alloc",
		"NOMAD_ALLOC_NAME":   t.job.label + "." + t.group.label + "[" + index + "]",
		"NOMAD_CPU_LIMIT":    fmt.Sprint(resources.number("cpu", 100)),
		"NOMAD_MEMORY_LIMIT": fmt.Sprint(resources.number("memory", 300)),
		"NOMAD_REGION":       cmp.Or(t.job.text("region"), "global"),
	})
	if centres := t.job.list("datacenters"); len(centres) == 1 && !strings.Contains(centres[0], "*") {
		env["NOMAD_DC"] = centres[0]
	}
	for _, level := range []block{t.job, t.group, t.block} {
		for name, value := range level.pairs("meta") {
			value = t.fill(level.one("meta").position(name), value)
			name = "NOMAD_META_" + notInName().ReplaceAllString(name, "_")
			env[name], env[strings.ToUpper(name)] = value, value
		}
	}
	own := t.pairs("env")
	for name, value := range own {
		own[name] = t.fill(t.one("env").position(name), value)
	}
	maps.Copy(env, own)
}

// lookup returns the value of a variable or of an attribute of the node. It may have variables of Troupe in it.
func (t *task) lookup(name string) (value string, ok bool) {
	switch {
	case strings.Contains(name, ".") && nodeKey(name) == "node.name":
		return "${TROUPE_NODE}", true
	case name == "attr.unique.network.ip-address":
		return address, true
	}
	value, ok = t.to.Env[strings.ReplaceAll(name, "-", "_")]
	return value, ok
}

// belongsToNomad reports whether a name is one that Nomad itself would give a value.
func belongsToNomad(name string) bool {
	return strings.HasPrefix(name, "NOMAD_") || strings.Contains(name, ".")
}

// fill replaces the variables that Nomad would on the node, and leaves others for the task's own shell.
func (t *task) fill(at source.Position, text string) string {
	text = reference().ReplaceAllStringFunc(text, func(found string) string {
		name := found[len("${") : len(found)-len("}")]
		value, ok := t.lookup(name)
		switch {
		case !t.isContainer() && hostVariable().MatchString(found):
			return found
		case !ok && belongsToNomad(name):
			t.Refuse(at, "Troupe has no value for %s: write one out, or use a variable", found)
		case !ok:
			return found
		}
		return value
	})
	t.warnOfUnset(at, text)
	return text
}

func (t *task) filled(b block, key string) string { return t.fill(b.position(key), b.text(key)) }

func (t *task) fillAll(at source.Position, texts []string) []string {
	for i, text := range texts {
		texts[i] = t.fill(at, text)
	}
	return texts
}

// warnOfUnset names the variables of Nomad that a script uses and the task lacks.
func (t *task) warnOfUnset(at source.Position, script string) {
	for _, match := range shellVariable().FindAllStringSubmatch(script, -1) {
		if _, ok := t.lookup(match[1]); !ok {
			t.Warn(at, "%s is not set for the task: give it a value in env", match[1])
		}
	}
}
