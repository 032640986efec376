package table

import "slices"

// Tx changes the tables of a database, one batch of edits after another. It is not safe for concurrent use.
type Tx[O any] struct {
	db   *DB
	logs []anyLog[O]
	// size estimates the encoded size of the batch's edits, and keptSize is what it was at the last Keep.
	size, keptSize int
}

// NewTx returns the one transaction of a database, which must not be frozen.
func (s *Schema[O]) NewTx(db *DB) *Tx[O] {
	tx := &Tx[O]{db: db, logs: make([]anyLog[O], len(s.tables))}
	for i, table := range s.tables {
		tx.logs[i] = table.newLog()
	}
	return tx
}

// Size estimates the encoded size of the batch so far. It is zero only if there are no edits.
func (tx *Tx[O]) Size() int { return tx.size }

// Changed reports whether there are edits that Undo would take back.
func (tx *Tx[O]) Changed() bool { return tx.size != tx.keptSize }

// Keep puts the edits so far beyond the reach of Undo.
func (tx *Tx[O]) Keep() {
	for _, log := range tx.logs {
		log.Keep()
	}
	tx.keptSize = tx.size
}

// Undo takes back the edits since the last Keep or EndBatch.
func (tx *Tx[O]) Undo() {
	for _, log := range tx.logs {
		log.Undo(tx.db)
	}
	tx.size = tx.keptSize
}

// EndBatch returns the batch's record, which has the last edit of each object in order of key, and begins the next.
func (tx *Tx[O]) EndBatch() (put, deleted *O) {
	put, deleted = new(O), new(O)
	for _, log := range tx.logs {
		log.Drain(put, deleted)
	}
	tx.size, tx.keptSize = 0, 0
	return put, deleted
}

type anyLog[O any] interface {
	Keep()
	Undo(*DB)
	Drain(put, deleted *O)
}

// editLog is the edits of one table in the present batch. The first kept of them can no longer be undone.
type editLog[O any, K Key[K], V Object] struct {
	table *Table[O, K, V]
	edits []edit[K, V]
	kept  int
}

type edit[K, V any] struct {
	key       K
	old, next V
	// position keeps the edits of one key in order through a sort.
	position int
}

func (t *Table[O, K, V]) newLog() anyLog[O] { return &editLog[O, K, V]{table: t} }

func (t *Table[O, K, V]) logIn(tx *Tx[O]) *editLog[O, K, V] {
	return tx.logs[t.logPosition].(*editLog[O, K, V])
}

func (l *editLog[O, K, V]) add(key K, old, next V) {
	l.edits = append(l.edits, edit[K, V]{key, old, next, len(l.edits)})
}

func (l *editLog[O, K, V]) Keep() { l.kept = len(l.edits) }

func (l *editLog[O, K, V]) Undo(db *DB) {
	for _, e := range slices.Backward(l.edits[l.kept:]) {
		l.table.set(db, e.key, e.old)
	}
	l.edits = l.edits[:l.kept]
}

func (l *editLog[O, K, V]) Drain(put, deleted *O) {
	slices.SortFunc(l.edits, func(a, b edit[K, V]) int {
		if a.key == b.key {
			return a.position - b.position
		}
		return a.key.Compare(b.key)
	})
	var none V
	objects, stubs := l.table.List(put), l.table.List(deleted)
	for i, e := range l.edits {
		switch {
		case i+1 < len(l.edits) && l.edits[i+1].key == e.key:
			// A later edit supersedes it.
		case e.next != none:
			*objects = append(*objects, e.next)
		case e.old != none:
			*stubs = append(*stubs, l.table.Stub(e.old))
		}
	}
	// The next batch is likely to be as large, but the memory of a huge one should not be held on to.
	const maxReusedEdits = 1 << 15
	clear(l.edits)
	if cap(l.edits) > maxReusedEdits {
		l.edits = nil
	}
	l.edits, l.kept = l.edits[:0], 0
}
