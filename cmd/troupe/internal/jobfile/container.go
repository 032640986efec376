package jobfile

import (
	"cmp"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/messages"
)

const mountExample = "data:/var/lib/data, or /etc/ssl:/ssl:ro"

var pulls = map[string]bool{"missing": false, "always": true}

// addContainerKeys adds the keys that make a task a container.
func (k keys) addContainerKeys(template *messages.TaskTemplate) {
	container := &messages.Container{}
	own := keys{
		"image":         into(&container.Image, func(f field) (string, error) { return f.filled("an image, such as nginx:1.27") }),
		"entrypoint":    into(&container.Entrypoint, readProgram),
		"pull":          into(&container.AlwaysPull, func(f field) (bool, error) { return choice(f, pulls) }),
		"registry_auth": into(&container.RegistryAuth, readRegistryAuth),
		"volumes":       into(&container.Mounts, listOf(func(f field) (*messages.Mount, error) { return readMount(f, template.SourceDir) })),
	}
	for key, read := range own {
		k[key] = func(f field) error {
			template.Container = container
			return read(f)
		}
	}
}

// readRegistryAuth quotes no value in its complaints, since one may be a password.
func readRegistryAuth(f field) (string, error) {
	secret, ok := f.get("secret")
	if !ok || len(f.node.entries) != 1 {
		return "", f.errorf("must be {secret: NAME}, where `troupe secret set NAME` has stored USER:PASSWORD")
	}
	return secret.filled("the name of a secret")
}

// readMount takes a source that begins with / or . for a path, and resolves a relative one in dir.
func readMount(f field, dir string) (*messages.Mount, error) {
	mount, source := &messages.Mount{}, ""
	if f.node.kind == yaml.MappingNode {
		if len(f.node.entries) == 1 && strings.HasPrefix(f.node.entries[0].value.text, "/") {
			return nil, f.errorf("must be a list, such as [%s], with no space after a colon", "data:/var/lib/data")
		}
		err := schema{example: mountExample, keys: keys{
			"source": into(&source, field.path), "target": into(&mount.Target, field.path), "read_only": into(&mount.ReadOnly, field.boolean),
		}}.read(f)
		if err != nil {
			return nil, err
		}
	} else {
		text, err := f.word("a volume, such as " + mountExample)
		if err != nil {
			return nil, err
		}
		var rest, mode string
		source, rest, _ = strings.Cut(text, ":")
		mount.Target, mode, _ = strings.Cut(rest, ":")
		if mount.ReadOnly = mode == "ro"; !mount.ReadOnly && cmp.Or(mode, "rw") != "rw" {
			return nil, f.errorf("%s ends in %s, and only ro or rw can follow the target", quote(text), quote(mode))
		}
	}
	switch {
	case source == "" || mount.Target == "":
		return nil, f.errorf("each needs a source and a target, such as %s", mountExample)
	case strings.HasPrefix(source, "/"):
		mount.Source = &messages.Mount_Path{Path: filepath.Clean(source)}
	case strings.HasPrefix(source, "."):
		mount.Source = &messages.Mount_Path{Path: filepath.Join(dir, source)}
	default:
		mount.Source = &messages.Mount_Volume{Volume: source}
	}
	return mount, nil
}

func (s spelling) addContainer(c *messages.Container) {
	if c == nil {
		return
	}
	s["image"], s["pull"] = spellText(c.Image), ""
	if c.AlwaysPull {
		s["pull"] = "always"
	}
	if c.RegistryAuth != "" {
		s["registry_auth"] = "{secret: " + spellText(c.RegistryAuth) + "}"
	}
	if e := c.Entrypoint; e != nil {
		s["entrypoint"] = cmp.Or(spellFilled(e.Shell)+spellList(e.Argv, spellText), "[]")
	}
	s["volumes"] = spellList(c.Mounts, func(mount *messages.Mount) string {
		text := mount.GetPath() + mount.GetVolume() + ":" + mount.Target
		if mount.ReadOnly {
			text += ":ro"
		}
		return spellText(text)
	})
}
