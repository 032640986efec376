package jobfile

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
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

// ReadConfig passes on each setting of a config file, and gives any error its position.
func ReadConfig(path string, take func(Setting) error) error {
	text, err := source.ReadText(path, nil, source.MaxFileBytes)
	if err != nil {
		return err
	}
	return tree.BlamePasting(path, text, readSettings(path, text, take))
}

func readSettings(path, text string, take func(Setting) error) error {
	documents, err := tree.Parse(path, text, nil)
	for _, root := range documents {
		if !root.IsMap() {
			return fmt.Errorf("%s: write one setting on each line, such as `listen: 127.0.0.1:4848`", path)
		}
		for _, f := range root.Children() {
			setting, err := settingOf(f)
			if err == nil {
				err = take(setting)
			}
			if err != nil {
				return f.At.Errorf("%s: %w", f.Name, err)
			}
		}
	}
	return err
}

func settingOf(f tree.Field) (Setting, error) {
	setting := Setting{Key: f.Name, IsList: f.IsList(), IsMap: f.IsMap()}
	values := f.Elements()
	if f.IsMap() {
		values = f.Children()
	}
	for _, value := range values {
		if !value.IsScalar() || value.Null {
			return setting, ErrNotPlain
		}
		text := value.Text
		if f.IsMap() {
			text = value.Name + "=" + text
		}
		setting.Values = append(setting.Values, text)
	}
	if f.Null {
		return setting, ErrNotPlain
	}
	return setting, nil
}
