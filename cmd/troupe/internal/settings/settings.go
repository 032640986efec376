// Package settings fills in the flags of a daemon that its command line left out: from TROUPE_*
// variables, and failing that from a config file.
package settings

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/spf13/pflag"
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
		return fromFile(flags, path, slices.DeleteFunc(names, func(name string) bool { return name == FileFlag }))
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

func fromFile(flags *pflag.FlagSet, path string, names []string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("read the config file: %w", err)
	}
	file, err := parser.ParseBytes(text, 0)
	if err != nil {
		return fmt.Errorf("%s: %s", path, yaml.FormatError(err, false, false))
	}
	for _, document := range file.Docs {
		if document.Body == nil {
			continue
		}
		mapping, ok := document.Body.(*ast.MappingNode)
		if !ok {
			return fmt.Errorf("%s: write one setting on each line, such as `listen: 127.0.0.1:4848`", path)
		}
		for _, entry := range mapping.Values {
			if err := fromEntry(flags, entry, names); err != nil {
				key := entry.Key.GetToken()
				return fmt.Errorf("%s:%d: %s: %w", path, key.Position.Line, key.Value, err)
			}
		}
	}
	return nil
}

func fromEntry(flags *pflag.FlagSet, entry *ast.MappingValueNode, names []string) error {
	name := strings.ReplaceAll(entry.Key.GetToken().Value, "_", "-")
	if !slices.Contains(names, name) {
		nearest := slices.MinFunc(names, func(a, b string) int {
			return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
		})
		return fmt.Errorf("no such setting; the nearest is %s", nearest)
	}
	flag := flags.Lookup(name)
	_, many := flag.Value.(paired)
	var values []string
	if mapping, ok := entry.Value.(*ast.MappingNode); ok && many {
		for _, pair := range mapping.Values {
			value, err := scalar(pair.Value)
			if err != nil {
				return err
			}
			values = append(values, pair.Key.GetToken().Value+"="+value)
		}
		return set(flag, values)
	}
	nodes := []ast.Node{entry.Value}
	_, slice := flag.Value.(pflag.SliceValue)
	if list, ok := entry.Value.(*ast.SequenceNode); ok && (many || slice) {
		nodes = list.Values
	}
	for _, node := range nodes {
		value, err := scalar(node)
		if err != nil {
			return err
		}
		values = append(values, value)
	}
	return set(flag, values)
}

// scalar returns a value as it is written, so that 1.10 does not become 1.1.
func scalar(node ast.Node) (string, error) {
	switch node.(type) {
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		return node.GetToken().Value, nil
	}
	return "", errors.New("needs a plain value, as its flag does")
}

func set(flag *pflag.Flag, values []string) error {
	if flag.Changed {
		return nil
	}
	for _, value := range values {
		if err := flag.Value.Set(value); err != nil {
			return err
		}
	}
	flag.Changed = true
	return nil
}
