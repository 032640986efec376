package follow

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
)

// Rebalance returns when services have made their last move, and says how their tasks lie.
func Rebalance(ctx context.Context, client query.Client, screen *console.Console, services []*messages.ServiceStatus) error {
	now, moving := services, services
	err := query.Watch(ctx, client, ids(services), func(statuses []*messages.ServiceStatus) bool {
		// A move is over only once the task that it left behind has ended.
		now, moving = statuses, filter(statuses, func(s *messages.ServiceStatus) bool { return s.Rebalancing || s.Live > s.Desired })
		screen.SetStatus([]console.Span{console.Plain.Text("moving the tasks of " + view.JoinWords(view.Map(moving, name)))})
		return len(moving) == 0
	})
	screen.SetStatus()
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w; the rebalance goes on", timedOut(moving, standing))
	} else if err != nil {
		return err
	}
	uneven := false
	for _, status := range now {
		tasks, err := query.Tasks(ctx, client, &messages.ListTasksRequest{Namespace: status.Namespace, Name: status.Name})
		if err != nil {
			return err
		}
		tally := view.TasksByNode{}
		for _, task := range tasks {
			if task.Node != "" && task.State <= messages.TaskState_TASK_STATE_RUNNING {
				tally[task.Node]++
			}
		}
		if status.RebalanceShortfall != "" {
			uneven = true
			screen.Err.Linef("service %s is not balanced: %s; it has %s", name(status), status.RebalanceShortfall, tally)
			continue
		}
		screen.Out.Linef("service %s is balanced: %s", name(status), tally)
	}
	if workUnderWay(services).reportGone(screen.Err, services, now) || uneven {
		return exit.Failed
	}
	return nil
}
