package registry

import (
	"cmp"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/table"
)

// A slot of a job gets its result in the change that finishes it, and loses it in the change that opens it again.
// A finished slot has none stored if it has expired, or if it finished while a server was outdated. Its result is
// then made up from what is known, with a serial of its number plus one, which is below every stored serial.

const (
	// resultsPerPage weighs the memory of a page's record against rewriting the page for each result.
	resultsPerPage = 16
	// serialFloor is above every slot, once the ID of the last node is added.
	serialFloor = 1 << 32
)

var (
	// slotsBySerial holds each slot plus one, since a zero cannot be stored.
	slotsBySerial = table.NewIndex[key, uint64](schema) // service, serial
	resultCounts  = table.NewIndex[key, int64](schema)  // service
)

func deriveResults(db *table.DB, old, next *plumbing.ResultPage) {
	page := cmp.Or(next, old)
	var added int64
	for at := range uint64(resultsPerPage) {
		was, is := elementOf(old.GetSerials(), at), elementOf(next.GetSerials(), at)
		if was != is && was != 0 {
			slotsBySerial.Set(db, key{a: page.Service, b: was}, 0)
			added--
		}
		if was != is && is != 0 {
			slotsBySerial.Set(db, key{a: page.Service, b: is}, page.Page*resultsPerPage+at+1)
			added++
		}
	}
	if job := (key{a: page.Service}); added != 0 {
		resultCounts.Set(db, job, resultCounts.Get(db, job)+added)
	}
}

// sizeOfResults counts only a share of a page, since the results of one batch mostly have the same few pages.
func sizeOfResults(page *plumbing.ResultPage) int {
	const share = 4
	size := 0
	for _, encoded := range page.Results {
		size += 8 + len(encoded)
	}
	return 16 + size/share
}

func (s *Snapshot) resultPage(service, slot uint64) *plumbing.ResultPage {
	return resultTable.Get(s.db, key{a: service, b: slot / resultsPerPage})
}

// serialOf is zero for a slot that has no stored result.
func (s *Snapshot) serialOf(service, slot uint64) uint64 {
	return elementOf(s.resultPage(service, slot).GetSerials(), slot%resultsPerPage)
}

// putResult stores a slot's result, or with nil deletes the one that it has.
func (w *Writer) putResult(service, slot, serial uint64, result *messages.SlotResult) {
	old, at := w.live.resultPage(service, slot), slot%resultsPerPage
	if result == nil && elementOf(old.GetSerials(), at) == 0 {
		return
	}
	size := max(len(old.GetSerials()), int(at)+1)
	page := &plumbing.ResultPage{
		Service: service, Page: slot / resultsPerPage, Serials: make([]uint64, size), Results: make([][]byte, size),
	}
	copy(page.Serials, old.GetSerials())
	copy(page.Results, old.GetResults())
	page.Serials[at] = serial
	// Only text that is not UTF-8 could fail, and a task's reason has been cleaned.
	page.Results[at], _ = proto.MarshalOptions{Deterministic: true}.Marshal(result)
	if slices.Max(page.Serials) == 0 {
		resultTable.Delete(w.tx, old)
	} else {
		resultTable.Put(w.tx, page)
	}
}

func (w *Writer) dropResults(service uint64) {
	resultTable.DeleteAll(w.tx, resultTable.Group(w.live.db, key{a: service}))
}

// addResult stores the result of a slot that has just finished, if every server can read it.
func (w *Writer) addResult(service, slot uint64, result *messages.SlotResult) {
	if !w.raiseLevel() {
		return
	}
	meta := w.editMeta()
	meta.LastResult = max(meta.LastResult, serialFloor+meta.LastProvider)
	w.putResult(service, slot, nextID(&meta.LastResult), result)
}

// finishSlot records a slot's outcome, and for a job its result. The task may be nil for a member of a gang.
func (w *Writer) finishSlot(service *ServiceView, slot uint64, outcome messages.ServiceState, task *messages.Task) {
	w.markSlot(service.Id, slot, outcome)
	if service.Spec.IsJob() {
		w.addResult(service.Id, slot, resultOf(task, outcome))
	}
	if outcome == failed {
		w.blockDownstream(service, slot)
	}
}

// completeResult adds how a member of a gang has ended to its result, if another member failed the gang first.
func (w *Writer) completeResult(task *messages.Task) {
	if result := w.live.storedResult(task.Service, task.Slot); result.GetTask() == task.Id {
		w.putResult(task.Service, task.Slot, result.Serial, resultOf(task, failed))
	}
}

// resultOf leaves out the result's service, slot and serial. The task may be nil.
func resultOf(task *messages.Task, outcome messages.ServiceState) *messages.SlotResult {
	result := &messages.SlotResult{State: taskFailed}
	if outcome == succeeded {
		result.State = taskSucceeded
	}
	if task != nil {
		result.Task, result.Attempt, result.Node = task.Id, task.Attempt, task.Node
		result.ExitCode, result.Reason, result.Result = task.ExitCode, task.Reason, task.Result
		result.StartedAt, result.EndedAt = task.StartedAt, task.EndedAt
	}
	return result
}

