package jobfile

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/messages"
)

// readProgram reads a command: a string is a script, and a list its arguments.
func readProgram(f field) (command *messages.Command, err error) {
	command = &messages.Command{}
	if f.node.kind != yaml.SequenceNode {
		command.Shell, err = f.scalar("a string or a list")
		return command, err
	}
	command.Argv, err = listOf(field.verbatim)(f)
	return command, err
}

func readHooks(f field) (*messages.Hooks, error) {
	hooks := &messages.Hooks{}
	return hooks, schema{example: "{pre_start: ./migrate}", keys: keys{
		"pre_start":  into(&hooks.PreStart, readHook),
		"post_start": into(&hooks.PostStart, readHook),
		"stop":       into(&hooks.Stop, readHook),
		"post_stop":  into(&hooks.PostStop, readHook),
	}}.read(f)
}

// readHook reads one command, or a list in which each is a list or has the key command.
func readHook(f field) ([]*messages.Command, error) {
	words := f.node.items
	if f.node.kind == yaml.MappingNode || slices.ContainsFunc(words, func(n *node) bool { return n.kind != yaml.ScalarNode }) {
		return listOf(func(f field) (command *messages.Command, err error) {
			if f.node.kind != yaml.MappingNode {
				return readProgram(f)
			}
			command = &messages.Command{}
			err = schema{keys: keys{"command": into(&command, readProgram)}}.read(f)
			return command, err
		})(f)
	}
	if len(words) > 0 && strings.Contains(words[0].text, " ") {
		return nil, f.errorf("a list is one program and its arguments: for several commands write [{command: first}, {command: second}]")
	}
	if f.node.kind == yaml.SequenceNode && len(words) == 0 {
		return nil, nil
	}
	command, err := readProgram(f)
	return []*messages.Command{command}, err
}

func readSidecars(f field) (sidecars []*messages.Sidecar, err error) {
	entries, err := f.entries("{proxy: {command: ./proxy}}")
	for _, e := range entries {
		sidecar := &messages.Sidecar{Name: e.key}
		if err := (schema{example: "{command: ./proxy}", keys: keys{
			"command": into(&sidecar.Command, readProgram),
			"env":     into(&sidecar.Env, field.textMap),
		}}).read(f.child(e)); err != nil {
			return nil, err
		}
		sidecars = append(sidecars, sidecar)
	}
	return sidecars, err
}

func spellProgram(command *messages.Command) string {
	// A command has only one of the two.
	return spellFilled(command.GetShell()) + spellList(command.GetArgv(), spellText)
}

func (s spelling) addHooks(t *messages.TaskTemplate) {
	for _, point := range t.GetHooks().Points() {
		if len(point.Commands) == 1 {
			s["hooks."+point.Key] = spellProgram(point.Commands[0])
		} else {
			s["hooks."+point.Key] = spellList(point.Commands, func(c *messages.Command) string { return "{command: " + spellProgram(c) + "}" })
		}
	}
	for _, sidecar := range t.GetSidecars() {
		s["sidecars."+sidecar.Name+".command"] = spellProgram(sidecar.Command)
		s.addTexts("sidecars."+sidecar.Name+".env", sidecar.Env)
	}
}
