// Package settings fills in the flags of a daemon that its command line left out: from TROUPE_*
// variables, and failing that from a config file.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/jobfile"
)

// FileFlag is the flag that names the config file.
const FileFlag = "config-file"

// Pairs is a flag that is given once for each KEY=VALUE.
type Pairs map[string]string

// Set adds a pair.
func (p *Pairs) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("write it as KEY=VALUE")
	}
	if *p == nil {
		*p = Pairs{}
	}
	(*p)[key] = value
	return nil
}

// String lists the keys alone, since a value may be a secret.
func (p *Pairs) String() string { return strings.Join(slices.Sorted(maps.Keys(*p)), ",") }

// Type names the value in the help.
func (*Pairs) Type() string { return "KEY=VALUE" }

// paired is Pairs, or a flag that embeds it to check each pair.
type paired interface{ takesPairs() }

func (*Pairs) takesPairs() {}

// Fill sets the flags that have not been set.
func Fill(flags *pflag.FlagSet, getenv func(string) string) error {
	var names []string
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "help" {
			names = append(names, flag.Name)
		}
	})
	for _, name := range names {
		if err := fromVariable(flags.Lookup(name), getenv); err != nil {
			return err
		}
	}
	if path := flags.Lookup(FileFlag).Value.String(); path != "" {
		names = slices.DeleteFunc(names, func(name string) bool { return name == FileFlag })
		return jobfile.ReadConfig(path, func(setting jobfile.Setting) error { return fromFile(flags, setting, names) })
	}
	return nil
}

func fromVariable(flag *pflag.Flag, getenv func(string) string) error {
	variable := "TROUPE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
	values := []string{getenv(variable)}
	// In a task this one describes the task, and is no wish about a daemon that the task starts.
	if values[0] == "" || variable == "TROUPE_NAMESPACE" && getenv("TROUPE_TASK") != "" {
		return nil
	}
	if _, many := flag.Value.(paired); many {
		values = strings.Split(values[0], ",")
	}
	if err := set(flag, values); err != nil {
		return fmt.Errorf("%s: %w", variable, err)
	}
	return nil
}

func fromFile(flags *pflag.FlagSet, setting jobfile.Setting, names []string) error {
	name := strings.ReplaceAll(setting.Key, "_", "-")
	if !slices.Contains(names, name) {
		nearest := slices.MinFunc(names, func(a, b string) int {
			return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
		})
		return fmt.Errorf("no such setting; the nearest is %s", nearest)
	}
	flag := flags.Lookup(name)
	_, many := flag.Value.(paired)
	if _, slice := flag.Value.(pflag.SliceValue); setting.IsMap && !many || setting.IsList && !many && !slice {
		return jobfile.ErrNotPlain
	}
	return set(flag, setting.Values)
}

func set(flag *pflag.Flag, values []string) error {
	if flag.Changed {
		return nil
	}
	for _, value := range values {
		if flag.Value.Type() == "bool" {
			// These are the words that a job file has for the same.
			word := strings.ToLower(value)
			value = cmp.Or(map[string]string{"yes": "true", "on": "true", "no": "false", "off": "false"}[word], word)
		}
		if err := flag.Value.Set(value); err != nil {
			return err
		}
	}
	flag.Changed = true
	return nil
}
