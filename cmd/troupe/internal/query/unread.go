package query

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

// Unread checks a job's lines against the sizes in its results, since a node cannot tell that the end of a log, or all
// of it, is gone. It has what is yet to be read of each finished slot's last task, by the task's ID.
type Unread map[uint64]unreadTask

type unreadTask struct {
	slot  uint64
	bytes int64
}

// ListUnread is called before the lines of a request are read. The request has at most one slot. The result is empty
// if the request is for a part of each task's output, or there are no results to check against.
func ListUnread(ctx context.Context, client Client, job uint64, logs *messages.LogsRequest) (Unread, error) {
	unread := Unread{}
	request := &messages.ListResultsRequest{Service: job, WithoutItems: true}
	if len(logs.Slots) > 0 {
		request.FromSlot, request.PageSize = &logs.Slots[0], 1
	}
	for more := logs.Tail == nil && logs.Since == nil; more; {
		page, err := client.ListResults(ctx, request)
		if TooOld(err) || connect.CodeOf(err) == connect.CodeNotFound {
			break
		} else if err != nil {
			return nil, err
		}
		for _, result := range page.Results {
			request.After = result.Serial
			bytes := result.Result.GetStdoutBytes() + result.Result.GetStderrBytes()
			if bytes > 0 && selects(logs.Slots, result.Slot) && selects(logs.Tasks, result.Task) {
				unread[result.Task] = unreadTask{result.Slot, bytes}
			}
		}
		more = page.More && request.FromSlot == nil
	}
	return unread, nil
}

func selects(chosen []uint64, id uint64) bool { return len(chosen) == 0 || slices.Contains(chosen, id) }

// Count takes off some lines that have been read.
func (u Unread) Count(lines []*messages.LogLine) {
	for _, line := range lines {
		task, awaited := u[line.Task]
		if !awaited || logstream.IsNotice(line) {
			continue
		}
		task.bytes -= int64(len(line.Text))
		if !line.Partial {
			task.bytes--
		}
		if task.bytes > 0 {
			u[line.Task] = task
		} else {
			delete(u, line.Task)
		}
	}
}

// Slots returns those of which something is yet to be read, in order.
func (u Unread) Slots() (slots []uint64) {
	for _, task := range u {
		slots = append(slots, task.slot)
	}
	slices.Sort(slots)
	return slices.Compact(slots)
}
