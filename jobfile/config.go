package jobfile

import (
	"errors"

	"go.yaml.in/yaml/v4"
)

// ErrNotPlain is about a setting whose value no flag could take.
var ErrNotPlain = errors.New("needs a plain value, as its flag does")

// Setting is a key of a daemon's config file.
type Setting struct {
	Key string
	// Values are as they were typed: one, or those of a list, or KEY=VALUE for each entry of a map.
	Values        []string
	IsList, IsMap bool
}

// ReadConfig passes on each setting of a config file, and gives any error its place.
func ReadConfig(path string, take func(Setting) error) error {
	text, err := readText(path, nil, maxFileBytes)
	if err != nil {
		return err
	}
	documents, err := parse(path, text, nil)
	if err != nil {
		return blamePasting(path, text, err)
	}
	for _, root := range documents {
		if root.kind != yaml.MappingNode {
			return blamePasting(path, text, position{file: path}.errorf("write one setting on each line, such as `listen: 127.0.0.1:4848`"))
		}
		for _, e := range root.entries {
			setting, err := settingOf(e)
			if err == nil {
				err = take(setting)
			}
			if err != nil {
				return blamePasting(path, text, position{path, e.line}.errorf("%s: %w", e.key, err))
			}
		}
	}
	return nil
}

func settingOf(e entry) (setting Setting, err error) {
	setting = Setting{Key: e.key, IsList: e.value.kind == yaml.SequenceNode, IsMap: e.value.kind == yaml.MappingNode}
	add := func(prefix string, value *node) {
		setting.Values = append(setting.Values, prefix+value.text)
		if value.kind != yaml.ScalarNode || value.null {
			err = ErrNotPlain
		}
	}
	for _, item := range e.value.items {
		add("", item)
	}
	for _, pair := range e.value.entries {
		add(pair.key+"=", pair.value)
	}
	if !setting.IsList && !setting.IsMap {
		add("", e.value)
	}
	return setting, err
}
