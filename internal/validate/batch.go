package validate

import (
	"cmp"
	"crypto/sha256"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	maxInputs       = 1024
	maxOutputs      = 256
	maxColumns      = 1024
	maxPathBytes    = 4096
	maxMemoryFactor = 16
)

// validateBatch checks the keys by which items, files and results pass to and from tasks.
func validateBatch(s *messages.ServiceSpec) *Error {
	t := s.Template
	factor := s.Restart.GetMemoryFactor()
	switch {
	case !s.IsJob() && len(t.GetOutputs()) > 0:
		return invalid("outputs", "is only for jobs")
	case !s.IsJob() && s.ItemsFrom == "" && len(s.Upstream()) > 0:
		return invalid("inputs", "only a job can take another's outputs: fetch them with `troupe results`, and send "+
			"that directory")
	case !s.IsJob() && s.Keep != nil:
		return invalid("keep", "is only for jobs")
	case !s.IsJob() && factor != 0:
		return invalid("restart.memory_factor", "is only for jobs")
	case factor != 0 && !(factor >= 1 && factor <= maxMemoryFactor):
		return invalid("restart.memory_factor", "must be from 1 to %d", maxMemoryFactor)
	case factor > 1 && t.GetResources().GetMemoryBytes() == 0:
		return invalid("restart.memory_factor", "needs resources.memory, which is what it multiplies")
	case factor > 1 && (s.Restart.MaxAttempts == nil || *s.Restart.MaxAttempts == 1):
		return invalid("restart.memory_factor", "needs max_attempts above 1, since it is for the next attempt")
	case s.Keep != nil && s.Keep.AsDuration() == 0:
		return invalid("keep", "must be more than zero, so that output can be read before it goes")
	case t.HasFiles() && (t.Actor != nil || t.Custom != nil):
		return invalid("inputs", "inputs, outputs and send_item are only for processes and containers")
	}
	return cmp.Or(validateDuration("keep", s.Keep), validateItemSource(s), validateInputs(t), validateOutputs(t),
		validateColumns(t), validateAttachment(s))
}

func validateAttachment(s *messages.ServiceSpec) *Error {
	const maxTerminalName = 256
	t := s.Template
	terminal := t.GetAttachment().GetTerminal().GetName()
	switch {
	case t.GetAttachment() == nil:
	case s.Mode != messages.Mode_MODE_JOB || s.Itemised || s.GetCount() > 1 || s.Gang || s.Schedule != nil:
		return invalid("", "only a job of one task can have a client's input or terminal")
	case t.Actor != nil || t.Custom != nil || t.Hooks != nil || len(t.Sidecars) > 0:
		return invalid("", "only a command without hooks or sidecars can have a client's input or terminal")
	case len(terminal) > maxTerminalName || syntax.NotText(terminal):
		return invalid("", "the name of a terminal has at most %d bytes of text", maxTerminalName)
	}
	return nil
}

func validateItemSource(s *messages.ServiceSpec) *Error {
	t := s.Template
	switch {
	case !s.Itemised && t.GetSendItems():
		return invalid("send_item", "needs each, whose items name the files")
	case !s.Itemised && (s.ItemsFrom != "" || t.GetItemFormat() != nil):
		return invalid("each", "the items are described, but the spec is not itemised")
	case t.GetSendItems() && len(t.ItemFormat.GetColumns()) > 1:
		return invalid("send_item", "needs items that are names of files, and these are rows of several columns")
	case s.ItemsFrom == "":
		return nil
	case !s.IsJob():
		return invalid("each.job", "is only for jobs")
	case s.Gang:
		return invalid("each.job", "cannot be set with gang, since each slot starts by itself")
	case s.Schedule != nil:
		return invalid("each.job", "cannot be set with schedule, since its slots run when that job's have")
	case t.GetSendItems():
		return invalid("send_item", "cannot be set with each.job: list the file in that job's outputs, and take "+
			"them with inputs: [{job: %s}]", s.ItemsFrom)
	}
	return errorAt("each.job", Name(s.ItemsFrom))
}

