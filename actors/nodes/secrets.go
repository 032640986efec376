package nodes

import (
	"cmp"
	"math"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
)

// enclose adds the secrets that a frame's tasks need, each in the version of their revision. One that cannot be
// read is left out, and the agent then starts no task that needs it.
func (n *nodes) enclose(frame *plumbing.Assignments) {
	for _, revision := range frame.Revisions {
		for _, name := range revision.Spec.Template.SecretNames() {
			if frame.SecretFor(revision, name) != nil {
				continue
			}
			if value, err := n.key.Open(n.registry.Snapshot().SecretFor(revision, name)); err == nil {
				frame.Secrets = append(frame.Secrets, &plumbing.SecretValue{
					Namespace: revision.Spec.Namespace, Name: name, Version: revision.SecretVersions[name], Value: value,
				})
			}
		}
	}
	// An agent that has yet to be upgraded takes the first value of a name, which must not be an outdated one.
	newness := func(secret *plumbing.SecretValue) uint64 { return cmp.Or(secret.Version, math.MaxUint64) }
	slices.SortStableFunc(frame.Secrets, func(a, b *plumbing.SecretValue) int { return cmp.Compare(newness(b), newness(a)) })
}
