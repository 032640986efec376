package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/troupe/troupe/messages"
)

// nodeLines is what has been read of a node and not yet sent.
type nodeLines struct {
	node    uint64
	lines   []*messages.LogLine
	batches chan []*messages.LogLine
}

// merge sends what the nodes have now. It keeps each node's order, and goes by time among them.
func (l *logs) merge(ctx context.Context, nodes map[uint64]string) error {
	ended, end := context.WithCancel(ctx)
	end()
	var all []*nodeLines
	for id, name := range nodes {
		source := &nodeLines{node: id, batches: make(chan []*messages.LogLine)}
		all = append(all, source)
		l.readers.Go(func() {
			defer close(source.batches)
			newNodeReader(l.gateway, id, name, l.query, source.batches).run(ctx, ended)
		})
	}

	var queue mergeQueue
	for _, source := range all {
		queue.put(source)
	}
	for len(queue) > 0 {
		source := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		if err := l.add(source.lines[0]); err != nil {
			return err
		}
		source.lines = source.lines[1:]
		queue.put(source)
	}
	return cmp.Or(ctx.Err(), l.flush())
}

// mergeQueue holds the nodes that have lines left. The one with the earliest is last.
type mergeQueue []*nodeLines

// put waits until the node has a line or has finished, and in the first case gives it its place.
func (q *mergeQueue) put(source *nodeLines) {
	if len(source.lines) == 0 {
		source.lines = <-source.batches
		if len(source.lines) == 0 {
			return
		}
	}
	place, _ := slices.BinarySearchFunc(*q, source, func(a, b *nodeLines) int {
		return cmp.Or(cmp.Compare(b.lines[0].At, a.lines[0].At), cmp.Compare(b.node, a.node))
	})
	*q = slices.Insert(*q, place, source)
}
