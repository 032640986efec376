package keys

import (
	"encoding/json"

	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

var actor = nameOrRecord("{kind: tenant, version: 2}", func(a *messages.ActorSpec) []descriptor {
	return []descriptor{
		key("kind", &a.Kind, identifier, "The kind of actor, as its host registers it."),
		key("version", &a.Version, nonEmpty("a version"), "The version of that kind. Default: any."),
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
