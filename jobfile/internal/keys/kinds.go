package keys

import (
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

// kind says how a value of type T is read, written and described to editors.
type kind[T any] struct {
	read func(tree.Field) (T, error)
	// write returns nil for no value, or a string, number, bool, literal, []any, map[string]any or mapping.
	write  func(T, form) any
	schema func() shape
	// planShowsZero is set if the zero of T has a name, such as false. Otherwise zero means that the key is not set.
	planShowsZero bool
}

var (
	identifier = word("a name", defined("name"))
	filePath   = scalar(defined("word"), func(f tree.Field) (string, error) { return f.Scalar("a path") })
	// verbatim is any text, as it was typed, even if YAML would call it a number, a boolean or null.
	verbatim = scalar(defined("text"), tree.Field.Verbatim)
	textMap  = mapOf("{NAME: value}", verbatim)
	boolean  = kind[bool]{read: readBoolean, write: asIs[bool], schema: defined("boolean"), planShowsZero: true}
	duration = kind[*durationpb.Duration]{
		read: func(f tree.Field) (*durationpb.Duration, error) {
			d, err := parsed(f, "a time such as 90s", units.ParseDuration)
			return durationpb.New(d), err
		},
		write:  func(d *durationpb.Duration, _ form) any { return literal(FormatDuration(d.AsDuration())) },
		schema: defined("time"),
	}
	// command is a script if it is a string, and a program with its arguments if it is a list.
	command = kind[*messages.Command]{read: readCommand, write: writeCommand, schema: defined("command")}
)

// scalar is a single value that is written as it is.
func scalar[T any](schema func() shape, read func(tree.Field) (T, error)) kind[T] {
	return kind[T]{read: read, write: asIs[T], schema: schema}
}

func asIs[T any](value T, _ form) any { return value }

// word is text without the spaces around it.
func word(expected string, schema func() shape) kind[string] {
	return scalar(schema, func(f tree.Field) (string, error) { return f.Word(expected) })
}

// nonEmpty is a word that a server would take for "not set" if it were empty.
func nonEmpty(expected string) kind[string] {
	return word(expected, defined("word")).then(func(f tree.Field, text string) error {
		if text == "" {
			return f.Want(expected)
		}
		return nil
	})
}

func parsed[T any](f tree.Field, expected string, parse func(string) (T, error)) (value T, err error) {
	text, err := f.Scalar(expected)
	if err != nil {
		return value, err
	}
	if value, err = parse(text); err != nil {
		return value, f.Errorf("%v", err)
	}
	return value, nil
}

func readBoolean(f tree.Field) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(f.Text)) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, f.Want("true or false")
}

func readCommand(f tree.Field) (c *messages.Command, err error) {
	c = &messages.Command{}
	if f.IsList() {
		c.Argv, err = listOf(verbatim).read(f)
	} else {
		c.Shell, err = f.Scalar("a string or a list")
	}
	return c, err
}

func writeCommand(c *messages.Command, as form) any {
	if c.GetShell() != "" {
		return c.Shell
	}
	return writeEach(verbatim, c.GetArgv(), as)
}

// Programs that write JSON may give a whole number a fraction or an exponent.
// A fraction of three zeros is left out, since "1.000" is a thousand in much of the world.
var wholeNumber = source.Pattern(`^\+?[0-9][0-9_]{0,30}(\.00?|(\.[0-9]{1,30})?[eE]\+?[0-9]{1,2})?$`)

// noLimit is the upper bound of a count that has none.
const noLimit = 0

// count is a whole number. Only the schema has the upper bound, since validation checks it.
func count(least, most int) kind[uint32] {
	return scalar(integer(least, most), func(f tree.Field) (uint32, error) { return readCount(f, least) })
}

func readCount(f tree.Field, least int) (uint32, error) {
	expected := fmt.Sprintf("a whole number from %d up", least)
	text, err := f.Word(expected)
	if err != nil {
		return 0, err
	}
	var n *big.Rat
	if wholeNumber().MatchString(text) {
		n, _ = new(big.Rat).SetString(strings.ReplaceAll(text, "_", ""))
	}
	switch {
	case n == nil || !n.IsInt():
		return 0, f.Want(expected + " in plain digits")
	case n.Cmp(big.NewRat(math.MaxInt32, 1)) > 0:
		return 0, f.Errorf("%s is too large: give a smaller number", units.Quote(text))
	case n.Num().Int64() < int64(least):
		return 0, f.Errorf("must be at least %d: raise it, or leave it out for the default", least)
	}
	return uint32(n.Num().Int64()), nil
}

