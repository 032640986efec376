package cli

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile"
)

// parsed is a flag that a function reads into a variable.
type parsed[T any] struct {
	into  *T
	parse func(string) (T, error)
	// kind names the value in the help, and text is the value as it was typed.
	kind, text string
}

func flagOf[T any](into *T, kind string, parse func(string) (T, error)) *parsed[T] {
	return &parsed[T]{into: into, kind: kind, parse: parse}
}

func (p *parsed[T]) String() string { return p.text }
func (p *parsed[T]) Type() string   { return p.kind }

func (p *parsed[T]) Set(text string) error {
	value, err := p.parse(text)
	if err == nil {
		*p.into, p.text = value, text
	}
	return err
}

func parseName(text string) (string, error) { return text, validate.Name(text) }

func parseText(text string) (string, error) {
	if text == "" {
		return "", errors.New("it cannot be empty")
	}
	return text, nil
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

// parseOptionalCount is for a flag whose absence differs from zero.
func parseOptionalCount(text string) (*uint32, error) {
	n, err := parseCount(text)
	return &n, err
}

// parseNodeTimeout refuses what the server would, before anything is created.
func parseNodeTimeout(text string) (time.Duration, error) {
	d, err := jobfile.ParseDuration(text)
	if err == nil && d < 100*time.Millisecond {
		err = errors.New("it must be at least 100ms")
	}
	return d, err
}

func (a *app) configFlag(command *cobra.Command) {
	command.Flags().Var(flagOf(&a.config, "FILE", parseText), "config",
		"client config (default: TROUPE_CONFIG, TROUPE_TOKEN, or that of troupe dev)")
}

func (a *app) namespaceFlag(command *cobra.Command) {
	command.Flags().VarP(flagOf(&a.namespace, "NAME", parseName), "namespace", "n", "namespace to work in")
}

// scopeFlags are for a listing, whose one optional argument is a name.
func (a *app) scopeFlags(command *cobra.Command) {
	a.namespaceFlag(command)
	command.Flags().BoolVarP(&a.allNamespaces, "all-namespaces", "A", false, "list every namespace")
	command.Args = func(command *cobra.Command, args []string) error {
		if a.allNamespaces && (a.namespace != "" || len(args) > 0) {
			return errors.New("-A lists every namespace, so it takes neither -n nor a name")
		}
		return names(0, 1)(command, args)
	}
}

func (a *app) outputFlag(command *cobra.Command) {
	command.Flags().VarP(flagOf(&a.json, "FORMAT", func(text string) (bool, error) {
		if text != "json" && text != "table" {
			return false, errors.New("it is table or json")
		}
		return text == "json", nil
	}), "output", "o", "table or json")
}

func (a *app) timeoutFlag(command *cobra.Command) {
	command.Flags().Var(flagOf(&a.timeout, "TIME", jobfile.ParseDuration), "timeout",
		"give up after this long, with exit status 3 (default: no limit)")
}

// many stands for no limit on the number of arguments.
const many = -1

// arguments checks how many there are.
func arguments(what string, least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("%s needs %s", command.Name(), what)
		case most != many && len(args) > most:
			return fmt.Errorf("%q is one argument too many for %s", args[most], command.Name())
		}
		return nil
	}
}

var noArguments = arguments("", 0, 0)

// names checks arguments that are names.
func names(least, most int) cobra.PositionalArgs {
	return cobra.MatchAll(arguments("a name", least, most), func(_ *cobra.Command, args []string) error {
		for _, name := range args {
			if err := validate.Name(name); err != nil {
				return err
			}
		}
		return nil
	})
}

func first(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}
