package agent

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// noInstance is no driver's, so a launch that names it can adopt a task but never start one.
const noInstance = "-"

// fallbackGrace is for a task that the driver holds and whose spec is unknown.
const fallbackGrace = 10 * time.Second

func stopOf(template *messages.TaskTemplate, state messages.TaskState, reason string) driver.Stop {
	policy := template.GetStop()
	stop := driver.Stop{Signal: policy.GetSignal(), Grace: fallbackGrace, State: state, Reason: reason}
	if template.GetContainer() == nil {
		stop.Signal = cmp.Or(stop.Signal, "TERM")
	}
	if policy.GetGrace() != nil {
		stop.Grace = policy.Grace.AsDuration()
	}
	return stop
}

func launchOf(assign *plumbing.Assign, restarts uint32, config Config) driver.Launch {
	task, spec := assign.Task.Edit(), assign.Revision.GetSpec()
	task.Attempt += restarts
	template := spec.GetTemplate()
	launch := driver.Launch{Task: task.Ref(), Attempt: task.Attempt, Instance: cmp.Or(assign.Instance, noInstance), Dir: template.GetWorkdir()}

	launch.Spec, launch.Record, launch.Ports = spec, task, task.Ports
	launch.Volumes = task.Volumes
	if template.GetLeased() {
		expiry := stopOf(template, messages.TaskState_TASK_STATE_STOPPED, "its lease ran out while its node could reach no leader")
		launch.OnExpiry = &expiry
	}

	if template.GetActor() != nil && len(template.Env)+len(template.SecretEnv) == 0 {
		// An actor is told the rest in a message.
		return launch
	}
	own := ownVariables(task, spec, config)
	launch.Argv = argvOf(template.GetArgv(), template.GetShell(), own)
	launch.Env = envOf(template.GetEnv(), template.GetSecretEnv(), assign.Secrets, own)
	launch.Secrets, launch.Files = assign.Secrets, filesOf(template, assign.Secrets)
	launch.Hooks, launch.Sidecars = hooksOf(template.GetHooks(), own), sidecarsOf(template, own)

	// A process with volumes starts in its own directory, where they are.
	hasVolumes := len(template.GetProcessMounts()) > 0
	if config.Local && template.GetSourceDir() != "" && !filepath.IsAbs(launch.Dir) && !hasVolumes {
		launch.Dir = filepath.Join(template.SourceDir, launch.Dir)
	}
	return launch
}

// ownVariables adds what the driver knows to the variables of a task.
func ownVariables(task *messages.Task, spec *messages.ServiceSpec, config Config) map[string]string {
	own := variablesOf(task, spec, config.Node)
	own["TROUPE_ADDRESS"] = cmp.Or(config.Address, config.Node)
	nameGPUs(own, task, config.GPUs)
	if houser, able := config.Driver.(builtin.TaskDirProvider); able && spec.GetTemplate().Driver() == messages.ProcessDriver {
		own["TROUPE_TASK_DIR"] = houser.TaskDir(task.Ref())
	}
	return own
}

// scriptIn returns the index of the script in a command such as sh -c SCRIPT, or -1. The shell finds
// the same variables in its environment, where an item is only ever text.
func scriptIn(argv []string) int {
	shells := []string{"sh", "bash", "dash", "ash", "ksh", "zsh"}
	// The shell may come after a wrapper, such as env or nice.
	shell := slices.IndexFunc(argv, func(argument string) bool { return slices.Contains(shells, filepath.Base(argument)) })
	if shell < 0 {
		return -1
	}
	command := false
	for i := shell + 1; i < len(argv); i++ {
		switch option := argv[i]; {
		case !strings.HasPrefix(option, "-") && !strings.HasPrefix(option, "+"):
			if command {
				return i
			}
			return -1
		case !strings.HasPrefix(option, "--"):
			command = command || strings.Contains(option, "c")
			if strings.ContainsAny(option, "oO") {
				i++
			}
		}
	}
	return -1
}

func variablesOf(task *messages.Task, spec *messages.ServiceSpec, node string) map[string]string {
	id := strconv.FormatUint(task.Id, 10)
	variables := map[string]string{
		"TROUPE_SERVICE":   spec.GetName(),
		"TROUPE_NAMESPACE": spec.GetNamespace(),
		"TROUPE_SLOT":      strconv.FormatUint(task.Slot, 10),
		"TROUPE_ATTEMPT":   strconv.FormatUint(uint64(task.Attempt), 10),
		"TROUPE_ITERATION": strconv.FormatUint(uint64(task.Iteration), 10),
		"TROUPE_TASK":      id,
		"TROUPE_FENCE":     id,
		"TROUPE_NODE":      node,
		"TROUPE_ITEM":      task.Item,
	}
	for _, grant := range task.Grants {
		variables[grant.Variable()] = grant.Value
	}
	for _, port := range task.Ports {
		// A container listens on the port that the node's leads to.
		variables[port.Variable()] = strconv.FormatUint(uint64(cmp.Or(spec.GetTemplate().DeclaredPort(port.Name).GetTarget(), port.Number)), 10)
	}
	for _, device := range task.Devices {
		index := strconv.FormatUint(uint64(device.Index), 10)
		variables[device.Variable()] = strings.TrimPrefix(variables[device.Variable()]+","+index, ",")
	}
	// Left unset, it would show every card to a task that was granted none.
	variables["CUDA_VISIBLE_DEVICES"] = variables["TROUPE_DEVICES_GPU"]
	if muster := task.GangPlacement; muster != nil {
		variables["TROUPE_GANG_SIZE"], variables["TROUPE_GANG_HOSTS"] = strconv.Itoa(len(muster.Hosts)), strings.Join(muster.Hosts, ",")
		for _, port := range muster.Ports {
			variables["TROUPE_GANG_"+strings.TrimPrefix(port.Variable(), "TROUPE_")] = strconv.FormatUint(uint64(port.Number), 10)
		}
	}
	return variables
}

// expand replaces each ${NAME} that is one of the variables, and leaves all other text alone. What
// it puts in is not read again.
func expand(text string, variables map[string]string) string {
	const opening = "${TROUPE_"
	var out strings.Builder
	for {
		start := strings.Index(text, opening)
		if start < 0 {
			return out.String() + text
		}
		out.WriteString(text[:start])
		name, rest, closed := strings.Cut(text[start+len("${"):], "}")
		if value, known := variables[name]; closed && known {
			out.WriteString(value)
			text = rest
		} else {
			out.WriteString(opening)
			text = text[start+len(opening):]
		}
	}
}
