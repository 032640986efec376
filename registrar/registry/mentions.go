package registry

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/messages"
)

// The indexes here let a rule cost what it touches, and not what exists. A pattern is filed under its
// stem, the text before its first wildcard.

func stemOf(pattern string) (stem string, exact bool) {
	if at := strings.IndexAny(pattern, "*?["); at >= 0 {
		return pattern[:at], false
	}
	return pattern, true
}

// No name has a slash or a star in it, so these cannot be taken for one another.
func mentionScope(namespace, stem string, exact bool) string {
	if exact {
		return namespace + "/" + stem
	}
	return namespace + "/" + stem + "*"
}

func (s *Snapshot) deriveRevision(old, next *messages.Revision) {
	either := cmp.Or(next, old)
	s.indexJointMounts(either, next)
	rules := either.Spec.GetPlacement()
	if !rules.NamesOthers() {
		return
	}
	if len(rules.With)+len(rules.Replaces) > 0 {
		s.bound.set(key{a: either.Service, b: uint64(either.Number)}, next)
	}
	by := revisionName(either)
	for _, pattern := range slices.Concat(rules.With, rules.Replaces, rules.Conflicts, rules.Avoid) {
		stem, exact := stemOf(pattern)
		s.mentions.set(name{mentionScope(either.Spec.Namespace, stem, exact), by}, next)
	}
}

func revisionName(revision *messages.Revision) string {
	return strconv.FormatUint(revision.Service, 10) + "." + strconv.FormatUint(uint64(revision.Number), 10)
}

func (s *Snapshot) isCurrent(revision *messages.Revision) bool {
	return s.Service(revision.Service).GetRevision() == revision.Number
}

// ServicesUsingWithOrReplaces visits, by ID, the services that have a `with` or a `replaces`.
func (s *Snapshot) ServicesUsingWithOrReplaces() iter.Seq2[uint64, *messages.ServiceSpec] {
	return func(yield func(uint64, *messages.ServiceSpec) bool) {
		for revision := range s.bound.values() {
			if s.isCurrent(revision) && !yield(revision.Service, revision.Spec) {
				return
			}
		}
	}
}

// ServicesReferringTo visits the services with a rule that may be about the one of this name, some more than once.
func (s *Snapshot) ServicesReferringTo(namespace, service string) iter.Seq2[uint64, *messages.ServiceSpec] {
	return func(yield func(uint64, *messages.ServiceSpec) bool) {
		for length := 0; length <= len(service)+1 && s.mentions.len() > 0; length++ {
			scope := mentionScope(namespace, service[:min(length, len(service))], length > len(service))
			for at, revision := range s.mentions.from(name{scope: scope}) {
				if at.scope != scope {
					break
				}
				if s.isCurrent(revision) && !yield(revision.Service, revision.Spec) {
					return
				}
			}
		}
	}
}

// ServicesMatching returns the services whose names match any of the patterns, some more than once. It includes
// those that were removed and may still have tasks.
func (s *Snapshot) ServicesMatching(namespace string, patterns []string) (services []uint64) {
	for i, pattern := range patterns {
		stem, exact := stemOf(pattern)
		for at, id := range s.serviceIDs.from(name{namespace, stem}) {
			if at.scope != namespace || !strings.HasPrefix(at.text, stem) || exact && at.text != stem {
				break
			}
			if messages.Matches(patterns[i:i+1], at.text) {
				services = append(services, id)
			}
		}
	}
	if len(patterns) > 0 {
		for service := range s.departing.values() {
			if service.Namespace == namespace && messages.Matches(patterns, service.Name) {
				services = append(services, service.Id)
			}
		}
	}
	return services
}
