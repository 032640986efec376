package follow

import (
	"context"
	"errors"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// Vacate returns when a node that is being drained has no live tasks, or is gone.
func Vacate(ctx context.Context, client query.Client, screen *console.Console, name string) error {
	var last *messages.NodeInfo
	err := query.WatchNode(ctx, client, name, func(node *messages.NodeInfo) bool {
		if node.GetTasks() > 0 {
			waiting := console.Plain.Textf("waiting for %s on %s", units.Count(node.Tasks, "task"), name)
			screen.SetStatus([]console.Span{waiting})
			if last == nil && !screen.Live() {
				screen.Err.Line(waiting)
			}
		}
		last = node
		return node.GetTasks() == 0 || node.DrainDeadline == nil
	})
	screen.SetStatus()
	switch {
	case errors.Is(err, context.DeadlineExceeded) && last != nil:
		return exit.NoAnswer.Errorf("timed out with %s still on %s; the drain goes on", units.Count(last.Tasks, "task"), name)
	case err != nil:
		return err
	case last == nil:
		screen.Out.Linef("node %s is gone", name)
	case last.DrainDeadline == nil:
		return exit.Failed.Errorf("the node %s was resumed, so it takes tasks again", name)
	default:
		screen.Out.Linef("node %s drained", name)
	}
	return nil
}
