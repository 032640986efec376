package validate

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

const (
	// MaxDriverProblem bounds what a node says of a driver that does not work, in bytes.
	MaxDriverProblem = 300
	// MaxExternalVolumes bounds the volumes that a node offers for each driver.
	MaxExternalVolumes = 4096
	maxDrivers         = 32
	maxImageBytes      = 512
	// leastContainerMemory is the lowest limit that Docker accepts.
	leastContainerMemory = 6 << 20
)

// SecretFile refuses a secret at a path of the container that is in a mount, where it would outlast its task.
func SecretFile(c *messages.Container, name string) error {
	for _, mount := range c.GetMounts() {
		if target := path.Clean(mount.GetTarget()); strings.HasPrefix(path.Clean(name)+"/", target+"/") {
			return fmt.Errorf("a secret would stay in the volume at %s after its task has ended: "+
				"give it a path outside, such as /run/secrets/NAME", target)
		}
	}
	return nil
}

// Drivers checks what an agent says of its drivers.
func Drivers(d *plumbing.Drivers) error {
	if len(d.GetDrivers()) > maxDrivers {
		return fmt.Errorf("a node has at most %d drivers", maxDrivers)
	}
	for _, state := range d.GetDrivers() {
		if err := Name(state.GetName()); err != nil {
			return fmt.Errorf("a driver's name: %w", err)
		}
		if err := ActorHost(state.Actors); err != nil {
			return err
		}
		if len(state.ExternalVolumes) > MaxExternalVolumes {
			return fmt.Errorf("a driver offers at most %d external volumes", MaxExternalVolumes)
		}
		if max(len(state.Problem), len(state.Caveat)) > MaxDriverProblem {
			return fmt.Errorf("a driver's problem has at most %d bytes", MaxDriverProblem)
		}
	}
	return nil
}

func validateContainer(s *messages.ServiceSpec) *Error {
	t := s.GetTemplate()
	c := t.GetContainer()
	if c == nil {
		return nil
	}
	hooks, entrypoint := t.Hooks, c.Entrypoint
	switch memory := t.Resources.GetMemoryBytes(); {
	case c.Image == "":
		return invalid("image", "is needed with entrypoint, pull, registry_auth or image_volumes")
	case t.Leased:
		return invalid("on_disconnect",
			"cannot be stop for a container, which nothing would stop if its agent died: use keep, or run a process")
	case len(hooks.GetPreStart())+len(hooks.GetPostStart())+len(hooks.GetStop())+len(hooks.GetPostStop()) > 0:
		return invalid("hooks",
			"are only for processes: put those steps in the container's command, or in a job under after")
	case len(t.Sidecars) > 0:
		return invalid("sidecars", "are only for processes: make each a service with placement.with")
	case t.Workdir != "" && !path.IsAbs(t.Workdir):
		return invalid("workdir", "must be an absolute path in a container")
	case memory > 0 && memory < leastContainerMemory:
		return invalid("resources.memory", "must be at least 6 MiB for a container")
	case entrypoint.GetShell() != "" && len(entrypoint.Argv) > 0:
		return invalid("entrypoint", "is either a list or a string, not both")
	case syntax.NotText(entrypoint.GetShell()) || slices.ContainsFunc(entrypoint.GetArgv(), syntax.NotText):
		return invalid("entrypoint", notTextProblem)
	}
	if c.RegistryAuth != "" {
		if err := Name(c.RegistryAuth); err != nil {
			return errorAt("registry_auth", err)
		}
	}
	return cmp.Or(validateImage(c.Image), validateSecretFiles(t))
}

// validateSecretFiles leaves to the node those that are in the image's working directory.
func validateSecretFiles(t *messages.TaskTemplate) *Error {
	for _, file := range t.Files {
		name := file.GetName()
		if !path.IsAbs(name) {
			name = path.Join(t.Workdir, name)
		}
		if err := SecretFile(t.Container, name); err != nil && file.GetSecret() != "" {
			return errorAt("files."+file.Name, err)
		}
	}
	return nil
}

// validateImage refuses what cannot be [HOST/]PATH[:TAG][@DIGEST], and leaves the finer points to the engine.
func validateImage(image string) *Error {
	name, digest, pinned := strings.Cut(image, "@")
	parts := strings.Split(name, "/")
	last, tag, tagged := strings.Cut(parts[len(parts)-1], ":")
	parts[len(parts)-1] = last
	if len(parts) > 1 && strings.ContainsAny(parts[0], ".:") {
		parts = parts[1:]
	}
	illegal := func(r rune) bool { return !syntax.IsAlphanumeric(r) && !strings.ContainsRune("._-/:@[]", r) }
	malformed := func(part string) bool {
		return part == "" || !syntax.IsAlphanumeric(rune(part[0])) || strings.Contains(part, ":")
	}
	switch {
	case len(image) > maxImageBytes:
		return invalid("image", "has at most %d bytes", maxImageBytes)
	case strings.ContainsFunc(image, illegal), image[0] == '.', slices.ContainsFunc(parts, malformed),
		tagged && (tag == "" || strings.Contains(tag, ":")),
		pinned && (!strings.Contains(digest, ":") || strings.ContainsAny(digest, "/@")):
		return invalid("image", "%q is not an image: write it as nginx:1.27 or registry.example.com/team/app:v2", image)
	case slices.ContainsFunc(parts, func(part string) bool { return part != strings.ToLower(part) }):
		return invalid("image", "%q must be in lower case before its tag", image)
	}
	return nil
}
