// Package compose imports Compose and Swarm stack files.
//
// compose-go merges and validates the files, but keeps no line numbers and respells values such as 1.10. So each
// file is scanned first (scan.go). Each service then becomes a workload (service.go), with the defaults of Compose or
// of Swarm, whichever the project seems to be for (swarm.go). Begin with Read.
package compose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/sirupsen/logrus"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
)

var (
	bareVariable = source.Pattern(`\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}`)
	keyPath      = source.Pattern(`(services|volumes|networks|configs|secrets)(\.[\w-]+)+`)
	quotedName   = source.Pattern(`['"]([\w.-]+)['"]`)
	preamble     = source.Pattern(`^validating .*?: `)
	lineNumber   = source.Pattern(`(?:line |\bL)(\d+)`)
)

// stack is the files of one project.
type stack struct {
	*foreign.Import
	*types.Project
	first foreign.File
	// keys has the position of each key by its path, and texts that of each value with a variable.
	keys, texts map[string]source.Position
	variables   types.Mapping
	// environments has the variables of each service.
	environments map[string]map[string]string
	// assignments has every value that any file gives to a variable or a label, by its name.
	assignments map[string][]assignment
	// mounters has the services that mount each named volume.
	mounters map[string][]*service
	dialect  dialect
}

// Read merges the files into one project, each overriding those before it.
func Read(im *foreign.Import, files []foreign.File) {
	// compose-go logs to logrus's standard logger, and has no option for another. It would print, with no file or line,
	// what the notes say already, and that the key version is obsolete.
	defer logrus.SetOutput(logrus.StandardLogger().Out)
	logrus.SetOutput(io.Discard)
	s := &stack{
		Import: im, first: files[0], keys: map[string]source.Position{}, texts: map[string]source.Position{},
		variables: types.Mapping{}, environments: map[string]map[string]string{},
		assignments: map[string][]assignment{}, mounters: map[string][]*service{},
	}
	if dotEnv := filepath.Join(s.first.Dir, ".env"); isFile(dotEnv) {
		maps.Copy(s.variables, s.readEnvFile(s.at(), types.EnvFile{Path: dotEnv, Required: true}, nil, s.Warn))
	}
	details := types.ConfigDetails{WorkingDir: s.first.Dir, Environment: s.variables}
	for _, file := range files {
		details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Filename: file.Name, Content: s.scan(file)})
	}
	if at, found := s.keys["jobs"]; found {
		im.Refuse(at, "jobs is not supported: make each a service with deploy.mode: replicated-job")
	}
	if im.Refused() {
		return
	}
	named, _ := s.lookup("COMPOSE_PROJECT_NAME")
	profiles, _ := s.lookup("COMPOSE_PROFILES")
	named = cmp.Or(im.Namespace, named)
	project, err := load(details, func(o *loader.Options) {
		name := loader.NormalizeProjectName(cmp.Or(named, filepath.Base(s.first.Dir)))
		o.SetProjectName(cmp.Or(name, "default"), named != "")
		o.Interpolate.Substitute = s.substitute
		o.Profiles = strings.Split(profiles, ",")
		o.SkipResolveEnvironment = true
	})
	switch {
	case im.Refused():
	case err != nil:
		message := preamble().ReplaceAllString(strings.Join(strings.Fields(err.Error()), " "), "")
		const unknownKey = `is not a key of a Compose file, which this is taken for since it lacks "troupe: 1"`
		im.Refuse(s.locate(message), "%s", strings.Replace(message, "false schema", unknownKey, 1))
	default:
		s.Project = project
		s.convert()
	}
}

// load turns a panic of the library into an error. It merges files before it validates them, and so panics on some
// values of the wrong type, such as a config's target that is null.
func load(details types.ConfigDetails, configure func(*loader.Options)) (_ *types.Project, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("has a value of the wrong type, such as a target that is not text (%v)", cause)
		}
	}()
	return loader.LoadWithContext(context.Background(), details, configure)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// lookup finds a variable on the command line, in the environment, or in .env.
