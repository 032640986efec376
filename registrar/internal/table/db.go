package table

import (
	"iter"
	"slices"
)

// Schema is the tables and indexes of a database. All must be declared before the first DB is made.
type Schema[O any] struct {
	indexes []AnyIndex
	tables  []anyTable[O]
}

// AnyIndex is an Index or a Table, of any type of key and value.
type AnyIndex interface{ newTree() anyTree }

// anyTable is the methods of a Table that do not depend on its types of key and object.
type anyTable[O any] struct {
	newLog     func() anyLog[O]
	replay     func(db *DB, put, deleted *O)
	appendEach func(db *DB, chunk **O) iter.Seq[int]
}

// DB is the rows of all of a schema's tables and indexes. It is for one goroutine at a time, even to read, unless
// it is frozen.
type DB struct{ trees []anyTree }

// NewDB returns an empty database that can be changed.
func (s *Schema[O]) NewDB() *DB {
	db := &DB{trees: make([]anyTree, len(s.indexes))}
	for i, index := range s.indexes {
		db.trees[i] = index.newTree()
	}
	return db
}

// All returns every *Table and *Index, for tests that must cover them all.
func (s *Schema[O]) All() []AnyIndex { return s.indexes }

// Freeze returns a copy that no later change shows in, and that any number of goroutines may read.
func (db *DB) Freeze() *DB { return db.copy(anyTree.freeze) }

// Thaw returns a copy that can be changed.
func (db *DB) Thaw() *DB { return db.copy(anyTree.thaw) }

func (db *DB) copy(copyTree func(anyTree) anyTree) *DB {
	trees := slices.Clone(db.trees)
	for i, tree := range trees {
		trees[i] = copyTree(tree)
	}
	return &DB{trees: trees}
}

// Replay applies a record or a chunk to a database. Either set of objects may be nil.
func (s *Schema[O]) Replay(db *DB, put, deleted *O) {
	for _, table := range s.tables {
		table.replay(db, put, deleted)
	}
}

// Chunks visits all the objects of a database, in sets of about the given encoded size.
func (s *Schema[O]) Chunks(db *DB, size int) iter.Seq[*O] {
	return func(yield func(*O) bool) {
		chunk, used := new(O), 0
		for _, table := range s.tables {
			for added := range table.appendEach(db, &chunk) {
				used += added
				if used < size {
					continue
				}
				if !yield(chunk) {
					return
				}
				chunk, used = new(O), 0
			}
		}
		if used > 0 {
			yield(chunk)
		}
	}
}
