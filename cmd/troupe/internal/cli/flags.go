package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/internal/validate"
)

// parsedFlag is a flag that a function parses into a variable.
type parsedFlag[T any] struct {
	into  *T
	parse func(string) (T, error)
	// kind names the value in the help, and text is the value as it was typed.
	kind, text string
}

func flagOf[T any](into *T, kind string, parse func(string) (T, error)) pflag.Value {
	return &parsedFlag[T]{into: into, kind: kind, parse: parse}
}

func (p *parsedFlag[T]) String() string { return p.text }
func (p *parsedFlag[T]) Type() string   { return p.kind }

func (p *parsedFlag[T]) Set(text string) error {
	value, err := p.parse(text)
	if err == nil {
		*p.into = value
		p.text = text
	}
	return err
}

// textFlag takes any text that is not empty.
func textFlag(into *string, kind string) pflag.Value {
	return flagOf(into, kind, func(text string) (string, error) {
		if text == "" {
			return "", errors.New("it cannot be empty")
		}
		return text, nil
	})
}

func nameFlag(into *string) pflag.Value {
	return flagOf(into, "NAME", func(text string) (string, error) { return text, validate.Name(text) })
}

// jsonFlag takes either json or the name of the plain format.
func jsonFlag(into *bool, plain string) pflag.Value {
	return flagOf(into, "FORMAT", func(text string) (bool, error) {
		if text != "json" && text != plain {
			return false, fmt.Errorf("it is %s or json", plain)
		}
		return text == "json", nil
	})
}

func parseCount(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%s is too large", text)
	} else if err != nil {
		return 0, fmt.Errorf("%q is not a whole number of 0 or more", text)
	}
	return uint32(n), nil
}

func parsePort(text string) (uint16, error) {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return 0, errors.New("it must be from 1 to 65535")
	}
	return uint16(number), nil
}

func parseProtoDuration(text string) (*durationpb.Duration, error) {
	d, err := units.ParseDuration(text)
	return durationpb.New(d), err
}

// optional adapts a parser for a flag whose absence differs from zero.
func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}

// within adapts a parser to refuse values outside a range, in the words of problem.
func within[T cmp.Ordered](parse func(string) (T, error), least, most T, problem string) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := parse(text)
		if err == nil && (value < least || value > most) {
			err = errors.New(problem)
		}
		return value, err
	}
}

func (a *app) configFlag(command *cobra.Command) {
	command.Flags().Var(textFlag(&a.configFile, "FILE"), "config",
		"client config (default: TROUPE_CONFIG, TROUPE_TOKEN, or that of troupe dev)")
}

func (a *app) namespaceFlag(command *cobra.Command) {
	command.Flags().VarP(nameFlag(&a.namespace), "namespace", "n", "namespace to work in")
}

func (a *app) outputFlag(command *cobra.Command) {
	command.Flags().VarP(jsonFlag(&a.json, "table"), "output", "o", "table or json")
}

func (a *app) timeoutFlag(command *cobra.Command) {
	command.Flags().Var(flagOf(&a.timeout, "TIME", units.ParseDuration), "timeout",
		"give up after this long, with exit status 3 (default: no limit)")
}

// listingFlags are those of a listing of one namespace or all, whose one optional argument is a name.
func (a *app) listingFlags(command *cobra.Command) {
	a.namespaceFlag(command)
	a.outputFlag(command)
	command.Flags().BoolVarP(&a.allNamespaces, "all-namespaces", "A", false, "list every namespace")
	command.Args = func(command *cobra.Command, args []string) error {
		if a.allNamespaces && (a.namespace != "" || len(args) > 0) {
			return errors.New("-A lists every namespace, so it takes neither -n nor a name")
		}
		return names(0, 1)(command, args)
	}
}

// many stands for no limit on the number of arguments.
const many = math.MaxInt

// arguments checks how many there are.
func arguments(what string, least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("%s needs %s", command.Name(), what)
		case len(args) > most:
			return fmt.Errorf("%q is one argument too many for %s", args[most], command.Name())
		}
		return nil
	}
}

var noArguments = arguments("", 0, 0)

// names checks arguments that are names.
func names(least, most int) cobra.PositionalArgs {
	return cobra.MatchAll(arguments("a name", least, most), func(_ *cobra.Command, args []string) error {
		return cmp.Or(view.Map(args, validate.Name)...)
	})
}

func first(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}
