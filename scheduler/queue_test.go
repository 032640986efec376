package scheduler_test

import (
	"testing"

	"github.com/troupe/troupe/scheduler"
)

func TestQueuePeeksAndPopsByPriorityAndThenBySequence(t *testing.T) {
	queue := scheduler.NewQueue[string]()
	queue.Push(scheduler.Rank{Priority: 10, Sequence: 1}, "low")
	queue.Push(scheduler.Rank{Priority: 20, Sequence: 5}, "later")
	queue.Push(scheduler.Rank{Priority: 30, Sequence: 6}, "high")
	queue.Push(scheduler.Rank{Priority: 20, Sequence: 3}, "removed")
	queue.Push(scheduler.Rank{Priority: 20, Sequence: 2}, "earlier")
	queue.Remove(scheduler.Rank{Priority: 20, Sequence: 3})

	for _, want := range []string{"high", "earlier", "later", "low"} {
		peeked, _ := queue.Peek()
		popped, _ := queue.Pop()
		equal(t, "peeked", peeked, want)
		equal(t, "popped", popped, want)
	}
	_, more := queue.Peek()
	equal(t, "more", more, false)
}
