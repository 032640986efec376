package agent

import (
	"io/fs"
	"maps"
	"slices"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// argvOf gives a script the variables through its environment alone, so that an item is never read as shell.
func argvOf(argv []string, shell string, variables map[string]string) (expanded []string) {
	if shell != "" {
		return []string{"/bin/sh", "-c", shell}
	}
	script := scriptIn(argv)
	for i, argument := range argv {
		if i != script {
			argument = expand(argument, variables)
		}
		expanded = append(expanded, argument)
	}
	return expanded
}

// envOf puts the task's own variables last. A secret is never searched for them, and loses the line
// ending that a file or echo gave it.
func envOf(texts, secretNames map[string]string, secrets map[string][]byte, own map[string]string) []string {
	env := make(map[string]string, len(texts)+len(secretNames)+len(own))
	for name, value := range texts {
		env[name] = expand(value, own)
	}
	for name, secret := range secretNames {
		env[name] = string(plumbing.SecretAsVariable(secrets[secret]))
	}
	maps.Copy(env, own)
	pairs := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

func filesOf(template *messages.TaskTemplate, secrets map[string][]byte) (files []driver.File) {
	for _, declared := range template.GetFiles() {
		file := driver.File{Name: declared.Name, Content: declared.GetContent(), Mode: fs.FileMode(declared.Permissions())}
		if name := declared.GetSecret(); name != "" {
			file.Content, file.Secret = secrets[name], true
		}
		files = append(files, file)
	}
	return files
}

func hooksOf(hooks *messages.Hooks, own map[string]string) driver.Hooks {
	each := func(commands []*messages.Command) (argvs [][]string) {
		for _, command := range commands {
			argvs = append(argvs, argvOf(command.Argv, command.Shell, own))
		}
		return argvs
	}
	return driver.Hooks{
		PreStart: each(hooks.GetPreStart()), PostStart: each(hooks.GetPostStart()), Stop: each(hooks.GetStop()), PostStop: each(hooks.GetPostStop()),
	}
}

func sidecarsOf(template *messages.TaskTemplate, own map[string]string) (sidecars []driver.Sidecar) {
	for _, sidecar := range template.GetSidecars() {
		sidecars = append(sidecars, driver.Sidecar{
			Name: sidecar.Name, Argv: argvOf(sidecar.Command.GetArgv(), sidecar.Command.GetShell(), own), Env: envOf(sidecar.Env, nil, nil, own),
		})
	}
	return sidecars
}
