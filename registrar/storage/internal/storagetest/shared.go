package storagetest

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

// RunShared tests what [storage.Shared] adds. open returns two handles on one new, empty log.
func RunShared(t *testing.T, open func(tb testing.TB) (writer, follower storage.Shared)) {
	for name, run := range map[string]func(followed){
		"since any head": sinceAnyHead,
		"since a version that was never the head":               sinceNoHead,
		"a checkpoint spares what the one before did not cover": tailEndsAtLastCheckpoint,
		"the tail is bounded":                                   tailIsBounded,
		"since ends with its visitor or its context":            sinceEndsEarly,
		"a watcher misses nothing":                              watcherMissesNothing,
		"a cancelled watcher hears nothing":                     cancelledWatcher,
	} {
		t.Run(name, func(t *testing.T) {
			writer, follower := open(t)
			run(followed{subject{t, writer}, follower})
		})
	}
}

// followed is a store that is written through one handle and read through another.
type followed struct {
	subject
	follower storage.Shared
}

func (f followed) since(after uint64) (head storage.Head, parts []storage.Part, err error) {
	head, err = f.follower.Since(f.Context(), after, collect(&parts, nil))
	return head, parts, err
}

func (f followed) expectSince(after uint64, want storage.Head, wantParts ...storage.Part) {
	f.Helper()
	head, parts, err := f.since(after)
	f.must(err)
	if head != want {
		f.Fatalf("Since(%d) returned %v, want %v", after, head, want)
	}
	f.must(compare(parts, wantParts))
}

func (f followed) expectCompacted(after uint64) {
	f.Helper()
	_, _, err := f.since(after)
	f.fails("Since", err, storage.ErrCompacted)
}

func sinceAnyHead(f followed) {
	f.expectSince(0, storage.Head{})
	records := f.appendMany(70)
	for after := range 71 {
		f.expectSince(uint64(after), headAt(70), records[after:]...)
	}
	f.append(70, 80, fill(80, large))
	f.append(80, 81, nil)
	f.expectSince(69, headAt(81), records[69], record(80, fill(80, large)), record(81, nil))
}

func sinceNoHead(f followed) {
	f.append(0, 5, nil)
	f.expectCompacted(3)
	f.expectCompacted(6)
}

func tailEndsAtLastCheckpoint(f followed) {
	records := f.appendMany(3)
	f.append(3, 4, fill(4, large))
	f.checkpoint(2, fill(2, 10))
	f.checkpoint(4, fill(4, 10))
	f.expectCompacted(0)
	f.expectCompacted(1)
	f.expectSince(2, headAt(4), records[2], record(4, fill(4, large)))
	f.expectSince(4, headAt(4))
	f.expect(headAt(4), chunk(4, fill(4, 10)))
}

func tailIsBounded(f followed) {
	const last = 2 + layout.SharedTail
	records := f.appendMany(3)
	f.append(3, last, nil)
	f.checkpoint(last)
	f.expectCompacted(1)
	f.expectSince(2, headAt(last), records[2], record(last, nil))
}

func sinceEndsEarly(f followed) {
	f.appendMany(2)
	_, err := f.follower.Since(f.Context(), 0, func(storage.Part) error { return errInjected })
	f.fails("Since", err, errInjected)
	ctx, cancel := context.WithCancel(f.Context())
	cancel()
	_, err = f.follower.Since(ctx, 2, func(storage.Part) error { return nil })
	f.fails("Since", err, context.Canceled)
}

// follow returns a function that waits until notifications have led a follower to a version.
func (f followed) follow() (await func(version uint64)) {
	woken, reached := make(chan struct{}, 1), uint64(0)
	f.Cleanup(f.follower.Watch(func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	}))
	return func(version uint64) {
		f.Helper()
		for reached < version {
			select {
			case <-woken:
			case <-time.After(time.Minute):
				f.Fatalf("the watcher was not told of version %d", version)
			}
			head, _, err := f.since(reached)
			f.must(err)
			reached = head.Version
		}
	}
}

func watcherMissesNothing(f followed) {
	await := f.follow()
	for version := uint64(1); version <= 12; version++ {
		f.append(version-1, version, nil)
		if version%3 == 0 {
			f.checkpoint(version)
		}
		await(version)
	}
}

func cancelledWatcher(f followed) {
	var calls atomic.Int64
	f.follower.Watch(func() { calls.Add(1) })()
	await := f.follow()
	for version := uint64(1); version <= 5; version++ {
		f.append(version-1, version, nil)
		await(version)
	}
	if calls.Load() > 1 { // One may have been under way.
		f.Fatalf("a cancelled watcher was called %d times", calls.Load())
	}
}
