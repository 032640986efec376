package results

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/delivery"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// A batch of slots shares its calls, and appears in the directory together.
	batchSlots, batchOutput = 500, 64 << 20
	// maxProblems is how many slots an error describes. It gives the numbers of the rest.
	maxProblems = 10
	itemColumns = 80
)

// job is the fetching of one job's results. One goroutine uses it.
type job struct {
	*Fetcher
	status *messages.ServiceStatus
	name   string
	dir    directory
	output *delivery.Reader

	// last is the last page that has been dealt with, less its results, and after is the highest serial in any.
	last  *messages.ListResultsResponse
	after uint64
	nodes map[uint64]string
	// counted is this job's part of Fetcher.slots.
	counted uint64
	// seen has the slots that have been dealt with. It is true for those that succeeded.
	seen map[uint64]bool
	// problems has those of them that are not whole in the directory.
	problems map[uint64]problem
}

type problem struct {
	result *messages.SlotResult
	err    error
}

func (f *Fetcher) newJob(ctx context.Context, status *messages.ServiceStatus) *job {
	name := view.Name(status.Namespace, status.Name)
	notify := func(notice string) { f.out.Err.Linef("%s: %s", name, notice) }
	source := delivery.Job{ID: status.Id, Namespace: status.Namespace, Name: status.Name}
	return &job{
		Fetcher: f, status: status, name: name, dir: directory{path: filepath.Join(f.dir, status.Name)},
		output: delivery.NewReader(delivery.Dial(ctx, f.client), source, notify),
		nodes:  map[uint64]string{}, seen: map[uint64]bool{}, problems: map[uint64]problem{},
	}
}

func (j *job) nextRequest(wait bool) *messages.ListResultsRequest {
	return &messages.ListResultsRequest{
		Service: j.status.Id, After: j.after, Wait: wait, KnownNodes: slices.Collect(maps.Keys(j.nodes)),
	}
}

// catchUp fetches the results that the job has, from where the last page ended.
func (j *job) catchUp(ctx context.Context) error {
	for more := true; more; {
		page, err := j.client.ListResults(ctx, j.nextRequest(false))
		if err != nil {
			return j.cannotFetch(err)
		}
		if err := j.fetchPage(ctx, page); err != nil {
			return err
		}
		more = j.last.More
	}
	return nil
}

func (j *job) cannotFetch(err error) error {
	return fmt.Errorf("cannot fetch the results of %s: %w", j.name, err)
}

func (j *job) fetchPage(ctx context.Context, page *messages.ListResultsResponse) error {
	if j.last != nil && j.last.Iteration != page.Iteration {
		// The job has begun again, so nothing that was fetched is its result.
		j.done.Add(-int64(len(j.seen)))
		clear(j.seen)
		clear(j.problems)
		j.after = 0
		j.last = &messages.ListResultsResponse{Iteration: page.Iteration, More: true}
		return nil
	}
	maps.Copy(j.nodes, page.Nodes)
	j.slots.Add(int64(page.Finished) - int64(j.counted))
	j.counted = page.Finished
	if err := j.fetchResults(ctx, page.Results); err != nil {
		return err
	}
	for _, result := range page.Results {
		j.after = max(j.after, result.Serial)
	}
	page.Results = nil
	j.last = page
	return nil
}

func (j *job) fetchOne(ctx context.Context, only Selection) error {
	request := &messages.ListResultsRequest{Service: j.status.Id, Item: only.Item, PageSize: 1}
	if only.Slot != nil {
		request.FromSlot = new(uint64(*only.Slot))
	}
	page, err := j.client.ListResults(ctx, request)
	if err != nil {
		return j.cannotFetch(err)
	}
	page.Results = slices.DeleteFunc(page.Results, func(result *messages.SlotResult) bool {
		return only.Slot != nil && result.Slot != *request.FromSlot
	})
	page.Finished = uint64(len(page.Results))
	return j.fetchPage(ctx, page)
}

func (j *job) fetchResults(ctx context.Context, results []*messages.SlotResult) error {
	for len(results) > 0 {
		count, size := 1, outputSize(results[0])
		for count < min(len(results), batchSlots) && size+outputSize(results[count]) <= batchOutput {
			size += outputSize(results[count])
			count++
		}
		if err := j.fetchBatch(ctx, results[:count]); err != nil {
			return j.cannotFetch(err)
		}
		results = results[count:]
	}
	return nil
}

func outputSize(result *messages.SlotResult) int64 {
	return result.Result.GetStdoutBytes() + result.Result.GetStderrBytes()
}

