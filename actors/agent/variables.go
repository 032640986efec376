package agent

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

const gpuVariable = "TROUPE_DEVICES_GPU"

var variableReference = regexp.MustCompile(`\$\{TROUPE_[^${}]*\}`)

// variables are those that Troupe gives a task, by name.
type variables map[string]string

func variablesOf(task *messages.Task, spec *messages.ServiceSpec, config Config) variables {
	v := variables{
		"TROUPE_SERVICE":   spec.GetName(),
		"TROUPE_NAMESPACE": spec.GetNamespace(),
		"TROUPE_SLOT":      fmt.Sprint(task.Slot),
		"TROUPE_ATTEMPT":   fmt.Sprint(task.Attempt),
		"TROUPE_ITERATION": fmt.Sprint(task.Iteration),
		"TROUPE_TASK":      fmt.Sprint(task.Id),
		"TROUPE_FENCE":     fmt.Sprint(task.Id),
		"TROUPE_NODE":      config.Node,
		"TROUPE_ADDRESS":   cmp.Or(config.Address, config.Node),
	}
	template := spec.GetTemplate()
	format := template.GetItemFormat()
	v[item.Variable] = item.Value(format, task.Item)
	if template.GetSendItems() {
		v[item.Variable] = filetree.InTask(v[item.Variable])
	}
	if values, isRow := item.Columns(format, task.Item); isRow {
		for i, value := range values {
			v[item.Variable+"_"+format.Columns[i]] = value
		}
	}
	if provider, able := config.Driver.(builtin.TaskDirProvider); able && template.Driver() == messages.ProcessDriver {
		v["TROUPE_TASK_DIR"] = provider.TaskDir(task.Ref())
	} else if template.GetContainer() != nil && template.HasFiles() {
		v["TROUPE_TASK_DIR"] = messages.ContainerTaskDir
	}
	for _, grant := range task.Grants {
		v[grant.Variable()] = grant.Value
	}
	for _, port := range task.Ports {
		// A container listens on the port that the node's leads to.
		v[port.Variable()] = fmt.Sprint(cmp.Or(template.DeclaredPort(port.Name).GetTarget(), port.Number))
	}
	if gang := task.GangPlacement; gang != nil {
		v["TROUPE_GANG_SIZE"] = fmt.Sprint(len(gang.Hosts))
		v["TROUPE_GANG_HOSTS"] = strings.Join(gang.Hosts, ",")
		for _, port := range gang.Ports {
			v["TROUPE_GANG_"+strings.TrimPrefix(port.Variable(), "TROUPE_")] = fmt.Sprint(port.Number)
		}
	}
	for _, device := range task.Devices {
		v[device.Variable()] = strings.TrimPrefix(v[device.Variable()]+","+deviceName(device, config.GPUs), ",")
	}
	// Left unset, it would show every card to a task that was granted none.
	v["CUDA_VISIBLE_DEVICES"] = v[gpuVariable]
	if v[gpuVariable] != "" {
		// CUDA would count from the fastest card. nvidia-smi and container engines count in this order.
		v["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
	}
	return v
}

// deviceName returns the machine's name for a device. That differs from the node's index for it if the agent was left
// only some of the machine's cards, which are then listed in gpus.
func deviceName(device *messages.DeviceGrant, gpus []string) string {
	switch {
	case gpus == nil || device.Variable() != gpuVariable:
		return fmt.Sprint(device.Index)
	case int(device.Index) < len(gpus):
		return gpus[device.Index]
	}
	// It was granted before the agent restarted with fewer cards. No card has this index.
	return "-1"
}

// expand replaces each ${NAME} that is one of the variables, and leaves all other text alone. What it puts in is not
// read again.
func (v variables) expand(text string) string {
	return variableReference.ReplaceAllStringFunc(text, func(reference string) string {
		if value, known := v[strings.Trim(reference, "${}")]; known {
			return value
		}
		return reference
	})
}

// argv expands a command. A script gets the variables through its environment alone, so that an item is never read as
// shell.
func (v variables) argv(argv []string, shell string) []string {
	if shell != "" {
		return []string{"/bin/sh", "-c", shell}
	}
	expanded, script := slices.Clone(argv), syntax.ScriptIndex(argv)
	for i, argument := range argv {
		if i != script {
			expanded[i] = v.expand(argument)
		}
	}
	return expanded
}

func (v variables) command(c *messages.Command) []string { return v.argv(c.GetArgv(), c.GetShell()) }

func (v variables) commands(commands []*messages.Command) (argvs [][]string) {
	for _, command := range commands {
		argvs = append(argvs, v.command(command))
	}
	return argvs
}

// env returns an environment in which these variables override the spec's. A secret is never expanded, and loses the
// line ending that a file or echo gave it.
func (v variables) env(texts, secretNames map[string]string, secrets map[string][]byte) []string {
	env := make(map[string]string, len(texts)+len(secretNames)+len(v))
	for name, value := range texts {
		env[name] = v.expand(value)
	}
	for name, secret := range secretNames {
		env[name] = string(plumbing.SecretAsVariable(secrets[secret]))
	}
	maps.Copy(env, v)
	pairs := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}
