package keys

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

func hookKeys(h *messages.Hooks) []descriptor {
	return []descriptor{
		key("pre_start", &h.PreStart, hook, "Runs before the task starts."),
		key("post_start", &h.PostStart, hook, "Runs once the task has started."),
		key("stop", &h.Stop, hook, "Runs before the signal, within `stop.grace`."),
		key("post_stop", &h.PostStop, hook, "Runs last, however the task ended."),
	}
}

var sidecar = record("{command: ./proxy}", func(s *messages.Sidecar) []descriptor {
	return []descriptor{
		commandKey(&s.Command),
		key("env", &s.Env, textMap, "Environment variables, besides the task's."),
	}
}).then(func(f tree.Field, s *messages.Sidecar) error {
	s.Name = f.Name
	return nil
})

func commandKey(field **messages.Command) descriptor {
	return key("command", field, command, "A string for the shell, or a program and its arguments.").required()
}

// hook is one command, or a list of steps.
var hook = kind[[]*messages.Command]{
	read: readHook,
	write: func(steps []*messages.Command, as form) any {
		if len(steps) == 1 {
			return command.write(steps[0], as)
		}
		return listOf(hookStep).write(steps, as)
	},
	schema: defined("hook"),
}

// hookStep is a command, which may be under the key command so that a list of scripts is not taken for arguments.
var hookStep = kind[*messages.Command]{
	read: func(f tree.Field) (*messages.Command, error) {
		if !f.IsMap() {
			return command.read(f)
		}
		step := &messages.Command{}
		err := readKeys(f, "", []descriptor{commandKey(&step)})
		return step, err
	},
	write: func(step *messages.Command, as form) any { return writeKeys([]descriptor{commandKey(&step)}, as) },
	schema: func() shape {
		return either(command.schema(), closedMap([]descriptor{commandKey(new(*messages.Command))}))
	},
}

func readHook(f tree.Field) ([]*messages.Command, error) {
	nested := slices.ContainsFunc(f.Items, func(n *tree.Node) bool { return !n.IsScalar() })
	switch {
	case f.IsMap() || nested || f.IsList() && len(f.Items) == 0:
		return listOf(hookStep).read(f)
	case f.IsList() && strings.Contains(f.Items[0].Text, " "):
		return nil, f.Errorf("a list is one program and its arguments: " +
			"for several commands write [{command: first}, {command: second}]")
	}
	only, err := command.read(f)
	return []*messages.Command{only}, err
}

var actor = nameOrRecord("{kind: tenant, version: 2}", func(a *messages.ActorSpec) []descriptor {
	return []descriptor{
		key("kind", &a.Kind, identifier, "The kind of actor, as its host registers it."),
		key("version", &a.Version, nonEmpty("a version"), "The version of that kind. Default: any."),
		key("on_demand", &a.OnDemand, boolean,
			"Each task is a [shard](placement.md#shards), which starts an actor for any name at its first message. "+
				"`replicas` is then the number of shards, from 1 to 1,024, and by default 64. Default: `false`."),
		key("rebalance", &a.ManualRebalance, toggle("auto", "manual").withoutZero(),
			"With `auto` a service's actors [even themselves out](placement.md#actors-even-themselves-out) as nodes "+
				"arrive. With `manual` that takes `troupe rebalance`. Default: `auto`."),
		configKey(&a.Config),
	}
})

var driver = nameOrRecord("{name: wasm, config: {module: app.wasm}}", func(d *messages.CustomDriver) []descriptor {
	return []descriptor{key("name", &d.Name, identifier, "The name of the driver."), configKey(&d.Config)}
})

// nameOrRecord is a record whose first key is a name, which can also stand alone.
func nameOrRecord[T any](example string, keys func(*T) []descriptor) kind[*T] {
	long := record(example, keys)
	read := func(f tree.Field) (*T, error) {
		if !f.IsScalar() || f.Null {
			return long.read(f)
		}
		value := new(T)
		return value, keys(value)[0].read(f)
	}
	schema := func() shape { return either(identifier.schema(), long.schema()) }
	return kind[*T]{read: read, write: long.write, schema: schema}
}

func configKey(field *[]byte) descriptor {
	config := kind[[]byte]{write: func(b []byte, _ form) any { return string(b) }, schema: shape{}.self}
	config.read = func(f tree.Field) ([]byte, error) {
		if f.IsScalar() {
			return readBytes(f)
		}
		return json.Marshal(f.Node)
	}
	return key("config", field, config, "Text is passed as it is, and a map or a list as JSON.")
}
