package jobfile

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/messages"
)

const mountExample = "data:/var/lib/data, or /etc/ssl:/ssl:ro"

// readVolumes reads them as a process's. The caller moves them if the task turns out to be a container.
func readVolumes(f field, template *messages.TaskTemplate) (err error) {
	read := listOf(func(f field) (*messages.Mount, error) { return readMount(f, template.SourceDir) })
	template.ProcessMounts, err = read(f)
	return err
}

// readMount takes a source that begins with / or . for a path, and resolves a relative one in dir.
func readMount(f field, dir string) (*messages.Mount, error) {
	read := readShortMount
	if f.node.kind == yaml.MappingNode {
		read = readLongMount
	}
	mount := &messages.Mount{}
	source, err := read(f, mount)
	switch {
	case err != nil:
		return nil, err
	case source == "":
	case strings.HasPrefix(source, "/"):
		mount.Source = &messages.Mount_Path{Path: filepath.Clean(source)}
	case strings.HasPrefix(source, "."):
		mount.Source = &messages.Mount_Path{Path: filepath.Join(dir, source)}
	default:
		mount.Source = &messages.Mount_Volume{Volume: source}
	}
	return mount, nil
}

// readShortMount reads SOURCE:TARGET[:MODE].
func readShortMount(f field, mount *messages.Mount) (source string, _ error) {
	text, err := f.word("a volume, such as " + mountExample)
	if err != nil {
		return "", err
	}
	source, rest, _ := strings.Cut(text, ":")
	target, mode, _ := strings.Cut(rest, ":")
	mount.Target, mount.ReadOnly = target, mode == "ro"
	switch {
	case !mount.ReadOnly && cmp.Or(mode, "rw") != "rw":
		return "", f.errorf("%s ends in %s, and only ro or rw can follow the target", quote(text), quote(mode))
	case source == "" || target == "":
		return "", f.errorf("each needs a source and a target, such as %s", mountExample)
	}
	return source, nil
}

func readLongMount(f field, mount *messages.Mount) (source string, _ error) {
	if entries := f.node.entries; len(entries) == 1 && entries[0].key != "target" && strings.HasPrefix(entries[0].value.text, "/") {
		return "", f.errorf("must be a list, such as [%s], with no space after a colon", "data:/var/lib/data")
	}
	err := schema{example: mountExample, keys: keys{
		"source":    into(&source, field.path),
		"target":    into(&mount.Target, field.path),
		"read_only": into(&mount.ReadOnly, field.boolean),
		"shared":    into(&mount.Shared, field.boolean),
		"external":  into(&mount.External, field.boolean),
		"scratch":   into(&mount.Scratch, field.boolean),
	}}.read(f)
	if err == nil && mount.Target == "" {
		err = f.errorf("each needs a target, as in %s", mountExample)
	}
	return source, err
}

// spellMount uses the short form where that can say it all.
func spellMount(mount *messages.Mount) string {
	source := mount.GetPath() + mount.GetVolume()
	if source != "" && !mount.Shared && !mount.External && !mount.Scratch {
		text := source + ":" + mount.Target
		if mount.ReadOnly {
			text += ":ro"
		}
		return spellText(text)
	}
	var parts []string
	if source != "" {
		parts = append(parts, "source: "+spellText(source))
	}
	parts = append(parts, "target: "+spellText(mount.Target))
	options := map[string]bool{"external": mount.External, "read_only": mount.ReadOnly, "scratch": mount.Scratch, "shared": mount.Shared}
	for _, key := range slices.Sorted(maps.Keys(options)) {
		if options[key] {
			parts = append(parts, key+": true")
		}
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
