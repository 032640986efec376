package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile/internal/compose"
	"github.com/troupe/troupe/jobfile/internal/fleet"
	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/nomad"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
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

// These match what is typical of each format.
var (
	troupeText = source.Pattern(
		`(?im)(^|[{,])\s*["']?troupe["']?\s*:\s*["']?\d|^["']?(troupe|jobs|pools|namespace)["']?\s*:`)
	composeText = source.Pattern(`(?m)^(version|include)\s*:|^\s+(image|build|deploy|extends|environment)\s*:|` +
		`[{,]\s*"?(image|build|extends)"?\s*:`)
	unitText  = source.Pattern(`(?im)^\s*\[(Unit|Service|Timer|X-Fleet)\]\s*$`)
	nomadText = source.Pattern(`(?m)^\s*job\s+("[^"\n]*"|[\w-]+)\s*\{`)
)

// ParseFormat reads the name of a format.
func ParseFormat(text string) (Format, error) {
	format := Format(strings.ToLower(text))
	if !slices.Contains([]Format{formatTroupe, formatCompose, formatFleet, formatNomad}, format) {
		return "", errors.New("the formats are troupe, compose, fleet and nomad")
	}
	return format, nil
}

// detectFormat goes by a name that can mean only one format, and otherwise by the content.
func detectFormat(path, text string, followsCompose bool) Format {
	name := strings.ToLower(filepath.Base(path))
	yaml := slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name))
	switch {
	case fleet.IsUnit(name):
		return formatFleet
	case slices.Contains([]string{".nomad", ".hcl"}, filepath.Ext(name)):
		return formatNomad
	case strings.HasPrefix(text, "troupe:"), strings.Contains(text, "\ntroupe:"):
		return formatTroupe
	case !yaml && nomadText().MatchString(text):
		return formatNomad
	case !yaml && unitText().MatchString(text):
		return formatFleet
	case troupeText().MatchString(text):
		return formatTroupe
	// A file that only overrides a Compose file may have nothing to know it by.
	case followsCompose, strings.Contains(name, "compose"), composeText().MatchString(text):
		return formatCompose
	}
	return formatTroupe
}

// Convert returns files of other formats as one job file, which Read has accepted.
func Convert(paths []string, options Options) (text string, warnings []error, _ error) {
	r, err := read(paths, options)
	if err != nil {
		return "", nil, err
	}
	if r.native != "" {
		return "", nil, fmt.Errorf("%s: is a Troupe file already: if it is not, name its format with --format",
			r.native)
	}
	text, err = foreign.Print(r.converted...)
	return text, r.warnings, err
}

// readAll reads Troupe's files one by one, and then those of each other format together.
func (r *reader) readAll(paths []string) error {
	others := map[Format][]foreign.File{}
	for _, path := range fleet.ExpandInstances(paths) {
		name, file := source.Name(path), fleet.FileOf(path)
		text, err := source.ReadText(file, r.Stdin, source.MaxFileBytes)
		if errors.Is(err, source.ErrTooLarge) {
			return fmt.Errorf("%w: move long lists to files of their own, with each: {file: items.txt}", err)
		} else if err != nil {
			return err
		}
		origin, err := source.OriginOf(file)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		format := r.Format
		if format == "" {
			format = detectFormat(path, text, others[formatCompose] != nil)
		}
		if format != formatTroupe {
			others[format] = append(others[format], foreign.File{Name: name, Dir: origin.Dir, Text: text})
		} else if err := r.readNative(name, text, origin); err != nil {
			return tree.BlamePasting(name, text, err)
		}
	}
	return r.readForeign(others)
}

func (r *reader) readForeign(files map[Format][]foreign.File) error {
	im := &foreign.Import{Namespace: r.Namespace, Variables: r.variables}
	if len(files[formatCompose]) > 0 {
		compose.Read(im, files[formatCompose])
	}
	fleet.Read(im, files[formatFleet])
	nomad.Read(im, files[formatNomad])
	for _, secret := range im.Secrets {
		r.passOnSecret(im, secret)
	}
	warnings, err := im.Report()
	if err != nil {
		for _, file := range files[formatCompose] {
			err = tree.BlamePasting(file.Name, file.Text, err)
		}
		return err
	}
	r.warnings = append(r.warnings, warnings...)
	r.converted = im.Workloads
	for _, workload := range im.Workloads {
		r.overrideState(workload.Service)
		if err := r.readWorkload(workload); err != nil {
			return err
		}
	}
	return nil
}

// passOnSecret reads a secret's value for whoever will store it. It never goes in a spec, which is not encrypted.
func (r *reader) passOnSecret(im *foreign.Import, secret foreign.Secret) {
	request := &messages.SetSecretRequest{Namespace: secret.Namespace, Name: secret.Name, Value: []byte(secret.Value)}
	var err error
	if secret.File != "" {
		request.Value, err = source.ReadBytes(secret.File, nil, validate.MaxSecretBytes+1)
	}
	err = cmp.Or(err, validate.SetSecretRequest(request))
	switch {
	case err != nil:
		im.Refuse(secret.At, "the secret %s: %v", secret.Name, err)
	case r.Secret == nil:
		im.AskToStore(secret)
	default:
		r.Secret(request)
	}
}

// readWorkload reads the text that Convert prints, so that both give one spec. Faults point at the user's file.
func (r *reader) readWorkload(workload *foreign.Workload) error {
	at := workload.At
	text, err := foreign.Print(workload)
	if err != nil {
		return at.Errorf("%w", err)
	}
	documents, err := tree.Parse(at.File, text, &tree.Variables{})
	if err != nil {
		return err
	}
	origin, err := source.OriginOf(at.File)
	if err != nil {
		return at.Errorf("%w", err)
	}
	if workload.Dir != "" {
		origin.Dir, origin.Base = workload.Dir, workload.Dir
	}
	root := documents[0]
	root.At = at
	root.SetLine(at.Line)
	// The document ends with a map of this one workload.
	entries := root.Entries[len(root.Entries)-1].Value.Entries[0].Value.Entries
	for i, e := range entries {
		if from := workload.Origins[e.Key]; from.File == at.File && from.Line != 0 {
			entries[i].Line = from.Line
			e.Value.SetLine(from.Line)
		}
	}
	return r.readDocument(root, origin)
}