// choice is one of a few words, in any case.
func choice[T comparable](words map[string]T) kind[T] {
	sorted := func() []string { return slices.Sorted(maps.Keys(words)) }
	k := kind[T]{schema: func() shape { return enum(sorted()...) }, planShowsZero: true}
	k.read = func(f tree.Field) (T, error) {
		value, known := words[strings.ReplaceAll(strings.ToLower(strings.TrimSpace(f.Text)), "_", "-")]
		if !known {
			all := sorted()
			return value, f.Want(strings.Join(all[:len(all)-1], ", ") + " or " + all[len(all)-1])
		}
		return value, nil
	}
	k.write = func(value T, _ form) any {
		for word, meaning := range words {
			if meaning == value {
				return word
			}
		}
		return nil
	}
	return k
}

// toggle is a bool that is spelled with two other words.
func toggle(off, on string) kind[bool] { return choice(map[string]bool{off: false, on: true}) }

// optional is for a field whose zero differs from "not set".
func optional[T any](k kind[T]) kind[*T] {
	return kind[*T]{
		read: func(f tree.Field) (*T, error) {
			value, err := k.read(f)
			return &value, err
		},
		write:  func(value *T, as form) any { return k.write(*value, as) },
		schema: k.schema,
	}
}

// listOf is a list. A single value is a list of one, and a key with nothing under it a list of none.
func listOf[T any](item kind[T]) kind[[]T] {
	return kind[[]T]{
		read: func(f tree.Field) ([]T, error) { return readEach(item, f.Elements()) },
		write: func(values []T, as form) any {
			if len(values) == 0 {
				return nil
			}
			return writeEach(item, values, as)
		},
		schema: func() shape { return either(array(item.schema()), item.schema(), types("null")) },
	}
}

func readEach[T any](item kind[T], fields []tree.Field) (values []T, _ error) {
	for _, f := range fields {
		value, err := item.read(f)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func writeEach[T any](item kind[T], values []T, as form) []any {
	written := make([]any, len(values))
	for i, value := range values {
		written[i] = item.write(value, as)
	}
	return written
}

// mapOf is a map whose keys the user chooses.
func mapOf[T any](example string, item kind[T]) kind[map[string]T] {
	k := kind[map[string]T]{schema: func() shape { return openMap(item.schema(), nil) }}
	k.read = func(f tree.Field) (values map[string]T, err error) {
		values = map[string]T{}
		for _, child := range f.Children() {
			if child.LacksSpace() {
				return nil, child.Errorf(`has no value: write "NAME: value", with a space after the colon`)
			}
			if values[child.Name], err = item.read(child); err != nil {
				return nil, err
			}
		}
		return values, f.CheckMap(example)
	}
	k.write = func(values map[string]T, as form) any {
		if len(values) == 0 {
			return nil
		}
		written := map[string]any{}
		for name, value := range values {
			written[name] = item.write(value, as)
		}
		return written
	}
	return k
}

// byName is a map in the file, and in the spec a list of messages with names. Reading an item must set its name.
func byName[T interface{ GetName() string }](example string, name kind[string], item kind[T]) kind[[]T] {
	return kind[[]T]{
		read: func(f tree.Field) ([]T, error) {
			if err := f.CheckMap(example); err != nil {
				return nil, err
			}
			return readEach(item, f.Children())
		},
		write: func(values []T, as form) any {
			named := map[string]T{}
			for _, value := range values {
				named[value.GetName()] = value
			}
			return mapOf(example, item).write(named, as)
		},
		schema: func() shape { return openMap(item.schema(), new(name.schema())) },
	}
}

// record is a map with fixed keys.
func record[T any](example string, keys func(*T) []descriptor) kind[*T] {
	return kind[*T]{
		read: func(f tree.Field) (*T, error) {
			value := new(T)
			return value, readKeys(f, example, keys(value))
		},
		write:  func(value *T, as form) any { return writeKeys(keys(value), as) },
		schema: func() shape { return closedMap(keys(new(T))) },
	}
}

// then adds a step that checks or completes a value once it has been read.
func (k kind[T]) then(step func(tree.Field, T) error) kind[T] {
	read := k.read
	k.read = func(f tree.Field) (T, error) {
		value, err := read(f)
		if err == nil {
			err = step(f, value)
		}
		return value, err
	}
	return k
}

// exclusive refuses a map that has more than one of some keys.
func (k kind[T]) exclusive(problem string, names ...string) kind[T] {
	return k.then(func(f tree.Field, _ T) error {
		if given := f.Select(names...); len(given) > 1 {
			return given[1].Errorf("%s", problem)
		}
		return nil
	})
}

// inline makes a plan show a map as one value, and not key by key.
func (k kind[T]) inline() kind[T] {
	write := k.write
	k.write = func(value T, as form) any {
		if as == forPlan {
			return literal(spell(write(value, as)))
		}
		return write(value, as)
	}
	return k
}

// withoutZero makes a plan leave out false, or the word that stands for it.
func (k kind[T]) withoutZero() kind[T] {
	k.planShowsZero = false
	return k
}