func (s *Snapshot) storedResult(service, slot uint64) *messages.SlotResult {
	return decodeResult(s.resultPage(service, slot), slot%resultsPerPage)
}

// decodeResult returns nil for a slot that has no result. The page may be nil.
func decodeResult(page *plumbing.ResultPage, at uint64) *messages.SlotResult {
	result, serial := &messages.SlotResult{}, elementOf(page.GetSerials(), at)
	if serial == 0 || proto.Unmarshal(elementOf(page.Results, at), result) != nil {
		return nil
	}
	result.Service, result.Slot, result.Serial = page.Service, page.Page*resultsPerPage+at, serial
	return result
}

// SlotResult returns how a slot has finished in its job's present iteration, or nil if it has not. The result is the
// caller's own, and has no item.
func (s *Snapshot) SlotResult(service, slot uint64) *messages.SlotResult {
	if result := s.storedResult(service, slot); result != nil {
		return result
	}
	job, outcome := s.Service(service), s.SlotOutcome(service, slot)
	if outcome == noOutcome {
		return nil
	}
	task := s.LastTask(service, slot)
	if task.GetIteration() != job.Iteration && s.Spec(job).IsJob() || job.HasExpiredSlots {
		task = nil
	}
	result := resultOf(task, outcome)
	result.Service, result.Slot, result.Serial, result.Expired = service, slot, slot+1, job.HasExpiredSlots
	return result
}

// SlotsWithoutResult counts the finished slots that have no stored result.
func (v *ServiceView) SlotsWithoutResult() int64 {
	stored := resultCounts.Get(v.snapshot.db, key{a: v.Id})
	for range v.HiddenSlots() {
		stored--
	}
	return v.Succeeded + v.Failed - stored
}

// HiddenSlots visits the slots beyond a job's count whose results it has kept since it was scaled down.
func (v *ServiceView) HiddenSlots() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for page := range resultTable.Group(v.snapshot.db, key{a: v.Id, b: v.SlotLimit / resultsPerPage}) {
			for at, serial := range page.Serials {
				if slot := page.Page*resultsPerPage + uint64(at); serial != 0 && slot >= v.SlotLimit && !yield(slot) {
					return
				}
			}
		}
	}
}

// FinishedAfter visits the slots whose results have a serial above the given one, in the order of the serials.
func (v *ServiceView) FinishedAfter(serial uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if serial < v.SlotLimit && v.SlotsWithoutResult() > 0 {
			for slot := range v.FinishedSlots(serial) {
				if v.snapshot.serialOf(v.Id, slot) == 0 && !yield(slot) {
					return
				}
			}
		}
		for slot := range slotsBySerial.Group(v.snapshot.db, key{v.Id, serial, 1}) {
			if slot <= v.SlotLimit && !yield(slot-1) {
				return
			}
		}
	}
}

// HasEnded reports whether a job has no live task, and starts no more unless someone acts or its schedule ticks.
func (v *ServiceView) HasEnded() bool {
	return v.Outcome != noOutcome || v.All.Live == 0 && v.Stuck()
}

// IsLastAttempt reports whether the failure of a task that has not ended would fail its slot for good.
func (v *ServiceView) IsLastAttempt(task *messages.Task) bool {
	policy := v.Spec.Restart
	spent, limit := v.snapshot.Attempts(v.Id, task.Slot).GetSpent(), policy.GetMaxAttempts()
	if policy.Window.AsDuration() > 0 {
		// Those that were spent may have left the window by then.
		spent = 0
	}
	return policy.Condition == messages.RestartCondition_RESTART_CONDITION_NONE || limit > 0 && spent+1 >= limit
}

// Trees visits the ID of every file tree that something refers to, some more than once.
func (s *Snapshot) Trees() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		more := true
		offer := func(trees ...[]byte) {
			for _, tree := range trees {
				more = more && (len(tree) == 0 || yield(tree))
			}
		}
		for revision := range revisionTable.Values(s.db) {
			for _, input := range revision.Spec.GetTemplate().GetInputs() {
				offer(input.Tree)
			}
		}
		for page := range itemTable.Values(s.db) {
			offer(page.Files...)
		}
		for task := range taskTable.Values(s.db) {
			for i := 0; i < len(task.Inputs) && !task.Ended(); i++ {
				offer(task.Inputs[i].Tree)
			}
			if s.awaitsGang(task) {
				offer(task.Result.GetFiles())
			}
		}
		for page := range resultTable.Values(s.db) {
			for at := 0; at < len(page.Serials) && more; at++ {
				offer(decodeResult(page, uint64(at)).GetResult().GetFiles())
			}
		}
	}
}

// awaitsGang reports whether a task has succeeded, and has no result yet because the rest of its gang has not.
func (s *Snapshot) awaitsGang(task *messages.Task) bool {
	return task.State == taskSucceeded && s.SpecOf(task.Service).GetGang() &&
		s.SlotOutcome(task.Service, task.Slot) == noOutcome
}
