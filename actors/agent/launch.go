package agent

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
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
	task, spec := assign.Task.ShallowCopy(), specFor(assign)
	task.Attempt += restarts
	template := spec.GetTemplate()
	launch := driver.Launch{
		Task: task.Ref(), Attempt: task.Attempt, Instance: cmp.Or(assign.Instance, noInstance),
		Dir: template.GetWorkdir(), Spec: spec, Record: task, Ports: task.Ports, Volumes: task.Volumes,
		Seats: assign.Seats,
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
	// A process with volumes, inputs or outputs starts in its own directory, where they are.
	needsOwnDir := len(template.GetProcessMounts()) > 0 || template.HasFiles()
	if config.Local && template.GetSourceDir() != "" && !filepath.IsAbs(launch.Dir) && !needsOwnDir {
		launch.Dir = filepath.Join(template.SourceDir, launch.Dir)
	}
	return launch
}

// specFor returns a task's spec, with the higher limit that the task has if its slot ran out of memory before.
func specFor(assign *plumbing.Assign) *messages.ServiceSpec {
	spec := assign.Revision.GetSpec()
	limit := spec.GetTemplate().Limits().MemoryBytes
	if spec.GetRestart().GetMemoryFactor() == 0 || limit == 0 || assign.Task.MemoryBytes <= limit {
		return spec
	}
	spec = proto.CloneOf(spec)
	spec.Template.Resources.MemoryBytes = assign.Task.MemoryBytes
	return spec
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
