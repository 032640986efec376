package jobfile

import (
	"cmp"

	"github.com/troupe/troupe/messages"
)

var (
	pulls        = map[string]bool{"missing": false, "always": true}
	imageVolumes = map[string]bool{"keep": false, "scratch": true}
)

// addContainerKeys adds the keys that make a task a container.
func (k keys) addContainerKeys(template *messages.TaskTemplate) {
	container := &messages.Container{}
	own := keys{
		"image":         into(&container.Image, func(f field) (string, error) { return f.filled("an image, such as nginx:1.27") }),
		"entrypoint":    into(&container.Entrypoint, readProgram),
		"pull":          into(&container.AlwaysPull, func(f field) (bool, error) { return choice(f, pulls) }),
		"registry_auth": into(&container.RegistryAuth, readRegistryAuth),
		"image_volumes": into(&container.ScratchImageVolumes, func(f field) (bool, error) { return choice(f, imageVolumes) }),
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
	s["image_volumes"] = ""
	if c.ScratchImageVolumes {
		s["image_volumes"] = "scratch"
	}
}
