package foreign

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
)

// File is one that the user gave, as text.
type File struct {
	// Name is its path as the user gave it, and Dir is the absolute path of its directory.
	Name, Dir string
	Text      string
}

// ReadText reads a file that another one names.
func ReadText(path string) (string, error) { return source.ReadText(path, nil, source.MaxFileBytes) }

// Secret is one that workloads name. Its value is that of File, or else Value.
type Secret struct {
	At              source.Position
	Namespace, Name string
	File, Value     string
}

// Import is one reading of files: what the importers are given, and what they have found.
type Import struct {
	// Namespace, if set, overrides what the files say.
	Namespace string
	// Variables are those of the command line.
	Variables *tree.Variables

	Workloads []*Workload
	// Secrets are those whose values the files supply.
	Secrets []Secret
	notes   []note
}

// note is something that did not carry over.
type note struct {
	at    source.Position
	text  string
	fatal bool
}

// Warn notes a difference with which the workload still runs as meant.
func (im *Import) Warn(at source.Position, format string, args ...any) {
	im.notes = append(im.notes, note{at: at, text: fmt.Sprintf(format, args...)})
}

// Refuse notes a fault, or something without which the workload would not run as meant.
func (im *Import) Refuse(at source.Position, format string, args ...any) {
	im.notes = append(im.notes, note{at: at, text: fmt.Sprintf(format, args...), fatal: true})
}

// AskToStore warns that a secret is the user's to store.
func (im *Import) AskToStore(secret Secret) {
	command := "troupe secret set -n " + units.ShellWord(secret.Namespace) + " " + units.ShellWord(secret.Name)
	if secret.File != "" {
		command += " " + units.ShellWord(secret.File)
	}
	im.Warn(secret.At, "tasks wait until the secret %s is stored: %s", secret.Name, command)
}

// Refused reports whether anything has been refused.
func (im *Import) Refused() bool {
	return slices.ContainsFunc(im.notes, func(n note) bool { return n.fatal })
}

// Report returns each warning and each refusal once, by file and line.
func (im *Import) Report() (warnings []error, err error) {
	slices.SortFunc(im.notes, func(a, b note) int {
		return cmp.Or(cmp.Compare(a.at.File, b.at.File), cmp.Compare(a.at.Line, b.at.Line), cmp.Compare(a.text, b.text))
	})
	im.notes = slices.Compact(im.notes)
	var refusals []error
	for _, n := range im.notes {
		if n.fatal {
			refusals = append(refusals, n.at.Errorf("%s", n.text))
		} else {
			warnings = append(warnings, n.at.Errorf("%s", n.text))
		}
	}
	return warnings, errors.Join(refusals...)
}
