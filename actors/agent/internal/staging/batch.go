package staging

import (
	"bytes"
	"context"
	"sync"

	"github.com/troupe/troupe/internal/blob"
)

// maxPuts is how many batches are with the store at once.
const maxPuts = 2

// putBatcher puts blobs at once while the store is idle. Those that arrive while it is busy share the next call.
type putBatcher struct {
	ctx        context.Context
	store      blob.Store
	background *sync.WaitGroup

	mu      sync.Mutex
	waiting []*putRequest
	senders int
}

type putRequest struct {
	ctx   context.Context
	blobs []blob.Blob
	size  int
	done  chan error
}

// put returns once all that a store in memory holds is durable.
func (b *putBatcher) put(ctx context.Context, from *blob.Memory) error {
	request := &putRequest{ctx: ctx, done: make(chan error, 1)}
	err := from.Get(ctx, from.IDs(), func(next blob.Blob) error {
		request.blobs = append(request.blobs, blob.Blob{ID: next.ID, Data: bytes.Clone(next.Data)})
		request.size += len(next.Data)
		return nil
	})
	if err != nil {
		return err
	}
	b.mu.Lock()
	b.waiting = append(b.waiting, request)
	if b.senders < maxPuts {
		b.senders++
		b.background.Go(b.send)
	}
	b.mu.Unlock()
	select {
	case err := <-request.done:
		return mark(err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *putBatcher) send() {
	for requests := b.next(); len(requests) > 0; requests = b.next() {
		var blobs []blob.Blob
		seen := map[blob.ID]bool{}
		for _, request := range requests {
			for _, next := range request.blobs {
				if !seen[next.ID] {
					seen[next.ID] = true
					blobs = append(blobs, next)
				}
			}
		}
		err := b.store.Put(b.ctx, blobs)
		for _, request := range requests {
			request.done <- err
		}
	}
}

// next takes a batch of the requests that someone still waits for. If there are none, its sender is counted as gone.
func (b *putBatcher) next() (requests []*putRequest) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for size := 0; len(b.waiting) > 0 && size < blob.MaxSize/2; {
		request := b.waiting[0]
		b.waiting[0], b.waiting = nil, b.waiting[1:]
		if request.ctx.Err() == nil {
			requests = append(requests, request)
			size += request.size
		}
	}
	if len(requests) == 0 {
		b.senders--
	}
	return requests
}
