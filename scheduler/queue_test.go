package scheduler_test

import (
	"testing"

	"github.com/troupe/troupe/scheduler"
)

func TestQueuePeeksAndPopsByPriorityAndThenByTurn(t *testing.T) {
	queue := scheduler.NewQueue[string]()
	queue.Push(scheduler.Rank{Priority: 10, Turn: 1}, "low")
	queue.Push(scheduler.Rank{Priority: 20, Turn: 5}, "later")
	queue.Push(scheduler.Rank{Priority: 30, Turn: 6}, "high")
	queue.Push(scheduler.Rank{Priority: 20, Turn: 3}, "removed")
	queue.Push(scheduler.Rank{Priority: 20, Turn: 2}, "earlier")
	queue.Remove(scheduler.Rank{Priority: 20, Turn: 3})

	for _, want := range []string{"high", "earlier", "later", "low"} {
		peeked, _ := queue.Peek()
		popped, _ := queue.Pop()
		equal(t, "peeked", peeked, want)
		equal(t, "popped", popped, want)
	}
	_, more := queue.Peek()
	equal(t, "more", more, false)
}
