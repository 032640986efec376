package blob

import (
	"context"
	"math/bits"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Buffer is memory for the data of blobs. It is used again, since clearing it would cost as much as a copy.
type Buffer struct {
	Bytes  []byte
	budget *semaphore.Weighted
	cost   int64
}

// buffers has a pool for each power of two up to MaxSize.
var buffers = make([]sync.Pool, bits.Len(MaxSize))

func sizeClass(size int) int { return bits.Len(uint(max(size, 1) - 1)) }

// Borrow returns a buffer of a size up to MaxSize, with any content.
func Borrow(size int) *Buffer {
	class := sizeClass(size)
	buffer, _ := buffers[class].Get().(*Buffer)
	if buffer == nil {
		buffer = &Buffer{Bytes: make([]byte, 1<<class)}
	}
	buffer.Bytes = buffer.Bytes[:size]
	return buffer
}

// Return ends the use of a buffer.
func (b *Buffer) Return() {
	budget, cost := b.budget, b.cost
	b.budget = nil
	buffers[sizeClass(cap(b.Bytes))].Put(b)
	if budget != nil {
		budget.Release(cost)
	}
}

type budgetKey struct{}

// WithBudget returns a context in which the stores of a server take their buffers from a budget of bytes, which is at
// least twice MaxSize. Nil is no limit.
func WithBudget(ctx context.Context, budget *semaphore.Weighted) context.Context {
	return context.WithValue(ctx, budgetKey{}, budget)
}

// BorrowWithin is Borrow, once the context's budget has room. The caller must hold no other buffer of that budget.
func BorrowWithin(ctx context.Context, size int) (*Buffer, error) {
	return borrowWithin(ctx, size, 1<<sizeClass(size))
}

func borrowWithin(ctx context.Context, size int, cost int64) (*Buffer, error) {
	budget, _ := ctx.Value(budgetKey{}).(*semaphore.Weighted)
	if budget != nil {
		if err := budget.Acquire(ctx, cost); err != nil {
			return nil, err
		}
	}
	buffer := Borrow(size)
	buffer.budget = budget
	buffer.cost = cost
	return buffer, nil
}
