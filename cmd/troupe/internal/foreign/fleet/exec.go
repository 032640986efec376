package fleet

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/foreign"
)

// loader defines a function that reads an environment file as text, where sourcing it would run it.
const loader = `load() {
  _n=0 _l=
  while read -r _t || [ -n "$_t" ]; do
    _n=$((_n + 1)) _t=${_t#"$_bom"} && _l=$_l${_t%"${_t##*[![:space:]]}"}
    case $_l in "" | [#\;]*) _l=; continue ;; *\\) _l=${_l%?}; continue ;; esac
    _k=${_l%%=*} _v=${_l#*=}
    _k=${_k%"${_k##*[![:space:]]}"} _v=${_v#"${_v%%[![:space:]]*}"}
    case $_v in \"*\" | \'*\') _v=${_v#?} && _v=${_v%?} ;; esac
    case $_k in
      "$_l" | "" | [0-9]* | *[!A-Za-z0-9_]*) echo "$1:$_n: ignored: not NAME=VALUE in UTF-8" >&2 ;;
      *) export "$_k=$_v" ;;
    esac
    _l=
  done <"$1"
}
_bom=$(printf '\357\273\277')
`

var (
	wholeVariable = foreign.Pattern(`^\$[A-Za-z_]\w*$`)
	coreOSAddress = foreign.Pattern(`COREOS_(PRIVATE|PUBLIC)_IPV4`)
	mainPID       = foreign.Pattern(`\$\{?MAINPID\b`)
)

// words splits a value as systemd does, and fills in the specifiers of each word.
func (u *unit) words(o option) []string { return slices.Concat(u.split(o, false)...) }

// split is words, in several lists if a bare ; separates them.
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
			word, rest, begun = append(word, text...), tail, true
			continue
		case separate && !begun && c == ';' && (rest[1] == ' ' || rest[1] == '\t'):
			lists, words = append(lists, words), nil
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote, begun = c, true
		case quote != 0 || c != ' ' && c != '\t':
			if c == '#' && !begun {
				u.warnOfComment(o)
			}
			word, begun = append(word, c), true
		case begun:
			words, word, begun = append(words, u.expand(o.at, string(word))), nil, false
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
}

