package agent

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// noInstance is no driver's, so a launch that names it can adopt a task but never start one.
	noInstance = "-"
	// fallbackGrace is for a task that the driver holds and whose spec is unknown.
	fallbackGrace = 10 * time.Second
)

// launchOf turns an instruction into what the driver needs to start the task.
func launchOf(assign *plumbing.Assign, restarts uint32, config Config) driver.Launch {
	task, spec := assign.Task.ShallowCopy(), assign.Revision.GetSpec()
	task.Attempt += restarts
	template := spec.GetTemplate()
	launch := driver.Launch{
		Task: task.Ref(), Attempt: task.Attempt, Instance: cmp.Or(assign.Instance, noInstance),
		Dir: template.GetWorkdir(), Spec: spec, Record: task, Ports: task.Ports, Volumes: task.Volumes,
	}
	if template.GetLeased() {
		launch.OnExpiry = new(stopOf(template, stateStopped, "its lease ran out while its node could reach no leader"))
	}
	if template.GetActor() != nil && len(template.Env)+len(template.SecretEnv) == 0 {
		// An actor is told the rest in a message.
		return launch
	}

	own := variablesOf(task, spec, config)
	launch.Argv = own.argv(template.GetArgv(), template.GetShell())
	launch.Env = own.env(template.GetEnv(), template.GetSecretEnv(), assign.Secrets)
	launch.Secrets = assign.Secrets
	launch.Files = filesOf(template, assign.Secrets)
	hooks := template.GetHooks()
	launch.Hooks = driver.Hooks{
		PreStart: own.commands(hooks.GetPreStart()), PostStart: own.commands(hooks.GetPostStart()),
		Stop: own.commands(hooks.GetStop()), PostStop: own.commands(hooks.GetPostStop()),
	}
	for _, s := range template.GetSidecars() {
		sidecar := driver.Sidecar{Name: s.Name, Argv: own.command(s.Command), Env: own.env(s.Env, nil, nil)}
		launch.Sidecars = append(launch.Sidecars, sidecar)
	}
	// A process with volumes starts in its own directory, where they are.
	hasVolumes := len(template.GetProcessMounts()) > 0
	if config.Local && template.GetSourceDir() != "" && !filepath.IsAbs(launch.Dir) && !hasVolumes {
		launch.Dir = filepath.Join(template.SourceDir, launch.Dir)
	}
	return launch
}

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

func filesOf(template *messages.TaskTemplate, secrets map[string][]byte) (files []driver.File) {
	for _, f := range template.GetFiles() {
		file := driver.File{Name: f.Name, Content: f.GetContent(), Mode: fs.FileMode(f.Permissions())}
		if name := f.GetSecret(); name != "" {
			file.Content = secrets[name]
			file.Secret = true
		}
		files = append(files, file)
	}
	return files
}

// secretsOf picks a revision's secrets from the frame that it came in. It returns nil unless all are there.
func secretsOf(revision *messages.Revision, frame *plumbing.Assignments) map[string][]byte {
	if len(frame.Secrets) == 0 {
		return nil
	}
	secrets := make(map[string][]byte)
	for _, name := range revision.GetSpec().GetTemplate().SecretNames() {
		sent := frame.SecretFor(revision, name)
		if sent == nil {
			return nil
		}
		secrets[name] = sent.Value
	}
	return secrets
}

const gpuVariable = "TROUPE_DEVICES_GPU"

var (
	variableReference = regexp.MustCompile(`\$\{TROUPE_[^${}]*\}`)
	shells            = []string{"sh", "bash", "dash", "ash", "ksh", "zsh"}
)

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
		"TROUPE_ITEM":      task.Item,
	}
	template := spec.GetTemplate()
	if provider, able := config.Driver.(builtin.TaskDirProvider); able && template.Driver() == messages.ProcessDriver {
		v["TROUPE_TASK_DIR"] = provider.TaskDir(task.Ref())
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
	expanded, script := slices.Clone(argv), scriptIndex(argv)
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

// scriptIndex returns the index of the script in a command such as sh -c SCRIPT, or -1.
func scriptIndex(argv []string) int {
	// The shell may come after a wrapper, such as env or nice.
	shell := slices.IndexFunc(argv, func(word string) bool { return slices.Contains(shells, filepath.Base(word)) })
	hasC := false
	for i := shell + 1; shell >= 0 && i < len(argv); i++ {
		switch option := argv[i]; {
		case !strings.HasPrefix(option, "-") && !strings.HasPrefix(option, "+"):
			if hasC {
				return i
			}
			return -1
		case !strings.HasPrefix(option, "--"):
			hasC = hasC || strings.Contains(option, "c")
			if strings.ContainsAny(option, "oO") {
				// The next word is this option's value.
				i++
			}
		}
	}
	return -1
}
