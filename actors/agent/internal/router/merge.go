package router

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/messages"
)

// mergedLogs reads several readers as one, in order of time.
type mergedLogs struct{ sources []*logSource }

type logSource struct {
	driver.LogReader
	// lines have been read, and not yet returned.
	lines []*messages.LogLine
	done  bool
	err   error
}

func (m *mergedLogs) Next(ctx context.Context) (*messages.LogBatch, error) {
	m.fill(ctx)
	// A source may have more lines that come right after its last, so none later than that can go yet.
	horizon := int64(math.MaxInt64)
	for _, s := range m.sources {
		if s.err != nil {
			return nil, s.err
		}
		if len(s.lines) > 0 && !s.done {
			horizon = min(horizon, slices.MaxFunc(s.lines, func(a, b *messages.LogLine) int { return cmp.Compare(a.At, b.At) }).At)
		}
	}
	batch := &messages.LogBatch{}
	for {
		var first *logSource
		for _, s := range m.sources {
			if len(s.lines) > 0 && s.lines[0].At <= horizon && (first == nil || s.lines[0].At < first.lines[0].At) {
				first = s
			}
		}
		if first == nil {
			break
		}
		batch.Lines, first.lines = append(batch.Lines, first.lines[0]), first.lines[1:]
	}
	batch.Done = !slices.ContainsFunc(m.sources, func(s *logSource) bool { return !s.done || len(s.lines) > 0 })
	return batch, nil
}

// fill reads from each source that has nothing in hand. They wait only until any has.
func (m *mergedLogs) fill(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var reads sync.WaitGroup
	for _, s := range m.sources {
		if len(s.lines) > 0 {
			cancel()
		} else if !s.done {
			reads.Go(func() {
				batch, err := s.Next(ctx)
				s.lines, s.done, s.err = batch.GetLines(), batch.GetDone(), err
				if len(s.lines) > 0 || err != nil {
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

func (m *mergedLogs) Lossless() bool {
	return slices.ContainsFunc(m.sources, func(s *logSource) bool {
		reader, ok := s.LogReader.(builtin.LosslessReader)
		return ok && reader.Lossless()
	})
}
