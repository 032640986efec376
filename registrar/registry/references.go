package registry

import (
	"iter"
	"strings"

	"github.com/troupe/troupe/messages"
)

// A rule of placement names other services by patterns. The index ruleReferences files each pattern under its literal
// prefix, so that finding the rules about one service does not visit every service.

// literalPrefix returns the text before a pattern's first wildcard, and whether that is all of it.
func literalPrefix(pattern string) (prefix string, exact bool) {
	if at := strings.IndexAny(pattern, "*?["); at >= 0 {
		return pattern[:at], false
	}
	return pattern, true
}

// referenceScope is unambiguous, since no name has a slash or a star in it.
func referenceScope(namespace, prefix string, exact bool) string {
	if exact {
		return namespace + "/" + prefix
	}
	return namespace + "/" + prefix + "*"
}

func (s *Snapshot) isCurrent(revision *messages.Revision) bool {
	return s.Service(revision.Service).GetRevision() == revision.Number
}

// ServicesUsingWithOrReplaces visits, by ID, the services that have a `with` or a `replaces`.
func (s *Snapshot) ServicesUsingWithOrReplaces() iter.Seq2[uint64, *messages.ServiceSpec] {
	return func(yield func(uint64, *messages.ServiceSpec) bool) {
		for revision := range withOrReplaces.Values(s.db) {
			if s.isCurrent(revision) && !yield(revision.Service, revision.Spec) {
				return
			}
		}
	}
}

// ServicesReferringTo visits the services with a rule that may be about the one of this name, some more than once.
func (s *Snapshot) ServicesReferringTo(namespace, service string) iter.Seq2[uint64, *messages.ServiceSpec] {
	return func(yield func(uint64, *messages.ServiceSpec) bool) {
		for length := 0; length <= len(service)+1 && ruleReferences.Len(s.db) > 0; length++ {
			scope := referenceScope(namespace, service[:min(length, len(service))], length > len(service))
			for revision := range ruleReferences.Group(s.db, name{scope: scope}) {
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
		prefix, exact := literalPrefix(pattern)
		for at, id := range serviceIDs.GroupRows(s.db, name{namespace, prefix}) {
			if !strings.HasPrefix(at.text, prefix) || exact && at.text != prefix {
				break
			}
			if messages.Matches(patterns[i:i+1], at.text) {
				services = append(services, id)
			}
		}
	}
	if len(patterns) > 0 {
		for service := range removedServices.Values(s.db) {
			if service.Namespace == namespace && messages.Matches(patterns, service.Name) {
				services = append(services, service.Id)
			}
		}
	}
	return services
}
