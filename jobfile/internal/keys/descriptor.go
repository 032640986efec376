// Package keys describes each key of a job file once.
//
// A descriptor gives a key's name, the field that holds its value, the kind of that value, and its text in the manual:
//
//	key("grace", &p.Grace, duration, "The time from that signal to `KILL`. Default: `10s`.")
//
// Everything else is derived from the descriptors: reading a file (ServiceReader), the output of `troupe convert`
// (Service.Write), the differences that `troupe plan` shows (FlattenSpec), the JSON Schema (Schema), and the tables in
// docs/job-file.md. `go generate ./jobfile/...` rewrites the schema and the tables in docs/.
//
// Descriptors check only the form of a value. Ranges and rules that span keys belong to package validate,
// since a server must enforce them for every client.
//
// Begin with serviceKeys in service.go. The kinds that many keys share are in kinds.go.
package keys

//go:generate go test -vet=off -run ^TestGenerated . -update

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/tree"
)

// descriptor is one key of a map, bound to the place that holds its value.
type descriptor struct {
	name string
	// doc is Markdown. It ends with "Default: X." if the key has a default.
	doc    string
	read   func(tree.Field) error
	write  func(form) any
	schema func() shape
	// isRequired makes the schema ask for the key. The reader leaves that to validation.
	isRequired bool
	// only is "service" or "job" if the other cannot have the key.
	only string
	// refusal, if set, is the reason why the key cannot be used here.
	refusal string
}

// key describes a key whose value is kept in one field.
func key[T any](name string, field *T, k kind[T], doc string) descriptor {
	return computed(name, *field, func(value T) { *field = value }, k, doc)
}

// computed describes a key that has no field of its own. It is written as current, and set stores what is read.
func computed[T any](name string, current T, set func(T), k kind[T], doc string) descriptor {
	d := descriptor{name: name, doc: doc, schema: k.schema}
	d.read = func(f tree.Field) error {
		value, err := k.read(f)
		set(value)
		return err
	}
	d.write = func(as form) any {
		if reflect.ValueOf(current).IsZero() && (as == forFile || !k.planShowsZero) {
			return nil
		}
		return k.write(current, as)
	}
	return d
}

func (d descriptor) required() descriptor {
	d.isRequired = true
	return d
}

// partOf is for a key whose field is in an optional message. The first such key to be read clears that message, which
// may have served an earlier service, and stores it in its field.
func partOf[T any](field **T, message *T, d descriptor) descriptor {
	read := d.read
	d.read = func(f tree.Field) error {
		if *field == nil {
			*message = *new(T)
			*field = message
		}
		return read(f)
	}
	if *field == nil {
		d.write = func(form) any { return nil }
	}
	return d
}

// refused describes names that are no misspelling, but are not keys of this map.
func refused(reason string, names ...string) (all []descriptor) {
	for _, name := range names {
		all = append(all, descriptor{name: name, refusal: reason})
	}
	return all
}

// names returns those of the keys that are accepted, sorted.
func names(keys []descriptor) (accepted []string) {
	for _, d := range keys {
		if d.refusal == "" {
			accepted = append(accepted, d.name)
		}
	}
	slices.Sort(accepted)
	return accepted
}

// readKeys passes each value of a map to its descriptor, in the order of the file. The example shows such a map to
// someone who wrote something else.
func readKeys(f tree.Field, example string, keys []descriptor, refusals ...descriptor) error {
	if err := f.CheckMap(example); err != nil {
		return err
	}
	for _, child := range f.Children() {
		matches := func(d descriptor) bool { return strings.EqualFold(d.name, child.Name) }
		var d descriptor
		if i := slices.IndexFunc(keys, matches); i >= 0 {
			d = keys[i]
		} else if i := slices.IndexFunc(refusals, matches); i >= 0 {
			d = refusals[i]
		}
		switch {
		case d.refusal != "":
			return child.Errorf("%s", d.refusal)
		case d.read == nil || d.name != child.Name:
			return unknownKey(f, child, names(keys))
		}
		if err := d.read(child); err != nil {
			return err
		}
	}
	return nil
}

// writeKeys returns the keys that are set, in the order of their descriptors.
func writeKeys(keys []descriptor, as form) (written mapping) {
	for _, d := range keys {
		if d.write == nil {
			continue
		}
		value := d.write(as)
		if inner, isMap := value.(mapping); value != nil && (!isMap || len(inner) > 0) {
			written = append(written, pair{d.name, value})
		}
	}
	return written
}

func unknownKey(parent, child tree.Field, known []string) error {
	nearest, near := nearestKey(child.Name, known)
	advice := fmt.Sprintf("the nearest is %q, and the keys here are %s", nearest, strings.Join(known, ", "))
	switch {
	case strings.EqualFold(child.Name, nearest):
		advice = fmt.Sprintf("keys are in lower case, so write %q", nearest)
	case child.LacksSpace():
		advice = `write "key: value", with a space after the colon`
	case near:
		advice = fmt.Sprintf("did you mean %q?", nearest)
	}
	parent.At = child.At
	return parent.Errorf("unknown key %s: %s", units.Quote(child.Name), advice)
}

// nearestKey also reports whether the name is near enough to be a typing error.
func nearestKey(name string, known []string) (nearest string, near bool) {
	const compared = 40
	name = strings.ToLower(fmt.Sprintf("%.*s", compared, name))
	nearest = slices.MinFunc(known, func(a, b string) int {
		return cmp.Compare(levenshtein.ComputeDistance(name, a), levenshtein.ComputeDistance(name, b))
	})
	return nearest, levenshtein.ComputeDistance(name, nearest) <= max(2, len(nearest)/3)
}
