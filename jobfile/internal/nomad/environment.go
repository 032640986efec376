package nomad

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/foreign"
)

const address = "${TROUPE_ADDRESS}"

var (
	reference     = foreign.Pattern(`\$\{[\w.-]+\}`)
	shellVariable = foreign.Pattern(`\$\{?(NOMAD_\w+)`)
	// hostVariable matches those that a process inherits from its node.
	hostVariable = foreign.Pattern(`\$\{(HOME|PATH|USER)\}`)
	unlikeName   = foreign.Pattern(`\W`)
)

// describePort sets those of a port's variables that can be known. Only a task that is told has the number that was chosen.
func (t *task) describePort(label string, port foreign.Port, told bool) {
	name := unlikeName().ReplaceAllString(label, "_")
	inner, outer := "", ""
	if told && port.Target == 0 {
		outer = "${TROUPE_PORT_" + strings.ToUpper(name) + "}"
	}
	if port.Static != 0 {
		outer = strconv.Itoa(port.Static)
	}
	if port.Target != 0 {
		inner = strconv.Itoa(port.Target)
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
	if t.to.Image != "" {
		root = ""
	}
	if t.to.Global {
		index = "0"
	}
	maps.Copy(env, map[string]string{
		"NOMAD_JOB_NAME": t.job.label, "NOMAD_GROUP_NAME": t.group.label, "NOMAD_TASK_NAME": t.label,
		"NOMAD_NAMESPACE": "${TROUPE_NAMESPACE}", "NOMAD_ALLOC_ID": "${TROUPE_TASK}", "NOMAD_ALLOC_INDEX": index,
		"NOMAD_TASK_DIR": root + "/local", "NOMAD_SECRETS_DIR": root + "/secrets", "NOMAD_ALLOC_DIR": root + "/alloc",
	})
	resources := t.one("resources")
	maps.Copy(env, map[string]string{
		"NOMAD_JOB_ID": t.job.label, "NOMAD_SHORT_ALLOC_ID": "${TROUPE_TASK}", "NOMAD_ALLOC_NAME": t.job.label + "." + t.group.label + "[" + index + "]",
		"NOMAD_CPU_LIMIT": strconv.Itoa(resources.number("cpu", 100)), "NOMAD_MEMORY_LIMIT": strconv.Itoa(resources.number("memory", 300)),
		"NOMAD_REGION": cmp.Or(t.job.text("region"), "global"),
	})
	if centres := t.job.list("datacenters"); len(centres) == 1 && !strings.Contains(centres[0], "*") {
		env["NOMAD_DC"] = centres[0]
	}
	for _, level := range []block{t.job, t.group, t.block} {
		for name, value := range level.pairs("meta") {
			value = t.fill(level.one("meta").place(name), value)
			name = "NOMAD_META_" + unlikeName().ReplaceAllString(name, "_")
			env[name], env[strings.ToUpper(name)] = value, value
		}
	}
	own := t.pairs("env")
	for name, value := range own {
		own[name] = t.fill(t.one("env").place(name), value)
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
func (t *task) fill(at foreign.Place, text string) string {
	text = reference().ReplaceAllStringFunc(text, func(found string) string {
		name := found[len("${") : len(found)-len("}")]
		value, ok := t.lookup(name)
		switch {
		case t.to.Image == "" && hostVariable().MatchString(found):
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

func (t *task) fillAll(at foreign.Place, texts []string) []string {
	for i, text := range texts {
		texts[i] = t.fill(at, text)
	}
	return texts
}

// warnOfUnset names the variables of Nomad that a script uses and the task lacks.
func (t *task) warnOfUnset(at foreign.Place, script string) {
	for _, match := range shellVariable().FindAllStringSubmatch(script, -1) {
		if _, ok := t.lookup(match[1]); !ok {
			t.Warn(at, "%s is not set for the task: give it a value in env", match[1])
		}
	}
}
