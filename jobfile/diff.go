package jobfile

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/jobfile/internal/keys"
	"github.com/troupe/troupe/messages"
)

// Difference is a key whose value changes, spelled as in a job file. A value that is not set is empty.
type Difference struct {
	Key, Old, New string
}

// DiffSpecs compares two specs that have their defaults. If there is no old one, it returns what the
// new one has beyond the defaults.
func DiffSpecs(before, after *messages.ServiceSpec) []Difference {
	if before != nil {
		return diff(keys.FlattenSpec(before), keys.FlattenSpec(after))
	}
	bare := keys.NewService("", "", after.IsJob()).Spec
	bare.Template.SourceDir = after.GetTemplate().GetSourceDir()
	defaults := keys.FlattenSpec(bare.WithDefaults())
	values := keys.FlattenSpec(after)
	maps.DeleteFunc(values, func(key, value string) bool { return value == defaults[key] })
	return diff(nil, values)
}

// DiffPools compares two pools, of which the old one may be nil.
func DiffPools(before, after *messages.Pool) []Difference {
	return diff(keys.FlattenPool(before), keys.FlattenPool(after))
}

func diff(before, after map[string]string) (differences []Difference) {
	either := maps.Clone(after)
	maps.Copy(either, before)
	for _, key := range slices.Sorted(maps.Keys(either)) {
		if before[key] != after[key] {
			differences = append(differences, Difference{key, before[key], after[key]})
		}
	}
	return differences
}
