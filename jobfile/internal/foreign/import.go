package foreign

import (
	"cmp"
	"fmt"
	"slices"
)

// Source is a file, as text.
type Source struct {
	// Name is its path as the user gave it, and Dir is the absolute path of its directory.
	Name, Dir string
	Text      string
}

// Place is a line of a file, or a whole file if the line is zero.
type Place struct {
	File string
	Line int
}

// Note is something that did not carry over. It is fatal if the workload would not run as meant.
type Note struct {
	At    Place
	Text  string
	Fatal bool
}

// Secret is one that workloads name. Its value is that of File, or else Value.
type Secret struct {
	At              Place
	Namespace, Name string
	File, Value     string
}

// Import is one reading of files: what the reader is given, and what it has found.
type Import struct {
	// Namespace, if set, overrides what the files say.
	Namespace string
	// Var returns a value that was given on the command line, and Getenv one of the environment.
	Var, Getenv func(name string) (string, bool)
	// ReadText reads a file that another one names.
	ReadText func(path string) (string, error)

	Workloads []*Workload
	// Secrets are those whose values the files supply.
	Secrets []Secret
	notes   []Note
}

// Warn notes a difference with which the workload still runs as meant.
func (im *Import) Warn(at Place, format string, args ...any) {
	im.notes = append(im.notes, Note{At: at, Text: fmt.Sprintf(format, args...)})
}

// Refuse notes a fault, or something without which the workload would not run as meant.
func (im *Import) Refuse(at Place, format string, args ...any) {
	im.notes = append(im.notes, Note{At: at, Text: fmt.Sprintf(format, args...), Fatal: true})
}

// AskToStore warns that a secret is the user's to store.
func (im *Import) AskToStore(secret Secret) {
	command := "troupe secret set -n " + Quote(secret.Namespace) + " " + Quote(secret.Name)
	if secret.File != "" {
		command += " " + Quote(secret.File)
	}
	im.Warn(secret.At, "tasks wait until the secret %s is stored: %s", secret.Name, command)
}

// Refused reports whether any note is fatal.
func (im *Import) Refused() bool {
	return slices.ContainsFunc(im.notes, func(n Note) bool { return n.Fatal })
}

// Notes returns each note once, by file and line.
func (im *Import) Notes() []Note {
	slices.SortFunc(im.notes, func(a, b Note) int {
		return cmp.Or(cmp.Compare(a.At.File, b.At.File), cmp.Compare(a.At.Line, b.At.Line), cmp.Compare(a.Text, b.Text))
	})
	im.notes = slices.Compact(im.notes)
	return im.notes
}
