// Package fleet imports fleet's units, and systemd's services and timers.
//
// Each service becomes a workload, whose commands are shell scripts where systemd would expand or chain them (exec.go).
// A unit records which of its options were used, so that the rest can be reported. Begin with Read.
package fleet

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/unit"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
)

const (
	maxInstances = 10_000
	// A program depends on what these keys set up for it, or on the rights and input that they give it.
	setupKeys     = "execcondition runtimedirectory statedirectory cachedirectory logsdirectory configurationdirectory"
	privilegeKeys = `rootdirectory rootimage dynamicuser sockets ambientcapabilities supplementarygroups bindpaths
		bindreadonlypaths setcredential standardinput standardinputtext standardinputdata`
)

var (
	instanceRange = source.Pattern(`@\{(\d+)\.\.(\d+)\}`)
	specifier     = source.Pattern(`%[%a-zA-Z]`)
)

// option is one assignment.
type option struct {
	section, key, value string
	at                  source.Position
	used                bool
}

// unit is one file, under the name that it is run as.
type unit struct {
	*foreign.Import
	// name is such as web@1.service.
	name    string
	at      source.Position
	options []*option
	to      *foreign.Workload
}

// ExpandInstances writes out the ranges that no shell has expanded, as in web@{1..3}.service.
func ExpandInstances(paths []string) (expanded []string) {
	for _, path := range paths {
		first, last := 0, -1
		match := instanceRange().FindStringSubmatch(path)
		if match != nil {
			first, _ = strconv.Atoi(match[1])
			last, _ = strconv.Atoi(match[2])
		}
		if last < first || last-first >= maxInstances {
			expanded = append(expanded, path)
			continue
		}
		for i := range last - first + 1 {
			expanded = append(expanded, strings.Replace(path, match[0], "@"+strconv.Itoa(first+i), 1))
		}
	}
	return expanded
}

// FileOf returns the file to read for a path: its template, if it names an instance that has no file of its own.
func FileOf(path string) string {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && IsUnit(path) {
		return templateOf(path)
	}
	return path
}

// templateOf returns web@.service for web@1.service, and any other path as it is.
func templateOf(path string) string {
	if prefix, _, isInstance := strings.Cut(filepath.Base(path), "@"); isInstance {
		return filepath.Join(filepath.Dir(path), prefix+"@"+filepath.Ext(path))
	}
	return path
}

// IsUnit reports whether a name ends as that of a unit does.
func IsUnit(name string) bool {
	const extensions = ".service .timer .socket .mount .automount .path .device .target .swap .slice"
	return slices.Contains(strings.Fields(extensions), strings.ToLower(filepath.Ext(name)))
}

// Read turns units into workloads. A timer and its service become one job.
func Read(im *foreign.Import, files []foreign.File) {
	var services, timers []*unit
	for _, file := range files {
		u := parse(im, file)
		kind := strings.ToLower(filepath.Ext(file.Name))
		switch {
		case u == nil:
		case kind == ".timer":
			timers = append(timers, u)
		case kind != ".service" && IsUnit(file.Name):
			im.Refuse(u.at, "a %s unit needs systemd itself, and Troupe runs only services and timers: "+
				"install it on the nodes", kind)
		default:
			services = append(services, u)
		}
	}
	timed := map[string]*unit{}
	for _, timer := range timers {
		name := cmp.Or(timer.last("Timer", "Unit").value, stem(timer.name)+".service")
		if timed[name] != nil {
			im.Refuse(timer.at, "%s has a timer already, and a job has one schedule", name)
		}
		timed[name] = timer
		if !slices.ContainsFunc(services, func(u *unit) bool { return u.name == name }) {
			path := filepath.Join(filepath.Dir(timer.at.File), name)
			if text, err := foreign.ReadText(FileOf(path)); err != nil {
				im.Refuse(timer.at, "starts %s: %v", name, err)
			} else if u := parse(im, foreign.File{Name: path, Text: text}); u != nil {
				services = append(services, u)
			}
		}
	}
	for _, u := range services {
		u.to = foreign.NewWorkload(im.Namespace, stem(u.name), u.at)
		if timer := timed[u.name]; timer != nil {
			timer.schedule(u)
			timer.reportUnused()
		}
		u.service()
		u.placement(u.to)
		im.Workloads = append(im.Workloads, u.to)
	}
	orderStarts(services)
	for _, u := range services {
		u.reportUnused()
	}
}

func stem(name string) string { return strings.TrimSuffix(name, filepath.Ext(name)) }

func parse(im *foreign.Import, file foreign.File) *unit {
	u := &unit{Import: im, name: filepath.Base(file.Name), at: source.Position{File: FileOf(file.Name)}}
	switch {
	case !IsUnit(u.name) && !strings.Contains(u.name, " "):
		u.name += ".service"
	case !IsUnit(u.name):
		im.Refuse(u.at, "a unit is named by its file: save it as NAME.service")
		return nil
	case strings.HasSuffix(stem(u.name), "@"):
		im.Refuse(u.at, "is a template: name its instances, as in %s{1..3}%s", stem(u.name), filepath.Ext(u.name))
		return nil
	}
	u.read(u.at, file.Text)
	for _, path := range dropIns(file.Name) {
		if text, err := foreign.ReadText(path); err != nil {
			im.Refuse(u.at, "%v", err)
		} else {
			u.read(source.Position{File: path}, text)
		}
	}
	return u
}

