package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// Ready returns when each service is ready or never will be. It fails unless all are ready. A service
// whose last update was rolled back counts as a failure too.
func Ready(ctx context.Context, client query.Client, out *console.Console, services []*messages.ServiceStatus) error {
	rolledBack := func(s *messages.ServiceStatus) bool { return s.Rollout.RolledBack() }
	return awaitReady(ctx, client, out, services, expectCurrent(services), rolledBack)
}

// Loaded is Ready for the services that a write has loaded, which are ready once their tasks are placed.
func Loaded(ctx context.Context, client query.Client, out *console.Console, changes []*messages.Change) error {
	services, err := Statuses(ctx, client, changes)
	if err != nil {
		return err
	}
	return Ready(ctx, client, out, services)
}

// Applied is Ready for what a write has touched, and answers for that write alone. It does not wait for the
// runs of a schedule, and ignores an earlier rollback of a service that the write left unchanged. It fails
// for a service whose tasks a later write has replaced.
func Applied(ctx context.Context, client query.Client, out *console.Console, changes []*messages.Change) error {
	statuses, err := Statuses(ctx, client, changes)
	if err != nil {
		return err
	}
	unchanged := map[uint64]bool{}
	for _, change := range changes {
		if change.Kind != "pool" && change.Action == "unchanged" {
			unchanged[change.Id] = true
		}
	}
	var services []*messages.ServiceStatus
	// An update that is still under way is not among these: if it fails, it fails this write as well.
	rolledBackEarlier := map[uint64]bool{}
	for _, s := range statuses {
		rolledBackEarlier[s.Id] = unchanged[s.Id] && s.Rollout.RolledBack()
		if s.NextRun == nil {
			services = append(services, s)
		} else {
			out.Out.Line(view.NewService(s).Headline()...)
		}
	}
	expected := expectChanges(services, changes)
	return awaitReady(ctx, client, out, services, expected, func(s *messages.ServiceStatus) bool {
		if s.Rollout.RolledBack() {
			return !rolledBackEarlier[s.Id]
		}
		return expected.reportSuperseded(out.Err, s)
	})
}

// awaitReady counts a service that is ready as a failure if reject says so.
func awaitReady(
	ctx context.Context, client query.Client, out *console.Console,
	services []*messages.ServiceStatus, expected *expectation, reject func(*messages.ServiceStatus) bool,
) error {
	progress := newProgress(out)
	limits := limitWarnings{}
	latest := services
	err := query.Watch(ctx, client, ids(services), func(statuses []*messages.ServiceStatus) bool {
		latest = expected.withoutReplaced(statuses)
		limits.warn(out.Err, latest)
		progress.update(time.Now(), latest)
		return !slices.ContainsFunc(latest, undecided)
	})
	out.SetStatus()

	failed := expected.reportGone(out.Err, services, latest)
	for _, status := range latest {
		switch {
		case undecided(status):
		case neverReady(status) || reject(status):
			view.NewService(status).Explain(out.Err)
			failed = true
		default:
			out.Out.Line(view.NewService(status).Headline()...)
			for _, problem := range status.PortProblems {
				out.Err.Linef("warning: %s: %s", name(status), problem)
			}
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = timeoutError(filter(latest, undecided), describeProgress)
	}
	switch {
	case !failed:
		return err
	case err == nil:
		return exit.Failed
	}
	// More time would not have helped, so the status is not that of a timeout.
	return exit.Failed.Wrap(err)
}

// Stopped returns when the tasks of services that were stopped or removed have ended.
func Stopped(ctx context.Context, client query.Client, _ *console.Console, changes []*messages.Change) error {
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
		return timeoutError(left, func(s *messages.ServiceStatus) string {
			return units.Count(s.Live, "task") + " yet to end"
		})
	}
	return err
}

// Rebalanced returns when services have made their last move, and prints how many tasks each node has.
func Rebalanced(ctx context.Context, client query.Client, out *console.Console, changes []*messages.Change) error {
	services, err := Statuses(ctx, client, changes)
	if err != nil {
		return err
	}
	latest, moving := services, services
	err = query.Watch(ctx, client, ids(services), func(statuses []*messages.ServiceStatus) bool {
		latest = statuses
		// A move is over only once the task that it left behind has ended.
		moving = filter(statuses, func(s *messages.ServiceStatus) bool { return s.Rebalancing || s.Live > s.Desired })
		names := view.JoinWords(view.Map(moving, name))
		out.SetStatus([]console.Span{console.Plain.Text("moving the tasks of " + names)})
		return len(moving) == 0
	})
	out.SetStatus()
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w; the rebalance goes on", timeoutError(moving, describeProgress))
	} else if err != nil {
		return err
	}
	uneven := false
	for _, s := range latest {
		tasks, err := query.Tasks(ctx, client, &messages.ListTasksRequest{Namespace: s.Namespace, Name: s.Name})
		if err != nil {
			return err
		}
		byNode := view.TasksByNode{}
		for _, task := range tasks {
			if task.Node != "" && task.State <= messages.TaskState_TASK_STATE_RUNNING {
				byNode[task.Node]++
			}
		}
		if s.RebalanceShortfall == "" {
			out.Out.Linef("service %s is balanced: %s", name(s), byNode)
			continue
		}
		uneven = true
		out.Err.Linef("service %s is not balanced: %s; it has %s", name(s), s.RebalanceShortfall, byNode)
	}
	gone := expectCurrent(services).reportGone(out.Err, services, latest)
	if gone || uneven {
		return exit.Failed
	}
	return nil
}

// NodeDrained returns when a node that is being drained has no live tasks, or is gone.
func NodeDrained(ctx context.Context, client query.Client, out *console.Console, name string) error {
	var last *messages.NodeInfo
	err := query.WatchNode(ctx, client, name, func(node *messages.NodeInfo) bool {
		if node.GetTasks() > 0 {
			waiting := console.Plain.Textf("waiting for %s on %s", units.Count(node.Tasks, "task"), name)
			out.SetStatus([]console.Span{waiting})
			if last == nil && !out.ShowsStatus() {
				out.Err.Line(waiting)
			}
		}
		last = node
		return node.GetTasks() == 0 || node.DrainDeadline == nil
	})
	out.SetStatus()
	switch {
	case errors.Is(err, context.DeadlineExceeded) && last != nil:
		tasks := units.Count(last.Tasks, "task")
		return exit.NoAnswer.Errorf("timed out with %s still on %s; the drain goes on", tasks, name)
	case err != nil:
		return err
	case last == nil:
		out.Out.Linef("node %s is gone", name)
	case last.DrainDeadline == nil:
		return exit.Failed.Errorf("the node %s was resumed, so it takes tasks again", name)
	default:
		out.Out.Linef("node %s drained", name)
	}
	return nil
}
