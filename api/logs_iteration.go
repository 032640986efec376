package api

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

// iterationFilter drops the lines of tasks that belong to iterations after a given one. A line names only its task.
// But task IDs rise, so every task that exists while that iteration is current is of it or of an earlier one.
type iterationFilter struct {
	gateway   Gateway
	service   uint64
	iteration uint32
	// lastTask is the highest ID that is known to pass. Once the iteration is over, no higher one does.
	lastTask uint64
	over     bool
}

// keep returns the lines that pass. It asks the gateway only if some are from a task newer than any before.
func (f *iterationFilter) keep(ctx context.Context, lines []*messages.LogLine) ([]*messages.LogLine, error) {
	var newest uint64
	for _, line := range lines {
		newest = max(newest, line.Task)
	}
	if newest > f.lastTask && !f.over {
		if err := retry.Do(ctx, nil, func() error { return f.check(ctx, newest) }); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(lines, func(line *messages.LogLine) bool { return line.Task > f.lastTask }), nil
}

// check lets a task pass if the iteration is still current, and otherwise finds the iteration's last task.
func (f *iterationFilter) check(ctx context.Context, task uint64) error {
	listed, err := guard.Call[*messages.ListServicesResponse](ctx, f.gateway,
		&messages.ListServicesRequest{Ids: []uint64{f.service}})
	if err != nil {
		return err
	}
	// A service that is gone has no tasks to list, and begins no later iteration.
	if len(listed.Services) == 0 || listed.Services[0].Iteration <= f.iteration {
		f.lastTask = task
		return nil
	}
	request := &messages.ListTasksRequest{Namespace: listed.Services[0].Namespace, Name: listed.Services[0].Name}
	for !f.over {
		page, err := guard.Call[*messages.ListTasksResponse](ctx, f.gateway, request)
		if err != nil {
			return err
		}
		for _, task := range page.Tasks {
			if task.Iteration <= f.iteration {
				f.lastTask = max(f.lastTask, task.Id)
			}
		}
		request = proto.CloneOf(request)
		request.PageToken = page.NextPageToken
		f.over = page.NextPageToken == ""
	}
	return nil
}