func (s *stack) lookup(name string) (string, bool) {
	for _, find := range []func(string) (string, bool){s.Variables.Lookup, os.LookupEnv} {
		if value, ok := find(name); ok {
			return value, true
		}
	}
	value, ok := s.variables[name]
	return value, ok
}

// readEnvFile returns the variables of a file. Their values can use the project's variables, and then the known ones.
// The library leaves any other variable empty, so each use of one is reported to unset.
func (s *stack) readEnvFile(
	at source.Position, file types.EnvFile, known map[string]string, unset func(source.Position, string, ...any),
) map[string]string {
	path := file.Path
	text, err := foreign.ReadText(path)
	if err != nil {
		if bool(file.Required) || !errors.Is(err, fs.ErrNotExist) {
			s.Refuse(at, "%v", err)
		}
		return nil
	}
	var missing []string
	values, err := dotenv.UnmarshalWithLookup(text, func(name string) (string, bool) {
		value, ok := s.lookup(name)
		if !ok {
			value, ok = known[name]
		}
		if !ok {
			missing = append(missing, name)
		}
		return value, ok
	})
	if err != nil {
		// The library's message quotes the line, which may have a password.
		s.Refuse(source.Position{File: path, Line: lineIn(err.Error())},
			"is not a list of NAME=VALUE: look for an open quote, or a space in a name")
		return nil
	}
	for i, line := range strings.Split(text, "\n") {
		for _, name := range bareVariables(line) {
			_, own := values[name]
			if !own && slices.Contains(missing, name) && !strings.HasPrefix(strings.TrimSpace(line), "#") {
				unset(source.Position{File: path, Line: i + 1}, "the variable %s has no value: "+
					"give it one with --var %[1]s=VALUE, or put single quotes around a value with a $", name)
			}
		}
	}
	return values
}

// bareVariables returns the variables that a text uses with no default.
func bareVariables(text string) (names []string) {
	for _, match := range bareVariable().FindAllStringSubmatch(strings.ReplaceAll(text, "$$", ""), -1) {
		names = append(names, match[1]+match[2])
	}
	return names
}

func lineIn(message string) (line int) {
	if all := lineNumber().FindAllStringSubmatch(message, -1); all != nil {
		line, _ = strconv.Atoi(all[len(all)-1][1])
	}
	return line
}

// substitute fills in variables, and refuses those that the library would leave empty.
func (s *stack) substitute(text string, inherited template.Mapping) (string, error) {
	at := cmp.Or(s.texts[text], s.at())
	var unset []string
	result, err := template.Substitute(text, func(name string) (string, bool) {
		value, ok := s.lookup(name)
		if !ok {
			value, ok = inherited(name)
		}
		if !ok {
			unset = append(unset, name)
		}
		return value, ok
	})
	if missing, ok := errors.AsType[*template.MissingRequiredError](err); ok {
		s.Refuse(at, "%v: give it one with --var %s=VALUE, or in .env", err, missing.Variable)
	} else if err != nil {
		s.Refuse(at, "%.80q has a variable that is not well formed: write ${NAME}, or $$ for a $", text)
	}
	for _, name := range bareVariables(text) {
		if slices.Contains(unset, name) {
			s.Refuse(at, "the variable %s has no value: give it one with --var %[1]s=VALUE, or in .env", name)
		}
	}
	return result, nil
}

// at returns the position of a key, or of the nearest one around it that is written out.
func (s *stack) at(path ...string) source.Position {
	for key := strings.Join(path, "."); key != ""; key = key[:max(0, strings.LastIndex(key, "."))] {
		if at, ok := s.keys[key]; ok {
			return at
		}
	}
	return source.Position{File: s.first.Name}
}

// locate finds the key that a message of the library is about.
func (s *stack) locate(message string) source.Position {
	name := ""
	if match := quotedName().FindStringSubmatch(message); match != nil {
		name = match[1]
	}
	if path := keyPath().FindString(message); path != "" {
		return s.at(path, name)
	}
	return cmp.Or(s.keys["services."+name], s.at(name))
}
