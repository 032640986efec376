package validate

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

const (
	maxFiles    = 256
	maxHooks    = 32
	maxSidecars = 32
	// maxProcesses is the most that Linux can number.
	maxProcesses = 1 << 22
)

// validateProcess checks what a task has beside its command.
func validateProcess(t *messages.TaskTemplate) *Error {
	if t.Resources.GetProcesses() > maxProcesses {
		return invalid("resources.processes", "is at most %d", maxProcesses)
	}
	if t.User != "" {
		user, group, grouped := strings.Cut(t.User, ":")
		if user == "" || grouped && group == "" || len(t.User) > syntax.MaxNameLength ||
			strings.ContainsAny(user+group, ": \t\n") || syntax.NotText(t.User) {
			return invalid("user", "%.40q is not a name or a number, with an optional group after a colon", t.User)
		}
	}
	return cmp.Or(validateSecretEnv(t), validateFiles(t), validateHooks(t), validateSidecars(t))
}

func validateSecretEnv(t *messages.TaskTemplate) *Error {
	for _, name := range sortedKeys(t.SecretEnv) {
		if _, both := t.Env[name]; both {
			return invalid("env."+name, "is either text or a secret, not both")
		}
		if err := Name(t.SecretEnv[name]); err != nil {
			return errorAt("env."+name+".secret", err)
		}
	}
	return validateEnv("env", t.SecretEnv)
}

func validateEnv(key string, env map[string]string) *Error {
	for _, name := range sortedKeys(env) {
		switch {
		case name == "" || strings.Contains(name, "="):
			return invalid(key, "%q cannot be the name of a variable", name)
		case syntax.NotText(name):
			return invalid(key, "the name %q %s", name, notTextProblem)
		case syntax.NotText(env[name]):
			return invalid(key+"."+name, notTextProblem)
		}
	}
	return nil
}

func validateFiles(t *messages.TaskTemplate) *Error {
	if len(t.Files) > maxFiles {
		return invalid("files", "has %d files, and the limit is %d", len(t.Files), maxFiles)
	}
	names := make(map[string]bool, len(t.Files))
	for _, file := range t.Files {
		if err := validateFile(file, t.Container != nil); err != nil {
			return err
		}
		if names[path.Clean(file.Name)] {
			return invalid("files."+file.Name, "is the same file as another")
		}
		names[path.Clean(file.Name)] = true
	}
	for _, file := range t.Files {
		for dir := path.Dir(path.Clean(file.Name)); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if names[dir] {
				return invalid("files."+file.Name, "cannot be inside %q, which is a file too", dir)
			}
		}
	}
	return nil
}

func validateFile(f *messages.File, container bool) *Error {
	name := f.GetName()
	key := "files." + name
	switch {
	case syntax.NotText(name) || len(name) > maxRecordBytes:
		return invalid("files", "a name has at most %d bytes of UTF-8, and none is NUL", maxRecordBytes)
	case slices.Contains(strings.Split(name, "/"), ".."):
		return invalid(key, "a name cannot lead outside the task's directory: take out the ..")
	case path.IsAbs(name) && !container:
		return invalid(key, "only a container can have a file anywhere: give a name relative to the task's directory")
	case path.Clean(name) == "." || path.Clean(name) == "/" || strings.HasSuffix(name, "/"):
		return invalid(key, "needs the name of a file, not of a directory")
	case f.Source == nil:
		return invalid(key, "needs one of from, content and secret")
	case f.GetMode() > 0o777:
		return invalid(key+".mode", "is at most 0777")
	}
	if secret, ok := f.Source.(*messages.File_Secret); ok {
		return errorAt(key+".secret", Name(secret.Secret))
	}
	return nil
}

func validateHooks(t *messages.TaskTemplate) *Error {
	for _, point := range t.Hooks.Points() {
		key := "hooks." + point.Key
		if len(point.Commands) > maxHooks {
			return invalid(key, "has %d commands, and the limit is %d", len(point.Commands), maxHooks)
		}
		for _, command := range point.Commands {
			if err := validateRequiredCommand(command, key); err != nil {
				return err
			}
		}
	}
	return nil
}

func validateSidecars(t *messages.TaskTemplate) *Error {
	if len(t.Sidecars) > maxSidecars {
		return invalid("sidecars", "has %d, and the limit is %d", len(t.Sidecars), maxSidecars)
	}
	for i, sidecar := range t.Sidecars {
		if err := Name(sidecar.GetName()); err != nil {
			return errorAt("sidecars", err)
		}
		key := "sidecars." + sidecar.Name
		sameName := func(other *messages.Sidecar) bool { return other.Name == sidecar.Name }
		if slices.ContainsFunc(t.Sidecars[:i], sameName) {
			return invalid(key, "is declared twice")
		}
		err := cmp.Or(validateRequiredCommand(sidecar.Command, key+".command"), validateEnv(key+".env", sidecar.Env))
		if err != nil {
			return err
		}
	}
	return nil
}

func validateRequiredCommand(c *messages.Command, key string) *Error {
	argv, shell := c.GetArgv(), c.GetShell()
	switch {
	case len(argv) == 0 && strings.TrimSpace(shell) == "" || len(argv) > 0 && argv[0] == "":
		return invalid(key, "needs a program or a script")
	case len(argv) > 0 && shell != "":
		return invalid(key, "is either a list or a string, not both")
	case syntax.NotText(shell) || slices.ContainsFunc(argv, syntax.NotText):
		return invalid(key, notTextProblem)
	}
	return nil
}
