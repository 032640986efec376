package keys

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

const mountExample = "data:/var/lib/data, or /etc/ssl:/ssl:ro"

func (s *Service) mountKeys(m *messages.Mount) []descriptor {
	flag := boolean.withoutZero()
	return []descriptor{
		computed("source", m.GetPath()+m.GetVolume(), func(text string) { s.setSource(m, text) }, filePath,
			"The name of a volume, or a path that begins with `/` or a dot."),
		key("target", &m.Target, filePath,
			"An absolute path in a container, or for a process a path in its directory.").required(),
		key("external", &m.External, flag, "The volume of exactly this name that a node has already."),
		key("read_only", &m.ReadOnly, flag, "The container cannot write to it."),
		key("scratch", &m.Scratch, flag, "It has no source, and starts empty each time."),
		key("shared", &m.Shared, flag, "One copy for all slots, which then share a node."),
	}
}

// mount is a map of those keys, or SOURCE:TARGET[:MODE] where that says it all.
func (s *Service) mount() kind[*messages.Mount] {
	long := record(mountExample, s.mountKeys)
	var k kind[*messages.Mount]
	k.schema = func() shape { return either(pattern(`[^:]+:[^:]+(:(r[ow])?)?`), long.schema()) }
	k.read = func(f tree.Field) (*messages.Mount, error) {
		if !f.IsMap() {
			return s.readShortMount(f)
		}
		if all := f.Children(); len(all) == 1 && all[0].Name != "target" && strings.HasPrefix(all[0].Text, "/") {
			return nil, f.Errorf("must be a list, such as [data:/var/lib/data], with no space after a colon")
		}
		m, err := long.read(f)
		if err == nil && m.Target == "" {
			err = f.Errorf("each needs a target, as in %s", mountExample)
		}
		return m, err
	}
	k.write = func(m *messages.Mount, as form) any {
		from := m.GetPath() + m.GetVolume()
		switch {
		case from == "" || m.Shared || m.External || m.Scratch || strings.Contains(from+m.Target, ":"):
			return long.write(m, as)
		case m.ReadOnly:
			return from + ":" + m.Target + ":ro"
		}
		return from + ":" + m.Target
	}
	return k
}

func (s *Service) readShortMount(f tree.Field) (*messages.Mount, error) {
	text, err := f.Word("a volume, such as " + mountExample)
	if err != nil {
		return nil, err
	}
	from, rest, _ := strings.Cut(text, ":")
	target, mode, _ := strings.Cut(rest, ":")
	switch {
	case mode != "ro" && cmp.Or(mode, "rw") != "rw":
		return nil, f.Errorf("%s ends in %s, and only ro or rw can follow the target",
			units.Quote(text), units.Quote(mode))
	case from == "" || target == "":
		return nil, f.Errorf("each needs a source and a target, such as %s", mountExample)
	}
	m := &messages.Mount{Target: target, ReadOnly: mode == "ro"}
	s.setSource(m, from)
	return m, nil
}

// setSource takes text that begins with / or a dot for a path. The second is relative to the job file.
func (s *Service) setSource(m *messages.Mount, text string) {
	switch {
	case strings.HasPrefix(text, "/"):
		m.Source = &messages.Mount_Path{Path: filepath.Clean(text)}
	case strings.HasPrefix(text, "."):
		m.Source = &messages.Mount_Path{Path: filepath.Join(s.origin.Dir, text)}
	case text != "":
		m.Source = &messages.Mount_Volume{Volume: text}
	}
}
