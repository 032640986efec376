package gateway

import (
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	resultsPerPage = 5000
	maxLiveTasks   = 1000
	// resultBytes is a generous estimate of a result's encoded size, without its texts.
	resultBytes = 160
)

func (g *gateway) listResults(c call, request *messages.ListResultsRequest) {
	if len(request.ItemsOf) > resultsPerPage {
		c.answer(messages.Failf(invalid, "items_of names at most %d slots: ask for fewer at once", resultsPerPage))
		return
	}
	known := slices.Sorted(slices.Values(request.KnownNodes))
	ready := func(snapshot *registry.Snapshot) bool { return !request.Wait || hasNews(snapshot, request, known) }
	g.await(c, time.Duration(request.WaitMillis)*time.Millisecond, ready, func() {
		g.read(c, false, func(snapshot *registry.Snapshot) { c.answer(resultsOf(snapshot, request)) })
	})
}

// hasNews reports whether a request that waits is to be answered. The known nodes are in order.
func hasNews(snapshot *registry.Snapshot, request *messages.ListResultsRequest, known []uint64) bool {
	job, slots, failure := selectResults(snapshot, request)
	if failure != nil || job.HasEnded() {
		return true
	}
	for range slots {
		return true
	}
	for node := range snapshot.NodesSince(job.Id, job.Iteration) {
		if _, found := slices.BinarySearch(known, node); !found {
			return true
		}
	}
	return false
}

// selectResults returns the job of a request, and the finished slots that it asks for.
func selectResults(
	snapshot *registry.Snapshot, request *messages.ListResultsRequest,
) (*registry.ServiceView, iter.Seq[uint64], *messages.Failure) {
	const notFound = messages.FailureCode_FAILURE_CODE_NOT_FOUND
	job := snapshot.ServiceView(request.Service)
	switch {
	case snapshot.OutdatedServer() != "":
		// This comes first, since a client asks for no job to learn whether every server is new enough.
		return nil, nil, snapshot.NeedCurrentLevel("a job's results were asked for")
	case job == nil:
		return nil, nil, messages.Failf(notFound,
			"there is no job %d: if there was, it has been removed", request.Service)
	case job.Removed:
		return nil, nil, messages.Failf(notFound, "%s has been removed, with its output and results", job.Name)
	case !job.Spec.IsJob():
		return nil, nil, messages.Failf(invalid, "%s is a service, and only jobs have results", job.Name)
	case job.Expired:
		return nil, nil, job.ExpiredFailure()
	case request.Item == "" && request.FromSlot != nil:
		return job, job.FinishedSlots(*request.FromSlot), nil
	case request.Item == "":
		return job, job.FinishedAfter(request.After), nil
	}
	slot, failure := findItem(snapshot, job.Id, request.Item)
	if failure != nil {
		return nil, nil, failure
	}
	var slots []uint64
	if snapshot.SlotResult(job.Id, slot).GetSerial() > request.After {
		slots = append(slots, slot)
	}
	return job, slices.Values(slots), nil
}

func resultsOf(snapshot *registry.Snapshot, request *messages.ListResultsRequest) proto.Message {
	job, slots, failure := selectResults(snapshot, request)
	if failure != nil {
		return failure
	}
	response := &messages.ListResultsResponse{
		Iteration: job.Iteration, Ended: job.HasEnded(), Finished: uint64(job.Succeeded + job.Failed),
		Nodes: maps.Collect(snapshot.NodesSince(job.Id, job.Iteration)), Items: itemsOf(job, request.ItemsOf),
	}
	if job.HasExpiredSlots {
		response.Expired = uint64(job.SlotsWithoutResult())
	}
	for range job.HiddenSlots() {
		response.HiddenFrom = new(job.SlotLimit)
		break
	}
	if job.OpenSlotCount() > 0 {
		for slot := range job.OpenSlots(0) {
			response.FirstUnfinished = &slot
			break
		}
	}
	response.Live = liveTasks(job, response.GetFirstUnfinished(), min(int64(request.MaxLive), maxLiveTasks))

	size, bytes := pageSize(request.PageSize, resultsPerPage), 0
	for slot := range slots {
		if len(response.Results) == size || bytes >= maxMessageBytes {
			response.More = true
			break
		}
		result := snapshot.SlotResult(job.Id, slot)
		if job.Spec.Itemised && !request.WithoutItems {
			result.Item = snapshot.Item(job.Id, slot)
		}
		response.Results = append(response.Results, result)
		bytes += resultBytes + len(result.Item) + len(result.Reason)
	}
	return response
}

func itemsOf(job *registry.ServiceView, slots []uint64) map[uint64]string {
	items, bytes := make(map[uint64]string, len(slots)), 0
	for _, slot := range slots {
		if bytes >= maxMessageBytes {
			break
		}
		items[slot] = job.Snapshot().Item(job.Id, slot)
		bytes += len(items[slot])
	}
	return items
}

// liveTasks returns the first few of an iteration's tasks on nodes whose ends will count, from a slot on.
func liveTasks(job *registry.ServiceView, from uint64, limit int64) (live []*messages.LiveTask) {
	limit = min(limit, job.Current.Live)
	bytes := 0
	for task := range job.Snapshot().Tasks(job.Id, from) {
		if int64(len(live)) == limit || bytes >= maxMessageBytes {
			break
		}
		if task.Live() && task.Iteration == job.Iteration && !task.Superseded {
			live = append(live, &messages.LiveTask{
				Slot: task.Slot, Task: task.Id, Attempt: task.Attempt, Node: task.Node, Item: task.Item,
				Last: job.IsLastAttempt(task),
			})
			bytes += len(task.Item)
		}
	}
	return live
}