// dropIns returns the files of NAME.d that amend a unit, in the order of their names. An instance's file hides its
// template's file of the same name.
func dropIns(path string) (paths []string) {
	byName := map[string]string{}
	for _, dir := range []string{templateOf(path) + ".d", path + ".d"} {
		// Most units have no such directory.
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == ".conf" {
				byName[entry.Name()] = filepath.Join(dir, entry.Name())
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		paths = append(paths, byName[name])
	}
	return paths
}

// read passes the assignments to the library one by one. Given a whole file, it would report no line numbers, and
// would keep the comments inside a continued line.
func (u *unit) read(at source.Position, text string) {
	var header, pending string
	for i, line := range strings.Split(text+"\n", "\n") {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
			continue
		}
		if pending == "" {
			at.Line = i + 1
		}
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			pending += line[:len(line)-1] + " "
			continue
		}
		line = pending + line
		pending = ""
		if strings.HasPrefix(line, "[") {
			header = line
		} else if line != "" {
			u.assign(at, header, line)
		}
	}
}

func (u *unit) assign(at source.Position, header, line string) {
	key, value, assigns := strings.Cut(line, "=")
	// The value stays out of it, since the library takes no line of more than 2,048 bytes.
	found, err := systemd.DeserializeOptions(strings.NewReader(header + "\n" + key + "=\n"))
	if err != nil || len(found) != 1 || !assigns {
		u.Refuse(at, "is not KEY=VALUE under a section such as [Service]: a line that goes on must end with \\")
		return
	}
	o := &option{section: found[0].Section, key: found[0].Name, value: strings.TrimSpace(value), at: at}
	u.options = append(u.options, o)
}

// raw returns the assignments to any of the keys since the last empty one.
func (u *unit) raw(section string, keys ...string) (found []option) {
	for _, o := range u.options {
		named := slices.ContainsFunc(keys, func(key string) bool { return strings.EqualFold(key, o.key) })
		if named && strings.EqualFold(o.section, section) {
			o.used = true
			found = append(found, *o)
			if o.value == "" {
				found = nil
			}
		}
	}
	return found
}

// last returns the assignment that counts, without quotes and with its specifiers filled in.
func (u *unit) last(section string, keys ...string) (o option) {
	if all := u.raw(section, keys...); len(all) > 0 {
		o = all[len(all)-1]
		if strings.Contains(o.value, " #") {
			u.warnOfComment(o)
		}
		o.value = u.expand(o.at, unquote(o.value))
	}
	return o
}

func unquote(value string) string {
	if inner, quoted := strings.CutPrefix(value, `"`); quoted && strings.Index(inner, `"`) == len(inner)-1 {
		return strings.TrimSuffix(inner, `"`)
	}
	return value
}

func (u *unit) warnOfComment(o option) {
	u.Warn(o.at, "the # and what follows are a part of %s, as in systemd: a comment needs a line of its own", o.key)
}

// each returns an option for each word of a list.
func (u *unit) each(section string, keys ...string) (found []option) {
	for _, o := range u.raw(section, keys...) {
		for _, o.value = range u.words(o) {
			found = append(found, o)
		}
	}
	return found
}

func (u *unit) flag(section, key string) bool {
	o := u.last(section, key)
	word := strings.ToLower(o.value)
	if !slices.Contains([]string{"", "0", "no", "false", "off", "1", "yes", "true", "on"}, word) {
		u.Refuse(o.at, "%s must be true or false", o.key)
	}
	return slices.Contains([]string{"1", "yes", "true", "on"}, word)
}

// expand fills in specifiers.
func (u *unit) expand(at source.Position, text string) string {
	prefix, instance, _ := strings.Cut(stem(u.name), "@")
	return specifier().ReplaceAllStringFunc(text, func(found string) string {
		value, known := map[string]string{
			"%%": "%", "%n": u.name, "%N": stem(u.name), "%p": prefix, "%i": instance,
			"%P": systemd.UnitNameUnescape(prefix), "%I": systemd.UnitNameUnescape(instance),
			"%H": "${TROUPE_NODE}", "%m": "${TROUPE_NODE}", "%j": prefix[strings.LastIndex(prefix, "-")+1:],
			"%t": "/run", "%T": "/tmp", "%S": "/var/lib", "%L": "/var/log", "%E": "/etc", "%C": "/var/cache",
			"%V": "/var/tmp", "%h": "/root", "%u": "root", "%U": "0",
		}[found]
		if !known {
			u.Refuse(at, "the specifier %s is not supported: write its value out, or %%%% for a %%", found)
		} else if found == "%m" {
			u.Warn(at, "%%m is the node's name, not the ID in /etc/machine-id")
		}
		return value
	})
}

func (u *unit) reportUnused() {
	for _, o := range u.options {
		key := strings.ToLower(o.key)
		off := slices.Contains([]string{"", "no", "false", "null"}, strings.ToLower(o.value))
		switch {
		case o.used, key == "documentation", key == "description":
		case key == "wantedby" && strings.HasSuffix(o.value, ".target"):
		case strings.EqualFold(o.section, "X-Fleet"):
			u.Refuse(o.at, "%s is not a key of [X-Fleet]: "+
				"use MachineID, MachineOf, MachineMetadata, Conflicts, Replaces or Global", o.key)
		case strings.HasPrefix(key, "condition"), strings.HasPrefix(key, "assert"),
			strings.HasPrefix(key, "loadcredential"), slices.Contains(strings.Fields(setupKeys), key):
			u.Refuse(o.at, "%s is not supported, and the unit would not run as meant without it: "+
				"do that step in ExecStartPre", o.key)
		case slices.Contains(strings.Fields(privilegeKeys), key) && !off:
			u.Refuse(o.at, "%s is not supported, and the unit would not run as meant without it: "+
				"remove it only if the unit does not need it", o.key)
		default:
			u.Warn(o.at, "%s in [%s] is ignored: Troupe has nothing like it", o.key, o.section)
		}
	}
}
