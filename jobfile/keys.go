package jobfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// schema describes a map with a fixed set of keys.
type schema struct {
	// example shows such a map to someone who wrote something else.
	example string
	keys    keys
	// refused gives the reason for keys that are no misspelling, but do not work here.
	refused map[string]string
}

// keys holds, for each key, what takes its value.
type keys map[string]func(field) error

// into stores what a key's value is read as.
func into[T any](target *T, read func(field) (T, error)) func(field) error {
	return func(f field) (err error) {
		*target, err = read(f)
		return err
	}
}

// read passes each value of the map to its key, in the order of the file.
func (s schema) read(f field) error {
	entries, err := f.entries(s.example)
	if err != nil {
		return err
	}
	for _, e := range entries {
		take, known := s.keys[e.key]
		if !known {
			return s.refuse(f, e)
		}
		if err := take(f.child(e)); err != nil {
			return err
		}
	}
	return nil
}

func (s schema) refuse(parent field, e entry) error {
	if reason, ok := s.refused[strings.ToLower(e.key)]; ok {
		return parent.child(e).errorf("%s", reason)
	}
	known := slices.Sorted(maps.Keys(s.keys))
	nearest, near := nearestKey(e.key, known)
	advice := fmt.Sprintf("the nearest is %q, and the keys here are %s", nearest, strings.Join(known, ", "))
	switch {
	case strings.EqualFold(e.key, nearest):
		advice = fmt.Sprintf("keys are in lower case, so write %q", nearest)
	case e.value.null && strings.ContainsAny(e.key, ":="):
		advice = `write "key: value", with a space after the colon`
	case near:
		advice = fmt.Sprintf("did you mean %q?", nearest)
	}
	parent.at.line = e.line
	return parent.errorf("unknown key %s: %s", quote(e.key), advice)
}

// nearestKey also reports whether the key is near enough to be a slip of the hand.
func nearestKey(key string, known []string) (nearest string, near bool) {
	const compared = 40
	key = strings.ToLower(fmt.Sprintf("%.*s", compared, key))
	nearest = slices.MinFunc(known, func(a, b string) int {
		return cmp.Compare(levenshtein.ComputeDistance(key, a), levenshtein.ComputeDistance(key, b))
	})
	return nearest, levenshtein.ComputeDistance(key, nearest) <= max(2, len(nearest)/3)
}

// reasons turns reasons, each with the keys that it is for, into a schema's refusals.
func reasons(keysByReason map[string][]string) map[string]string {
	refused := map[string]string{}
	for reason, names := range keysByReason {
		for _, name := range names {
			refused[name] = reason
		}
	}
	return refused
}
