package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile/internal/compose"
	"github.com/troupe/troupe/jobfile/internal/fleet"
	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/nomad"
	"github.com/troupe/troupe/messages"
)

// Format is a kind of file.
type Format string

const (
	formatTroupe  Format = "troupe"
	formatCompose Format = "compose"
	formatFleet   Format = "fleet"
	formatNomad   Format = "nomad"
)

var (
	troupeMark  = foreign.Pattern(`(?im)(^|[{,])\s*["']?troupe["']?\s*:\s*["']?\d|^["']?(troupe|jobs|pools|namespace)["']?\s*:`)
	unitMark    = foreign.Pattern(`(?im)^\s*\[(Unit|Service|Timer|X-Fleet)\]\s*$`)
	nomadMark   = foreign.Pattern(`(?m)^\s*job\s+("[^"\n]*"|[\w-]+)\s*\{`)
	composeMark = foreign.Pattern(`(?m)^(version|include)\s*:|^\s+(image|build|deploy|extends|environment)\s*:|[{,]\s*"?(image|build|extends)"?\s*:`)
)

// ParseFormat reads the name of a format.
func ParseFormat(text string) (Format, error) {
	format := Format(strings.ToLower(text))
	if !slices.Contains([]Format{formatTroupe, formatCompose, formatFleet, formatNomad}, format) {
		return "", errors.New("the formats are troupe, compose, fleet and nomad")
	}
	return format, nil
}

// recognise goes by a name that can mean only one format, and otherwise by the content.
func recognise(path, text string) Format {
	name := strings.ToLower(filepath.Base(path))
	yaml := slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name))
	switch {
	case fleet.IsUnit(name):
		return formatFleet
	case slices.Contains([]string{".nomad", ".hcl"}, filepath.Ext(name)):
		return formatNomad
	case strings.HasPrefix(text, "troupe:"), strings.Contains(text, "\ntroupe:"):
		return formatTroupe
	case !yaml && nomadMark().MatchString(text):
		return formatNomad
	case !yaml && unitMark().MatchString(text):
		return formatFleet
	case troupeMark().MatchString(text):
		return formatTroupe
	case strings.Contains(name, "compose"), composeMark().MatchString(text):
		return formatCompose
	}
	return formatTroupe
}

// Convert returns files of other formats as one job file, which Read has accepted.
func Convert(paths []string, options Options) (string, []Warning, error) {
	r, err := read(paths, options)
	if err != nil {
		return "", nil, err
	}
	if r.native != "" {
		return "", nil, position{file: r.native}.errorf("is a Troupe file already: if it is not, name its format with --format")
	}
	text, err := foreign.Print(r.converted...)
	return text, r.warnings, err
}

// readAll reads Troupe's files one by one, and then those of each other format together.
func (r *reader) readAll(paths []string, options Options) error {
	others := map[Format][]foreign.Source{}
	var instances []string
	for _, path := range paths {
		instances = append(instances, fleet.Instances(path)...)
	}
	for _, path := range instances {
		name := displayName(path)
		text, err := readText(fleet.File(path), options.Stdin, maxFileBytes)
		if errors.Is(err, errTooLarge) {
			return fmt.Errorf("%w: move long lists to files of their own, with each: {file: items.txt}", err)
		} else if err != nil {
			return err
		}
		from, err := sourceOf(fleet.File(path))
		if err != nil {
			return position{file: name}.errorf("%w", err)
		}
		format := options.Format
		if format == "" {
			format = recognise(path, text)
		}
		// A file that only overrides a Compose file may have nothing to know it by.
		if options.Format == "" && format == formatTroupe && others[formatCompose] != nil && !troupeMark().MatchString(text) {
			format = formatCompose
		}
		if format != formatTroupe {
			others[format] = append(others[format], foreign.Source{Name: name, Dir: from.dir, Text: text})
			r.sources[displayName(fleet.File(path))] = from
		} else if err := r.readNative(name, text, from); err != nil {
			return err
		}
	}
	if len(others) == 0 {
		return nil
	}
	return r.readForeign(others, options)
}

func (r *reader) spellVariable(name string) string {
	if r.native == "" {
		return "such a variable"
	}
	return "${var." + name + "}"
}

func (r *reader) readForeign(sources map[Format][]foreign.Source, options Options) error {
	im := &foreign.Import{
		Namespace: r.namespace,
		Getenv:    os.LookupEnv,
		ReadText:  func(path string) (string, error) { return readText(path, nil, maxFileBytes) },
		Var: func(name string) (string, bool) {
			r.variables.used[name] = true
			value, ok := r.variables.values[name]
			return value, ok
		},
	}
	if files := sources[formatCompose]; files != nil {
		compose.Read(im, files)
	}
	fleet.Read(im, sources[formatFleet])
	nomad.Read(im, sources[formatNomad])
	for _, secret := range im.Secrets {
		supply(im, secret, options.Secret)
	}
	var faults []error
	for _, note := range im.Notes() {
		if at := (position{note.At.File, note.At.Line}); note.Fatal {
			faults = append(faults, at.errorf("%s", note.Text))
		} else {
			r.warnings = append(r.warnings, Warning{at, note.Text})
		}
	}
	if err := errors.Join(faults...); err != nil {
		for _, source := range sources[formatCompose] {
			err = blamePasting(source.Name, source.Text, err)
		}
		return err
	}
	r.converted = im.Workloads
	for _, workload := range im.Workloads {
		if err := r.readWorkload(workload); err != nil {
			return err
		}
	}
	return nil
}

// supply reads a secret's value for whoever will store it. It never goes in a spec, which is not encrypted.
func supply(im *foreign.Import, secret foreign.Secret, store func(*messages.SetSecretRequest)) {
	request := &messages.SetSecretRequest{Namespace: secret.Namespace, Name: secret.Name, Value: []byte(secret.Value)}
	var err error
	if secret.File != "" {
		request.Value, err = readBytes(secret.File, nil, validate.MaxSecretBytes+1)
	}
	err = cmp.Or(err, validate.SetSecretRequest(request))
	switch {
	case err != nil:
		im.Refuse(secret.At, "the secret %s: %v", secret.Name, err)
	case store == nil:
		im.AskToStore(secret)
	default:
		store(request)
	}
}

// readWorkload reads the text that Convert prints, so that both give one spec. Faults point at the user's file.
func (r *reader) readWorkload(workload *foreign.Workload) error {
	at := position{workload.At.File, workload.At.Line}
	text, err := foreign.Print(workload)
	if err != nil {
		return at.errorf("%w", err)
	}
	documents, err := parse(at.file, text, &variables{})
	if err != nil {
		return err
	}
	from, known := r.sources[at.file]
	if !known {
		if from, err = sourceOf(at.file); err != nil {
			return at.errorf("%w", err)
		}
	}
	if workload.Dir != "" {
		from.dir, from.base = workload.Dir, workload.Dir
	}
	documents[0].moveTo(at.line)
	// The document ends with a map of this one workload.
	keys := documents[0].entries[len(documents[0].entries)-1].value.entries[0].value.entries
	for i := range keys {
		if origin := workload.Origins[keys[i].key]; origin.File == at.file && origin.Line != 0 {
			keys[i].line = origin.Line
			keys[i].value.moveTo(origin.Line)
		}
	}
	return r.readDocument(field{node: documents[0], at: at}, from)
}

func (n *node) moveTo(line int) {
	n.line = line
	for _, item := range n.items {
		item.moveTo(line)
	}
	for i := range n.entries {
		n.entries[i].line = line
		n.entries[i].value.moveTo(line)
	}
}
