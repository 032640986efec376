package etcd

import (
	"slices"
	"sync"
)

// readPins keeps this process from compacting a revision that it is still reading.
type readPins struct {
	mu sync.Mutex
	// wanted is the highest revision that compaction was asked for. etcd has reached it, so a read
	// that begins now is at this revision or a later one.
	wanted int64
	held   []int64
}

// hold protects the reads that begin after it, until release.
func (p *readPins) hold() (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pin := p.wanted
	p.held = append(p.held, pin)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		i := slices.Index(p.held, pin)
		p.held = slices.Delete(p.held, i, i+1)
	}
}

// advance asks to compact up to a revision, and returns how far that is safe: 0 for not at all.
func (p *readPins) advance(revision int64) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wanted = max(p.wanted, revision)
	if len(p.held) > 0 {
		return slices.Min(p.held)
	}
	return p.wanted
}