// settle records that a slot has been dealt with. An error says why it is not whole in the directory.
func (j *job) settle(result *messages.SlotResult, err error) {
	if _, seen := j.seen[result.Slot]; !seen {
		j.done.Add(1)
	}
	j.seen[result.Slot] = result.State == messages.TaskState_TASK_STATE_SUCCEEDED
	delete(j.problems, result.Slot)
	if err != nil {
		j.problems[result.Slot] = problem{result, err}
	}
}

// finish clears up, and says where the results are. After a fetch of all slots, it also deals with the directories
// that are none of them, which would pass for results of this run.
func (j *job) finish(ctx context.Context, all bool) {
	j.dir.removePartial(ctx)
	if whole := len(j.seen) - len(j.problems); whole > 0 && !j.quiet {
		j.out.Err.Linef("%s: the results of %s are in %s", j.name, units.Count(whole, "slot"), j.dir.path)
	}
	if !all {
		return
	}
	stale := slices.DeleteFunc(j.dir.slots(), func(slot uint64) bool {
		_, seen := j.seen[slot]
		return seen
	})
	if len(stale) > 0 && j.last.Ended {
		ours := record{Namespace: j.status.Namespace, Service: j.status.Name}
		moved, to := j.dir.setAside(ctx, stale, ours)
		if len(moved) > 0 {
			j.out.Err.Linef("%s: moved %s of an earlier run, which this one has no result for, to %s",
				j.name, listSlots(moved), to)
		}
		stale = slices.DeleteFunc(stale, func(slot uint64) bool {
			_, found := slices.BinarySearch(moved, slot)
			return found
		})
	}
	if len(stale) > 0 {
		j.out.Err.Warn(fmt.Sprintf("%s also has %s from an earlier run, which this one has no result for",
			j.dir.path, listSlots(stale)))
	}
}

func listSlots(slots []uint64) string {
	names := units.List(view.Map(slots, func(slot uint64) string { return strconv.FormatUint(slot, 10) }))
	if len(slots) == 1 {
		return "slot " + names
	}
	return "slots " + names
}

func (j *job) problemsError() error {
	var errs []error
	slots := slices.Sorted(maps.Keys(j.problems))
	for _, slot := range slots[:min(len(slots), maxProblems)] {
		problem := j.problems[slot]
		what := fmt.Sprintf("%s slot %d", j.name, slot)
		if problem.result.Item != "" {
			what += " (" + console.Clip(item.Unescape(problem.result.Item), itemColumns) + ")"
		}
		errs = append(errs, exit.Failed.Errorf("%s: %s", what, exit.Message(problem.err)))
	}
	if len(slots) > maxProblems {
		errs = append(errs, fmt.Errorf("%s: the results of %s are missing too", j.name, listSlots(slots[maxProblems:])))
	}
	isGone := func(slot uint64) bool { return errors.Is(j.problems[slot].err, errMissing) }
	if at := slices.IndexFunc(slots, isGone); at >= 0 && !j.LastChance {
		errs = append(errs, fmt.Errorf("fetch again once a node that is away is back, or run such slots again, "+
			"as with `troupe rerun %s --slot %d`", view.NameArgs(j.status.Namespace, j.status.Name), slots[at]))
	}
	return errors.Join(errs...)
}

func (j *job) failedError() error {
	failed := slices.DeleteFunc(slices.Sorted(maps.Keys(j.seen)), func(slot uint64) bool { return j.seen[slot] })
	if len(failed) == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s failed", j.name, listSlots(failed))
}

// unfinishedError says that some of the selected slots have no result.
func (j *job) unfinishedError(only Selection) error {
	unfinished := j.last.FirstUnfinished
	switch {
	case only.Item != "" && len(j.seen) == 0:
		return fmt.Errorf("%s: the slot of that item has not finished", j.name)
	case only.Slot != nil && len(j.seen) == 0 && (unfinished == nil || *unfinished > uint64(*only.Slot)):
		return fmt.Errorf("%s has no slot %d", j.name, *only.Slot)
	case only.Slot != nil && len(j.seen) == 0:
		return fmt.Errorf("%s has no slot %d that has finished", j.name, *only.Slot)
	case !only.all():
		return nil
	case !j.last.Ended:
		return fmt.Errorf("%s has not ended, and has results for %d of %s: `troupe wait %s`, and fetch again", j.name,
			len(j.seen), units.Count(j.status.Desired, "slot"), view.NameArgs(j.status.Namespace, j.status.Name))
	case unfinished != nil:
		return fmt.Errorf("%s has results for only %d of %s, and slot %d is the first that never finished", j.name,
			len(j.seen), units.Count(j.status.Desired, "slot"), *unfinished)
	}
	return nil
}