func (u *unit) commands(key string) (commands []command) {
	for _, o := range u.raw("Service", key) {
		if mainPID().MatchString(o.value) {
			u.Warn(o.at, "%s is left out, since there is no $MAINPID: Troupe itself sends KillSignal to stop a task", o.key)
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
	for _, word := range argv[1:] {
		if !c.literal && wholeVariable().MatchString(word) {
			c.argv = append(c.argv, u.splitVariable(o, word)...)
		} else {
			c.argv = append(c.argv, word)
		}
	}
	return c
}

// splitVariable writes out a $NAME whose value has quotes, which systemd heeds and a shell would not.
func (u *unit) splitVariable(o option, word string) []string {
	value := u.to.Env[word[1:]]
	if !strings.ContainsAny(value, `"'`) {
		return []string{word}
	}
	if u.to.Env[foreign.UnitLoader] != "" {
		u.Warn(o.at, "%s has quotes, so it is written out as Environment gives it, whatever an EnvironmentFile says", word)
	}
	o.key, o.value = word, strings.NewReplacer("%", "%%", "${TROUPE_", "${TROUPE_", "$", "$$").Replace(value)
	return u.words(o)
}

// line spells the command for a shell, which then fills in variables where systemd would.
func (c command) line() string {
	words := make([]string, len(c.argv))
	for i, word := range c.argv {
		switch {
		case c.literal:
			words[i] = foreign.QuoteAround(word, "TROUPE_")
		case wholeVariable().MatchString(word):
			words[i] = word
		default:
			parts := strings.Split(word, "$$")
			for j, part := range parts {
				if part != "" || len(parts) == 1 {
					parts[j] = foreign.QuoteAround(part, "")
				}
			}
			words[i] = strings.Join(parts, `\$`)
		}
	}
	return strings.Join(words, " ")
}

// script runs the commands in order, until one fails that may not. The last replaces the shell.
func script(prelude string, commands []command) string {
	if len(commands) == 0 {
		return ""
	}
	var lines []string
	if slices.ContainsFunc(commands, func(c command) bool { return slices.ContainsFunc(c.argv, wholeVariable().MatchString) }) {
		lines = append(lines, "set -f")
	}
	if prelude != "" {
		lines = append(lines, prelude)
	}
	for i, c := range commands {
		switch {
		case c.optional:
			lines = append(lines, c.line()+" || true")
		case i == len(commands)-1:
			lines = append(lines, "exec "+c.line())
		default:
			lines = append(lines, c.line()+" || exit")
		}
	}
	return strings.Join(lines, "\n")
}

// environment sets the variables, and returns what each script must begin with to have those of the node's files.
func (u *unit) environment() (prelude string) {
	for _, o := range u.options {
		for _, name := range coreOSAddress().FindAllString(o.value, -1) {
			if u.to.Env[name] = "${TROUPE_ADDRESS}"; strings.Contains(name, "PUBLIC") {
				u.Warn(u.at, "%s is the address at which the cluster reaches the node, unless an EnvironmentFile sets it", name)
			}
		}
	}
	for _, o := range u.each("Service", "Environment") {
		if name, value, ok := strings.Cut(o.value, "="); ok {
			u.to.Env[name] = value
		} else {
			u.Warn(o.at, "Environment has a word with no =, which is ignored: put quotes around an assignment that has spaces")
		}
	}
	var loads []string
	for _, o := range u.raw("Service", "EnvironmentFile") {
		name, optional := strings.CutPrefix(u.expand(o.at, o.value), "-")
		if !path.IsAbs(name) || strings.ContainsAny(name, "*?[") {
			u.Refuse(o.at, "EnvironmentFile must be the absolute path of one file")
		}
		if name = foreign.QuoteAround(name, "TROUPE_"); optional {
			loads = append(loads, "[ ! -r "+name+" ] || load "+name)
		} else {
			loads = append(loads, "load "+name+" || exit")
		}
	}
	if loads == nil {
		return ""
	}
	u.to.Env[foreign.UnitLoader] = loader
	return `eval "$` + foreign.UnitLoader + "\"\n" + strings.Join(loads, "\n")
}

func (u *unit) exec(remain bool) {
	to, prelude := u.to, u.environment()
	pre, start, post := u.commands("ExecStartPre"), u.commands("ExecStart"), u.commands("ExecStartPost")
	stop, stopped := u.commands("ExecStop"), u.commands("ExecStopPost")
	if to.Job || remain {
		for _, o := range u.raw("Service", "SuccessExitStatus") {
			u.Refuse(o.at, "%s is not supported, so the unit would fail: put - before the command, or test its exit code in a shell", o.key)
		}
	}
	if u.flag("Service", "PermissionsStartOnly") && to.User != "" && len(pre)+len(post)+len(stop)+len(stopped) > 0 {
		u.Refuse(u.last("Service", "PermissionsStartOnly").at, "PermissionsStartOnly is not supported, since every command runs as User: remove it, or User")
	}
	switch {
	case remain:
		// The unit is active once its commands have ended, and until it is stopped.
		pre, start = append(pre, start...), []command{{argv: []string{"sleep", "2147483647"}}}
	case len(start) == 0:
		u.Refuse(u.at, "has no ExecStart in [Service]")
		return
	case to.Job:
		start, post, stop = slices.Concat(start, post, stop), nil, nil
	case len(start) > 1:
		u.Refuse(u.at, "has several ExecStart commands, which only Type=oneshot may")
	}
	to.Hooks = foreign.Hooks{PreStart: script(prelude, pre), PostStart: script(prelude, post), Stop: script(prelude, stop), PostStop: script(prelude, stopped)}
	to.Command = &foreign.Command{Argv: start[0].argv}
	if len(start) > 1 || start[0].optional || prelude != "" || strings.Contains(strings.Join(start[0].argv, ""), "$") {
		to.Command.Script = script(prelude, start)
	}
}
