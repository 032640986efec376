package fleet

import (
	_ "embed" // for the loader
	"path"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
)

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
