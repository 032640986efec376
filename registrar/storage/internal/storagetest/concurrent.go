package storagetest

import (
	"fmt"
	"slices"
	"sync"

	"github.com/troupe/troupe/registrar/storage"
)

func loadIsOfOneMoment(s subject) {
	records := s.appendMany(100)
	s.append(100, 101, fill(101, large))
	s.checkpoint(1, fill(0, 10), fill(1, large))
	want := slices.Concat(
		[]storage.Part{chunk(1, fill(0, 10)), chunk(1, fill(1, large))},
		records[1:],
		[]storage.Part{record(101, fill(101, large))})

	head, parts, err := s.load(func() {
		for version := uint64(102); version <= 104; version++ {
			s.append(version-1, version, nil)
			s.checkpoint(version, fill(version, 10))
		}
	})
	s.must(err)
	if head != headAt(101) {
		s.Fatalf("Load returned head %v, want %v", head, headAt(101))
	}
	s.must(compare(parts, want))
	s.expect(headAt(104), chunk(104, fill(104, 10)))
}

func racingWriters(s subject, rounds, size int) {
	var head storage.Head
	var want []storage.Part
	for range rounds {
		prev := head.Version
		// Some writers aim at the same version, and some at another.
		next := func(writer int) storage.Head {
			return storage.Head{Version: prev + 1 + uint64(writer%2), Batch: prev<<8 + uint64(writer)}
		}
		results, start := make([]error, 4), make(chan struct{})
		var writers sync.WaitGroup
		for writer := range results {
			data := fill(next(writer).Batch, size)
			writers.Go(func() {
				<-start
				results[writer] = s.store.Append(s.Context(), prev, next(writer), data)
			})
		}
		close(start)
		writers.Wait()

		winner := slices.Index(results, nil)
		if winner < 0 {
			s.Fatalf("no writer won after version %d: %v", prev, results)
		}
		for _, err := range slices.Delete(results, winner, winner+1) {
			s.fails("a second writer", err, storage.ErrMismatch)
		}
		head = next(winner)
		want = append(want, record(head.Version, fill(head.Batch, size)))
	}
	s.expect(head, want...)
}

func allAtOnce(s subject) {
	const last = 200
	var others sync.WaitGroup
	defer others.Wait()
	// follow calls step with each version that it is offered while it is idle.
	follow := func(step func(acknowledged uint64) error) chan<- uint64 {
		offers := make(chan uint64, 1)
		others.Go(func() {
			for version := range offers {
				if err := step(version); err != nil {
					s.Error(err)
				}
			}
		})
		return offers
	}
	checkpoint := func(version uint64) error {
		return s.store.Checkpoint(s.Context(), version, chunksOf(fill(version, 30), fill(version, 40)))
	}
	followers := []chan<- uint64{follow(checkpoint), follow(checkpoint), follow(s.checkMoment), follow(s.checkMoment)}
	for _, offers := range followers {
		defer close(offers)
	}
	for version := uint64(1); version <= last; version++ {
		s.append(version-1, version, fill(version, 20))
		for _, offers := range followers {
			select {
			case offers <- version:
			default:
			}
		}
	}
	s.must(s.checkMoment(last))
}

// checkMoment checks that what allAtOnce stores is whole, and no older than an acknowledged append.
func (s subject) checkMoment(acknowledged uint64) error {
	before, err := s.store.Head(s.Context())
	if err != nil {
		return err
	}
	head, parts, err := s.load(nil)
	if err != nil {
		return err
	}
	if before.Version < acknowledged || head.Version < before.Version || head != headAt(head.Version) {
		return fmt.Errorf("after append %d, Head returned %v and then Load %v", acknowledged, before, head)
	}
	var want []storage.Part
	var version uint64
	if len(parts) > 0 && parts[0].Checkpoint {
		version = parts[0].Version
		want = append(want, chunk(version, fill(version, 30)), chunk(version, fill(version, 40)))
	}
	for version++; version <= head.Version; version++ {
		want = append(want, record(version, fill(version, 20)))
	}
	return compare(parts, want)
}
