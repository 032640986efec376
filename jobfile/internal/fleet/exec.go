package fleet

import (
	_ "embed" // for the loader
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
)

var (
	wholeVariable = source.Pattern(`^\$[A-Za-z_]\w*$`)
	mainPID       = source.Pattern(`\$\{?MAINPID\b`)
)

// words splits a value as systemd does, and fills in the specifiers of each word.
func (u *unit) words(o option) []string { return slices.Concat(u.split(o, false)...) }

// split is like words. If separate is set, a bare ; begins another list.
func (u *unit) split(o option, separate bool) (lists [][]string) {
	var words []string
	var word []byte
	var quote byte
	begun := false
	for rest := o.value + " "; rest != ""; {
		c := rest[0]
		switch {
		case c == '\\' && len(rest) > 1:
			text, tail := unescape(rest)
			word = append(word, text...)
			rest = tail
			begun = true
			continue
		case separate && !begun && c == ';' && (rest[1] == ' ' || rest[1] == '\t'):
			lists = append(lists, words)
			words = nil
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
			begun = true
		case quote != 0 || c != ' ' && c != '\t':
			if c == '#' && !begun {
				u.warnOfComment(o)
			}
			word = append(word, c)
			begun = true
		case begun:
			words = append(words, u.expand(o.at, string(word)))
			word, begun = nil, false
		}
		rest = rest[1:]
	}
	if quote != 0 {
		u.Refuse(o.at, "%s has a %c that is not closed", o.key, quote)
	}
	return append(lists, words)
}

// unescape reads the escape with which text begins. One that systemd does not know stays as it is.
func unescape(text string) (value, rest string) {
	switch text[1] {
	case '"', '\'':
		return text[1:2], text[2:]
	case 's':
		return " ", text[2:]
	}
	r, multibyte, rest, err := strconv.UnquoteChar(text, 0)
	switch {
	case err != nil:
		return text[:2], text[2:]
	case multibyte:
		return string(r), rest
	}
	return string([]byte{byte(r)}), rest
}

// command is one command of an Exec key.
type command struct {
	argv []string
	// optional is set if its failure is ignored, and literal if its variables are not filled in.
	optional, literal bool
	// loaded is set if a variable may come from a file, so that only the node can split it into words.
	loaded bool
}

func (u *unit) commands(key string) (commands []command) {
	for _, o := range u.raw("Service", key) {
		if mainPID().MatchString(o.value) {
			u.Warn(o.at, "%s is left out, since there is no $MAINPID: Troupe itself sends KillSignal to stop a task",
				o.key)
			continue
		}
		for _, words := range u.split(o, true) {
			if len(words) > 0 {
				commands = append(commands, u.command(o, words))
			}
		}
	}
	return commands
}

func (u *unit) command(o option, argv []string) command {
	program := strings.TrimLeft(argv[0], "-@:+!")
	prefixes := strings.TrimSuffix(argv[0], program)
	if strings.Contains(prefixes, "@") && len(argv) > 1 {
		u.Warn(o.at, "%s: the program is not told that its name is %s", o.key, argv[1])
		argv = argv[1:]
	}
	if strings.ContainsAny(prefixes, "+!") && u.to.User != "" {
		u.Refuse(o.at, "%s cannot run with more rights than User has: remove the + or !, or User", o.key)
	}
	argv[0] = program
	for i, word := range argv {
		if word == `\;` {
			argv[i] = ";"
		}
	}
	c := command{argv: argv[:1:1], optional: strings.Contains(prefixes, "-"), literal: strings.Contains(prefixes, ":")}
	c.loaded = u.to.Env[foreign.UnitLoader] != ""
	for _, word := range argv[1:] {
		if !c.literal && !c.loaded && wholeVariable().MatchString(word) {
			c.argv = append(c.argv, u.splitVariable(o, word)...)
		} else {
			c.argv = append(c.argv, word)
		}
	}
	return c
}

