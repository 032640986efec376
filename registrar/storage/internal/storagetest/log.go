package storagetest

import (
	"bytes"
	"context"
	"errors"
	"math"

	"github.com/troupe/troupe/registrar/storage"
)

var errInjected = errors.New("injected")

func emptyLog(s subject) {
	s.refuse(1, 2)
	s.checkpoint(0, fill(0, 10))
	s.expect(storage.Head{})
}

// appendMany adds small records from version 1 on, and returns them.
func (s subject) appendMany(count uint64) (records []storage.Part) {
	s.Helper()
	for version := uint64(1); version <= count; version++ {
		records = append(records, record(version, fill(version, 20)))
		s.append(version-1, version, fill(version, 20))
	}
	return records
}

func recordsLoadInOrder(s subject) {
	s.expect(headAt(260), s.appendMany(260)...)
}

func mismatchStoresNothing(s subject) {
	s.append(0, 5, fill(5, 10))
	s.refuse(0, 5) // The same swap, sent again.
	s.refuse(0, 6)
	s.refuse(4, 6)
	s.refuse(6, 7)
	s.fails("a large append", s.store.Append(s.Context(), 0, headAt(6), fill(6, large)), storage.ErrMismatch)
	s.expect(headAt(5), record(5, fill(5, 10)))
}

func versionsJump(s subject) {
	var want []storage.Part
	var prev uint64
	for _, version := range []uint64{7, 255, 256, 1 << 40, 1 << 63, math.MaxUint64} {
		s.append(prev, version, fill(version, 10))
		want = append(want, record(version, fill(version, 10)))
		prev = version
		for _, low := range []uint64{version, version - 1} {
			err := s.store.Append(s.Context(), version, headAt(low), nil)
			if err == nil || errors.Is(err, storage.ErrMismatch) {
				s.Fatalf("appending %d after %d returned %v, want a refusal", low, version, err)
			}
		}
	}
	s.expect(headAt(prev), want...)
	s.checkpoint(prev, fill(0, 10))
	s.expect(headAt(prev), chunk(prev, fill(0, 10)))
}

func anySize(s subject) {
	sizes := []int{0, 1, 15_999, 16_000, 16_001, 32_000, 1 << 20, 1<<20 + 1, huge, 0}
	last := uint64(len(sizes))
	var all [][]byte
	var records, chunks []storage.Part
	for i, size := range sizes {
		version, data := uint64(i+1), fill(uint64(i), size)
		s.append(version-1, version, data)
		all = append(all, data)
		records = append(records, record(version, data))
		chunks = append(chunks, chunk(last, data))
	}
	s.expect(headAt(last), records...)
	s.checkpoint(last, all...)
	s.expect(headAt(last), chunks...)
}

func slicesStayTheCallers(s subject) {
	// lend passes data with spare capacity, checks that none of it changed, and then overwrites it.
	lend := func(seed uint64, size int, use func([]byte)) []byte {
		buffer := fill(seed, size+64)
		use(buffer[:size])
		if !bytes.Equal(buffer, fill(seed, size+64)) {
			s.Error("the store changed a slice that it was given")
		}
		clear(buffer)
		return fill(seed, size+64)[:size]
	}
	s.append(0, 1, nil)
	var want []storage.Part
	s.must(s.store.Checkpoint(s.Context(), 1, func(yield func([]byte, error) bool) {
		more := true
		for _, size := range []int{10, large, 10} {
			if more {
				want = append(want, chunk(1, lend(1, size, func(data []byte) { more = yield(data, nil) })))
			}
		}
	}))
	want = append(want,
		record(2, lend(2, 10, func(data []byte) { s.append(1, 2, data) })),
		record(3, lend(3, large, func(data []byte) { s.append(2, 3, data) })))

	_, err := s.store.Load(s.Context(), func(part storage.Part) error {
		clear(part.Data)
		return nil
	})
	s.must(err)
	s.expect(headAt(3), want...)
}

func visitorError(s subject) {
	s.appendMany(3)
	s.checkpoint(1, fill(0, 10), fill(1, 10))
	for failAt := 1; failAt <= 4; failAt++ {
		visits := 0
		_, err := s.store.Load(s.Context(), func(storage.Part) error {
			visits++
			if visits == failAt {
				return errInjected
			}
			return nil
		})
		s.fails("Load", err, errInjected)
		if visits != failAt {
			s.Fatalf("Load made %d visits, though visit %d failed", visits, failAt)
		}
	}
}

func cancelledContexts(s subject) {
	records := s.appendMany(2)
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	visits := 0
	cancelOnVisit := func(storage.Part) error {
		visits++
		cancel()
		return nil
	}
	for range 2 {
		_, err := s.store.Load(ctx, cancelOnVisit)
		s.fails("Load", err, context.Canceled)
	}
	if visits != 1 {
		s.Fatalf("Load made %d visits, though the first cancelled it", visits)
	}
	_, err := s.store.Head(ctx)
	s.fails("Head", err, context.Canceled)
	s.fails("Append", s.store.Append(ctx, 2, headAt(3), nil), context.Canceled)
	s.fails("a large Append", s.store.Append(ctx, 2, headAt(3), fill(3, large)), context.Canceled)
	s.fails("Checkpoint", s.store.Checkpoint(ctx, 2, chunksOf()), context.Canceled)
	s.expect(headAt(2), records...)
}
