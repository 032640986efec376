// Package follow waits for services to reach the state that a command asked for, and meanwhile tells the
// user their progress, their output, why they wait and what failed.
//
// [Run] does that for `troupe run`. Each function in wait.go does it for one kind of wait. They all poll
// statuses through package query, and answer only for the command's own work, as [expectation] defines it.
package follow

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/explain"
)

// maxNamed bounds how many services one message names.
const maxNamed = 5

// Statuses returns the present statuses of the services that a write touched.
func Statuses(
	ctx context.Context, client query.Client, changes []*messages.Change,
) (statuses []*messages.ServiceStatus, _ error) {
	err := query.Watch(ctx, client, changedIDs(changes), func(now []*messages.ServiceStatus) bool {
		statuses = now
		return true
	})
	return statuses, err
}

// undecided reports whether a service is not ready yet, but may still become so.
func undecided(s *messages.ServiceStatus) bool {
	return s.Readiness != messages.Readiness_READINESS_READY && !neverReady(s)
}

func neverReady(s *messages.ServiceStatus) bool {
	return s.Readiness == messages.Readiness_READINESS_NEVER
}

func isLoaded(s *messages.ServiceStatus) bool {
	return s.State == messages.ServiceState_SERVICE_STATE_LOADED
}

// active reports whether a service has tasks, or will get some without anybody's help.
func active(s *messages.ServiceStatus) bool {
	if isLoaded(s) {
		// Slots that lack room may lack it for ever, since the loaded ones never give theirs up.
		return undecided(s) && (len(s.Waits) == 0 || slices.ContainsFunc(s.Waits, explain.IsTransient))
	}
	finished := neverReady(s) || s.State == messages.ServiceState_SERVICE_STATE_SUCCEEDED ||
		s.State == messages.ServiceState_SERVICE_STATE_SCHEDULED
	return s.Live > 0 || !finished
}

// timeoutError names the services that were still awaited when time ran out.
func timeoutError(left []*messages.ServiceStatus, describe func(*messages.ServiceStatus) string) error {
	if len(left) == 0 {
		return exit.NoAnswer.Errorf("timed out before the server answered")
	}
	named := view.Map(left[:min(len(left), maxNamed)], func(s *messages.ServiceStatus) string {
		return fmt.Sprintf("%s (%s)", name(s), describe(s))
	})
	if len(left) > maxNamed {
		named = append(named, fmt.Sprintf("%d more", len(left)-maxNamed))
	}
	return exit.NoAnswer.Errorf("timed out, still waiting for %s", strings.Join(named, ", "))
}

// describeProgress says how far a service has come, and what it waits for.
func describeProgress(s *messages.ServiceStatus) string {
	text := fmt.Sprintf("%d of %d running", s.Running, s.Desired)
	switch {
	case isLoaded(s):
		text = fmt.Sprintf("%d of %d placed", s.Loaded, s.Desired)
	case s.Rollout.Active():
		text = describeRollout(s)
	case view.IsJob(s):
		text = fmt.Sprintf("%d of %d done, %d running", s.Succeeded+s.Failed, s.Desired, s.Running)
	}
	var starting uint64
	reason := s.Reason
	for _, wait := range s.Waits {
		if wait.Stage == explain.StageStarting {
			starting += wait.Count
			if wait.Reason == reason {
				reason = "" // The count says as much.
			}
		}
	}
	if starting > 0 {
		text += fmt.Sprintf(", %d starting", starting)
	}
	if reason != "" {
		text += ": " + reason
	}
	return text
}

func describeRollout(s *messages.ServiceStatus) string {
	verb := "updated"
	if s.Rollout.RolledBack() {
		verb = "rolled back"
	}
	return fmt.Sprintf("%d of %d %s, %d healthy", s.Updated, s.Desired, verb, s.Healthy)
}

// limitWarnings holds the IDs of the services whose limits the user has been warned of.
type limitWarnings map[uint64]bool

// warn says, once for each service, that its limits are not enforced.
func (warned limitWarnings) warn(to *console.Stream, statuses []*messages.ServiceStatus) {
	for _, status := range statuses {
		if warned[status.Id] {
			continue
		}
		for _, problem := range status.LimitProblems {
			warned[status.Id] = true
			to.Warn(name(status) + ": " + problem)
		}
	}
}

func changedIDs(changes []*messages.Change) []uint64 {
	services := filter(changes, func(change *messages.Change) bool { return change.Kind != "pool" })
	return view.Map(services, (*messages.Change).GetId)
}

func ids(services []*messages.ServiceStatus) []uint64 {
	return view.Map(services, (*messages.ServiceStatus).GetId)
}

func byID(services []*messages.ServiceStatus) map[uint64]*messages.ServiceStatus {
	index := make(map[uint64]*messages.ServiceStatus, len(services))
	for _, status := range services {
		index[status.Id] = status
	}
	return index
}

func name(s *messages.ServiceStatus) string { return view.Name(s.Namespace, s.Name) }

func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(element T) bool { return !keep(element) })
}