// splitVariable writes out a $NAME whose value has quotes or backslashes, which systemd heeds and a shell would not.
func (u *unit) splitVariable(o option, word string) []string {
	value := u.to.Env[word[1:]]
	if !strings.ContainsAny(value, `"'\`) {
		return []string{word}
	}
	o.key, o.value = word, strings.NewReplacer("%", "%%", "${TROUPE_", "${TROUPE_", "$", "$$").Replace(value)
	return u.words(o)
}

// line spells the command, after a prefix, for a shell that fills in variables where systemd would.
func (c command) line(prefix string) string {
	evaluated := c.loaded && !c.literal && slices.ContainsFunc(c.argv, wholeVariable().MatchString)
	words := make([]string, len(c.argv))
	for i, word := range c.argv {
		switch {
		case evaluated && wholeVariable().MatchString(word):
			words[i] = `"$(words "` + word + `")"`
		case evaluated:
			words[i] = units.ShellWord(c.spell(word))
		default:
			words[i] = c.spell(word)
		}
	}
	if evaluated {
		prefix = "eval " + prefix
	}
	return prefix + strings.Join(words, " ")
}

func (c command) spell(word string) string {
	if c.literal {
		return foreign.QuoteAround(word, "TROUPE_")
	}
	if wholeVariable().MatchString(word) {
		return word
	}
	parts := strings.Split(word, "$$")
	for i, part := range parts {
		if part != "" || len(parts) == 1 {
			parts[i] = foreign.QuoteAround(part, "")
		}
	}
	return strings.Join(parts, `\$`)
}

// script runs the commands in order, until one fails that may not. The last replaces the shell.
func script(prelude string, commands []command) string {
	if len(commands) == 0 {
		return ""
	}
	var lines []string
	splitByShell := func(c command) bool {
		return !c.loaded && slices.ContainsFunc(c.argv, wholeVariable().MatchString)
	}
	if slices.ContainsFunc(commands, splitByShell) {
		lines = append(lines, "set -f")
	}
	if prelude != "" {
		lines = append(lines, prelude)
	}
	for i, c := range commands {
		switch {
		case c.optional:
			lines = append(lines, c.line("")+" || true")
		case i == len(commands)-1:
			lines = append(lines, c.line("exec "))
		default:
			lines = append(lines, c.line("")+" || exit")
		}
	}
	return strings.Join(lines, "\n")
}

// loader defines two functions of a shell, which follow systemd's rules for quotes and backslashes.
//
//   - load FILE exports the variables of an environment file. It reads the file as text, where sourcing would run it.
//   - words TEXT prints the arguments that a $NAME with that value stands for, quoted for eval.
//
// Both move text from _r, the rest of the input, to _v, the value so far. The script has no comments, since it is a
// part of every spec that uses it.
//
//go:embed loader.sh
var loader string

var coreOSAddress = source.Pattern(`COREOS_(PRIVATE|PUBLIC)_IPV4`)

// environment sets the variables, and returns what each script must begin with to have those of the node's files.
func (u *unit) environment() (prelude string) {
	for _, o := range u.options {
		for _, name := range coreOSAddress().FindAllString(o.value, -1) {
			u.to.Env[name] = "${TROUPE_ADDRESS}"
			if strings.Contains(name, "PUBLIC") {
				u.Warn(u.at, "%s is the address at which the cluster reaches the node, "+
					"unless an EnvironmentFile sets it", name)
			}
		}
	}
	for _, o := range u.each("Service", "Environment") {
		if name, value, ok := strings.Cut(o.value, "="); ok {
			u.to.Env[name] = value
		} else {
			u.Warn(o.at, "Environment has a word with no =, which is ignored: "+
				"put quotes around an assignment that has spaces")
		}
	}
	var loads []string
	for _, o := range u.raw("Service", "EnvironmentFile") {
		loads = append(loads, u.load(o))
	}
	if loads == nil {
		return ""
	}
	u.to.Env[foreign.UnitLoader] = loader
	return `eval "$` + foreign.UnitLoader + "\"\n" + strings.Join(loads, "\n")
}

// load returns the line of a script that reads one EnvironmentFile.
func (u *unit) load(o option) string {
	name, optional := strings.CutPrefix(u.expand(o.at, o.value), "-")
	if !path.IsAbs(name) || strings.ContainsAny(name, "*?[") {
		u.Refuse(o.at, "EnvironmentFile must be the absolute path of one file")
	}
	if user, _, _ := strings.Cut(u.to.User, ":"); user != "" && user != "root" {
		u.Warn(o.at, "EnvironmentFile is read by %s, and not by root: see that this user may read it", user)
	}
	name = foreign.QuoteAround(name, "TROUPE_")
	if optional {
		return "[ ! -e " + name + " ] || load " + name + " || exit"
	}
	return "load " + name + " || exit"
}