func validateInputs(t *messages.TaskTemplate) *Error {
	if len(t.GetInputs()) > maxInputs {
		return invalid("inputs", "has %d entries, and the limit is %d: name their directory instead", len(t.Inputs),
			maxInputs)
	}
	seen := map[[2]string]bool{}
	for _, input := range t.GetInputs() {
		path, job := input.GetPath(), input.GetJob()
		switch {
		case (path == "") == (job == ""):
			return invalid("inputs", "each is either a path or {job: NAME}")
		case job != "" && Name(job) != nil:
			return errorAt("inputs", Name(job))
		case len(path) > maxPathBytes || syntax.NotText(path):
			return invalid("inputs", "a path has at most %d bytes of UTF-8, and none is NUL", maxPathBytes)
		case len(input.Tree) > 0 && (job != "" || len(input.Tree) != sha256.Size):
			return invalid("inputs", "only a path has a tree, which is a SHA-256")
		case seen[[2]string{path, job}]:
			return invalid("inputs", "%s is listed twice", units.Quote(path+job))
		}
		seen[[2]string{path, job}] = true
	}
	return nil
}

func validateOutputs(t *messages.TaskTemplate) *Error {
	if len(t.GetOutputs()) > maxOutputs {
		return invalid("outputs", "has %d patterns, and the limit is %d", len(t.Outputs), maxOutputs)
	}
	for _, pattern := range t.GetOutputs() {
		if len(pattern) > maxPathBytes || syntax.NotText(pattern) {
			return invalid("outputs", "a pattern has at most %d bytes of UTF-8, and none is NUL", maxPathBytes)
		}
		if err := filetree.CheckPattern(pattern); err != nil {
			return errorAt("outputs", err)
		}
	}
	return nil
}

// columnReference matches $NAME and ${NAME}, and not a shell's ${NAME:-DEFAULT}.
var columnReference = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\$\{` + item.Variable + `_\w+\}|\$` + item.Variable + `_\w+`)
})

// validateColumns also refuses a reference to a column that is not there, which a task would get as it is written.
func validateColumns(t *messages.TaskTemplate) *Error {
	columns := t.GetItemFormat().GetColumns()
	if len(columns) == 0 {
		return nil
	}
	if len(columns) > maxColumns {
		return invalid("each", "has %d columns, and the limit is %d", len(columns), maxColumns)
	}
	for i, column := range columns {
		name := item.Variable + "_" + column
		if !syntax.IsName(name) || syntax.Variable("", name) != name || slices.Contains(columns[:i], column) {
			return invalid("each", "column %d needs a name of its own, in capitals, digits and _", i+1)
		}
	}
	texts := append([]string{t.Shell}, t.Argv...)
	for _, name := range sortedKeys(t.Env) {
		texts = append(texts, t.Env[name])
	}
	for _, reference := range columnReference().FindAllString(strings.Join(texts, "\n"), -1) {
		name := strings.Trim(reference, "${}")
		if _, own := t.Env[name]; !own && !slices.Contains(columns, strings.TrimPrefix(name, item.Variable+"_")) {
			return invalid("command", "%s is no column of the list, whose columns are %s", reference,
				units.Truncate(strings.Join(columns, ", "), maxRecordBytes))
		}
	}
	return nil
}

// validateItemsOf checks a declaration's items against its spec.
func validateItemsOf(d *messages.ServiceDeclaration) *Error {
	t := d.Spec.Template
	switch {
	case d.Spec.ItemsFrom != "" && len(d.Items) > 0:
		return invalid("each", "has both items and a job to take them from")
	case len(d.ItemFiles) > 0 && (!t.GetSendItems() || len(d.ItemFiles) != len(d.Items)):
		return invalid("send_item", "item_files needs send_items, and one tree for each item")
	case slices.ContainsFunc(d.ItemFiles, func(tree []byte) bool { return len(tree) != sha256.Size }):
		return invalid("send_item", "the tree of an item is a SHA-256")
	}
	return Rows(t.GetItemFormat(), d.Items)
}

// Rows refuses items that are not rows with the format's columns.
func Rows(format *messages.ItemFormat, items []string) *Error {
	for i, row := range items {
		if _, fits := item.Columns(format, row); !fits {
			return invalid("each", "item %d is not a line of CSV with %d values", i+1, len(format.Columns))
		}
	}
	return nil
}
