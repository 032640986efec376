// Package follow stays with services until they get where they are going, and tells the user how
// they are getting on: their progress, their output, why they wait and what failed.
package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// maxNamed bounds how many services one message names.
const maxNamed = 5

// Wait returns when each service is ready or never will be. It fails unless all are ready, and none
// because its last update was rolled back.
func Wait(ctx context.Context, client query.Client, screen *console.Console, services []*messages.ServiceStatus) error {
	undone := func(s *messages.ServiceStatus) bool { return s.Rollout.Undone() }
	return wait(ctx, client, screen, services, workUnderWay(services), undone)
}

// Applied is Wait for what a write has touched. It answers for that write alone: not for the runs of a
// schedule, nor for an earlier rollback of a service that the write left as it was. It fails for one whose
// tasks a later write has replaced.
func Applied(ctx context.Context, client query.Client, screen *console.Console, changes []*messages.Change) error {
	services, err := Statuses(ctx, client, changes)
	if err != nil {
		return err
	}
	unchanged := map[uint64]bool{}
	for _, id := range changedIDs(filter(changes, func(change *messages.Change) bool { return change.Action == "unchanged" })) {
		unchanged[id] = true
	}
	services = filter(services, func(s *messages.ServiceStatus) bool {
		// An update that is still under way may yet fail, and is this write's as much as the last one's.
		unchanged[s.Id] = unchanged[s.Id] && s.Rollout.Undone()
		if s.NextRun != nil {
			screen.Out.Line(view.NewService(s).Headline()...)
		}
		return s.NextRun == nil
	})
	work := workOf(services, changes)
	return wait(ctx, client, screen, services, work, func(s *messages.ServiceStatus) bool {
		if s.Rollout.Undone() {
			return !unchanged[s.Id]
		}
		return work.overtaken(screen.Err, s)
	})
}

// wait counts a service that is ready as a failure if amiss says so.
func wait(
	ctx context.Context, client query.Client, screen *console.Console,
	services []*messages.ServiceStatus, work *ownWork, amiss func(*messages.ServiceStatus) bool,
) error {
	progress := newProgress(screen)
	limits := limitWarnings{}
	now := services
	err := query.Watch(ctx, client, ids(services), func(statuses []*messages.ServiceStatus) bool {
		now = work.own(statuses)
		limits.warn(screen.Err, now)
		progress.update(time.Now(), now)
		return !slices.ContainsFunc(now, undecided)
	})
	screen.SetStatus()

	failed := work.reportGone(screen.Err, services, now)
	for _, status := range now {
		switch status.Readiness {
		case messages.Readiness_READINESS_READY:
			if amiss(status) {
				view.NewService(status).Explain(screen.Err)
				failed = true
				continue
			}
			screen.Out.Line(view.NewService(status).Headline()...)
			for _, problem := range status.PortProblems {
				screen.Err.Linef("warning: %s: %s", name(status), problem)
			}
		case messages.Readiness_READINESS_NEVER:
			view.NewService(status).Explain(screen.Err)
			failed = true
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = timedOut(filter(now, undecided), standing)
	}
	switch {
	case !failed:
		return err
	case err == nil:
		return exit.Failed
	}
	// More time would not have helped.
	return exit.Failed.Wrap(err)
}

// Drain returns when the tasks of services that were stopped or removed have ended.
func Drain(ctx context.Context, client query.Client, changes []*messages.Change) error {
	removed := map[uint64]bool{}
	for _, change := range changes {
		removed[change.Id] = change.Action == "removed"
	}
	var left []*messages.ServiceStatus
	err := query.Watch(ctx, client, changedIDs(changes), func(statuses []*messages.ServiceStatus) bool {
		left = filter(statuses, func(s *messages.ServiceStatus) bool { return s.Live > 0 || removed[s.Id] })
		return len(left) == 0
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return timedOut(left, func(s *messages.ServiceStatus) string { return units.Count(s.Live, "task") + " yet to end" })
	}
	return err
}

func undecided(s *messages.ServiceStatus) bool {
	return s.Readiness != messages.Readiness_READINESS_READY && s.Readiness != messages.Readiness_READINESS_NEVER
}

func isLoaded(s *messages.ServiceStatus) bool {
	return s.State == messages.ServiceState_SERVICE_STATE_LOADED
}

// passing reports whether a wait ends by itself.
func passing(wait *messages.Wait) bool {
	fits := wait.Stage == "placement" && strings.HasPrefix(wait.Reason, "is being placed")
	return fits || wait.Stage == "starting" || wait.Stage == "stopping" || wait.Stage == "update"
}

// ended reports whether a service runs nothing, and will not unless someone acts.
func ended(s *messages.ServiceStatus) bool {
	if isLoaded(s) {
		// Slots that lack room may lack it for ever, since the loaded ones never give theirs up.
		return !undecided(s) || !slices.ContainsFunc(s.Waits, passing) && len(s.Waits) > 0
	}
	return s.Live == 0 && (s.Readiness == messages.Readiness_READINESS_NEVER || s.State == messages.ServiceState_SERVICE_STATE_SUCCEEDED ||
		s.State == messages.ServiceState_SERVICE_STATE_SCHEDULED)
}

func timedOut(left []*messages.ServiceStatus, describe func(*messages.ServiceStatus) string) error {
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

func standing(s *messages.ServiceStatus) string {
	text := fmt.Sprintf("%d of %d running", s.Running, s.Desired)
	if view.IsJob(s) {
		text = fmt.Sprintf("%d of %d done, %d running", s.Succeeded+s.Failed, s.Desired, s.Running)
	}
	if s.Rollout.Active() {
		text = updating(s)
	}
	if isLoaded(s) {
		text = fmt.Sprintf("%d of %d placed", s.Loaded, s.Desired)
	}
	var starting uint64
	told := s.Reason == ""
	for _, wait := range s.Waits {
		if wait.Stage == "starting" {
			starting, told = starting+wait.Count, told || wait.Reason == s.Reason
		}
	}
	if starting > 0 {
		text += fmt.Sprintf(", %d starting", starting)
	}
	if !told {
		text += ": " + s.Reason
	}
	return text
}

func updating(s *messages.ServiceStatus) string {
	verb := "updated"
	if s.Rollout.Undone() {
		verb = "rolled back"
	}
	return fmt.Sprintf("%d of %d %s, %d healthy", s.Updated, s.Desired, verb, s.Healthy)
}

// Statuses returns the present statuses of the services that a write touched.
func Statuses(ctx context.Context, client query.Client, changes []*messages.Change) ([]*messages.ServiceStatus, error) {
	var statuses []*messages.ServiceStatus
	err := query.Watch(ctx, client, changedIDs(changes), func(now []*messages.ServiceStatus) bool {
		statuses = now
		return true
	})
	return statuses, err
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
