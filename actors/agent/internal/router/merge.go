package router

import (
	"context"
	"slices"
	"sync"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

// mergedLogs reads several readers as one, in order of time.
type mergedLogs struct{ sources []*logSource }

type logSource struct {
	driver.LogReader
	// Batch holds the lines that have been read, and not yet returned.
	logstream.Batch
	done bool
	err  error
}

func (m *mergedLogs) Next(ctx context.Context) (*messages.LogBatch, error) {
	m.fill(ctx)
	var merger logstream.Merger[*logSource]
	for i, s := range m.sources {
		if s.err != nil {
			return nil, s.err
		}
		if len(s.Lines) > 0 {
			merger.Add(s, uint64(i))
		}
	}
	batch := &messages.LogBatch{}
	for merger.Len() > 0 {
		line, source, drained := merger.Take()
		batch.Lines = append(batch.Lines, line)
		if drained && !source.done {
			break // Its next line may come before those of the others.
		}
	}
	batch.Done = !slices.ContainsFunc(m.sources, func(s *logSource) bool { return !s.done || len(s.Lines) > 0 })
	return batch, nil
}

// fill reads from each source that has no lines. It stops waiting as soon as any source has some, so
// that a quiet driver does not hold up the others.
func (m *mergedLogs) fill(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var reads sync.WaitGroup
	for _, s := range m.sources {
		if len(s.Lines) > 0 {
			cancel()
		} else if !s.done {
			reads.Go(func() {
				batch, err := s.Next(ctx)
				s.Lines, s.done, s.err = batch.GetLines(), batch.GetDone(), err
				if len(s.Lines) > 0 || err != nil {
					cancel()
				}
			})
		}
	}
	reads.Wait()
}

func (m *mergedLogs) Finish() {
	for _, s := range m.sources {
		s.Finish()
	}
}

func (m *mergedLogs) Close() {
	for _, s := range m.sources {
		s.Close()
	}
}
