// Package meter holds the counts that a server's actors add to as they work, and that outlast them. Each
// addition is atomic, and the zero values are ready for use.
package meter

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Server is all that one server counts.
type Server struct {
	Registrar Registrar
	Requests  Requests
	// Terms counts the times that it began to serve as the leader, and Aborts those that it gave up on its storage.
	Terms, Aborts atomic.Uint64
}

// Registrar counts what has been stored.
type Registrar struct {
	// Micros and Operations have one observation for each commit.
	Micros, Operations Histogram
	Bytes              atomic.Uint64
	// These count tasks by how they ended.
	Succeeded, Failed, Stopped, Lost atomic.Uint64
}

// Committed counts a batch that changed something. It does nothing on nil.
func (r *Registrar) Committed(effects *plumbing.Effects, operations, bytes int, took time.Duration) {
	if r == nil {
		return
	}
	r.Micros.Observe(uint64(max(took.Microseconds(), 0)))
	r.Operations.Observe(uint64(operations))
	r.Bytes.Add(uint64(bytes))
	// A task that has ended is never put again.
	for _, task := range effects.GetPut().GetTasks() {
		switch task.State {
		case messages.TaskState_TASK_STATE_SUCCEEDED:
			r.Succeeded.Add(1)
		case messages.TaskState_TASK_STATE_FAILED:
			r.Failed.Add(1)
		case messages.TaskState_TASK_STATE_STOPPED:
			r.Stopped.Add(1)
		case messages.TaskState_TASK_STATE_LOST:
			r.Lost.Add(1)
		}
	}
}

// Requests counts a gateway's answers.
type Requests struct {
	OK, Refused, Shed, Unavailable atomic.Uint64
}

// Answered counts an answer by its failure, which is nil for a success.
func (r *Requests) Answered(failure *messages.Failure) {
	switch {
	case failure == nil:
		r.OK.Add(1)
	case failure.Code == messages.FailureCode_FAILURE_CODE_OVERLOADED:
		r.Shed.Add(1)
	case failure.Retryable():
		r.Unavailable.Add(1)
	default:
		r.Refused.Add(1)
	}
}

// Histogram counts values under the powers of two.
type Histogram struct {
	// buckets[n] counts the values above 1<<(n-1), up to 1<<n. The last also has all beyond.
	buckets [32]atomic.Uint64
	sum     atomic.Uint64
}

// Observe counts a value.
func (h *Histogram) Observe(value uint64) {
	h.buckets[min(bits.Len64(max(value, 1)-1), len(h.buckets)-1)].Add(1)
	h.sum.Add(value)
}

// Read returns how many values there were and their sum, and how many were at most each power of two from
// 1<<first to 1<<last. The sum and the bounds are divided by per.
func (h *Histogram) Read(first, last int, per float64) (count uint64, sum float64, atMost map[float64]uint64) {
	atMost = make(map[float64]uint64)
	for power := range h.buckets {
		count += h.buckets[power].Load()
		if first <= power && power <= last {
			atMost[float64(uint64(1)<<power)/per] = count
		}
	}
	return count, float64(h.sum.Load()) / per, atMost
}
