package storagetest

import (
	"context"
	"slices"

	"github.com/troupe/troupe/registrar/storage"
)

func checkpointReplaces(s subject) {
	records := s.appendMany(4)
	s.checkpoint(2, fill(10, 10), fill(11, 10), fill(12, 10))
	s.expect(headAt(4), chunk(2, fill(10, 10)), chunk(2, fill(11, 10)), chunk(2, fill(12, 10)), records[2], records[3])
	s.checkpoint(3, fill(13, 10))
	s.expect(headAt(4), chunk(3, fill(13, 10)), records[3])
}

func headOutlivesRecord(s subject) {
	s.appendMany(2)
	s.checkpoint(2, fill(0, 10))
	s.expect(headAt(2), chunk(2, fill(0, 10)))
	s.refuse(0, 1)
	s.refuse(1, 2)
	s.append(2, 3, fill(3, 10))
	s.expect(headAt(3), chunk(2, fill(0, 10)), record(3, fill(3, 10)))
}

func checkpointWithinJump(s subject) {
	s.append(0, 3, fill(3, large))
	s.append(3, 10, fill(10, large))
	s.checkpoint(5, fill(5, 10))
	s.expect(headAt(10), chunk(5, fill(5, 10)), record(10, fill(10, large)))
}

func emptyCheckpoint(s subject) {
	records := s.appendMany(3)
	s.checkpoint(1, fill(0, 10))
	s.checkpoint(2)
	s.expect(headAt(3), records[2])
	s.checkpoint(2, fill(0, 10)) // Though empty, the stored one is as new.
	s.expect(headAt(3), records[2])
	s.checkpoint(3)
	s.expect(headAt(3))
}

func manySmallChunks(s subject) {
	s.append(0, 1, nil)
	var chunks [][]byte
	var want []storage.Part
	for i := range 1500 {
		data := fill(uint64(i), i%10)
		chunks, want = append(chunks, data), append(want, chunk(1, data))
	}
	s.checkpoint(1, chunks...)
	s.expect(headAt(1), want...)
}

func staleCheckpoint(s subject) {
	records := s.appendMany(3)
	s.checkpoint(2, fill(0, 10))
	for _, version := range []uint64{0, 1, 2} {
		s.must(s.store.Checkpoint(s.Context(), version, func(func([]byte, error) bool) {
			s.Errorf("the chunks of stale checkpoint %d were read", version)
		}))
	}
	s.expect(headAt(3), chunk(2, fill(0, 10)), records[2])
}

func checkpointBeyondHead(s subject) {
	records := s.appendMany(2)
	if err := s.store.Checkpoint(s.Context(), 3, chunksOf(fill(0, 10))); err == nil {
		s.Fatal("a checkpoint beyond the head was accepted")
	}
	s.expect(headAt(2), records...)
}

func checkpointFailsHalfway(s subject) {
	checkpointEndsHalfway(s.Context(), s, func() error { return errInjected }, errInjected)
}

func checkpointCancelledHalfway(s subject) {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	checkpointEndsHalfway(ctx, s, func() error { cancel(); return nil }, context.Canceled)
}

func checkpointEndsHalfway(ctx context.Context, s subject, end func() error, want error) {
	records := s.appendMany(2)
	s.checkpoint(1, fill(1, 10))
	s.fails("Checkpoint", s.store.Checkpoint(ctx, 2, interrupted(end)), want)
	s.expect(headAt(2), chunk(1, fill(1, 10)), records[1])
	s.checkpoint(2, fill(2, 10))
	s.expect(headAt(2), chunk(2, fill(2, 10)))
}

func checkpointOvertaken(s subject) {
	records := s.appendMany(5)
	overtake := func(slow, fast uint64) {
		s.must(s.store.Checkpoint(s.Context(), slow, interrupted(func() error {
			return s.store.Checkpoint(s.Context(), fast, chunksOf(fill(fast, large)))
		})))
	}
	overtake(1, 1)
	s.expect(headAt(5), slices.Insert(slices.Clone(records[1:]), 0, chunk(1, fill(1, large)))...)
	overtake(2, 3)
	s.expect(headAt(5), chunk(3, fill(3, large)), records[3], records[4])
	overtake(5, 4) // An older checkpoint leaves the pieces of a newer one alone.
	s.expect(headAt(5), chunk(5, fill(100, large)), chunk(5, fill(101, 10)))
}

func appendsDuringCheckpoint(s subject) {
	records := s.appendMany(1)
	s.must(s.store.Checkpoint(s.Context(), 1, interrupted(func() error {
		s.append(1, 2, fill(2, large))
		s.expect(headAt(2), records[0], record(2, fill(2, large)))
		return nil
	})))
	s.expect(headAt(2), chunk(1, fill(100, large)), chunk(1, fill(101, 10)), record(2, fill(2, large)))
}
