package table

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/troupe/troupe/registrar/internal/bplus"
)

type word string

var wordOrder = &bplus.Order[word]{Search: slices.BinarySearch[[]word], Width: 4}

func (word) Order() *bplus.Order[word] { return wordOrder }
func (w word) Compare(o word) int      { return cmp.Compare(w, o) }
func (w word) SameGroup(o word) bool   { return w[0] == o[0] }

type (
	file  = descriptorpb.FileDescriptorProto
	files = descriptorpb.FileDescriptorSet
)

var (
	schema     = &Schema[files]{}
	perPackage = NewIndex[word, int](schema)
	fileTable  = New(schema, Kind[files, word, *file]{
		List: func(o *files) *[]*file { return &o.File },
		Key:  func(f *file) word { return word(f.GetName()) },
		Stub: func(f *file) *file { return &file{Name: f.Name} },
		Derive: func(db *DB, old, next *file) {
			for sign, f := range map[int]*file{-1: old, 1: next} {
				if f != nil {
					perPackage.Set(db, word(f.GetPackage()), perPackage.Get(db, word(f.GetPackage()))+sign)
				}
			}
		},
	})
)

func newFile(name, pkg string) *file { return &file{Name: &name, Package: &pkg} }

func expect(t *testing.T, what string, got iter.Seq[*file], want string) {
	t.Helper()
	var words []string
	for f := range got {
		words = append(words, f.GetName()+"="+f.GetPackage())
	}
	if got := strings.Join(words, " "); got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestUndoTakesBackObjectsIndexesAndSizeToTheLastKeep(t *testing.T) {
	db := schema.NewDB()
	tx := schema.NewTx(db)
	fileTable.Put(tx, newFile("a", "p"))
	tx.Keep()
	size := tx.Size()
	fileTable.Put(tx, newFile("a", "q"))
	fileTable.Put(tx, newFile("b", "q"))
	fileTable.Delete(tx, newFile("a", ""))
	tx.Undo()

	expect(t, "the table", fileTable.Values(db), "a=p")
	if index := maps.Collect(perPackage.Rows(db)); !maps.Equal(index, map[word]int{"p": 1}) {
		t.Errorf("the index has %v", index)
	}
	if tx.Size() != size || tx.Changed() {
		t.Errorf("the size is %d, want %d with nothing changed", tx.Size(), size)
	}
}

func TestARecordHasTheLastEditOfEachObjectAndLeavesFrozenCopiesAlone(t *testing.T) {
	db := schema.NewDB()
	tx := schema.NewTx(db)
	fileTable.Put(tx, newFile("old", "p"))
	tx.EndBatch()
	before := db.Freeze()

	fileTable.Put(tx, newFile("b", "p"))
	fileTable.Put(tx, newFile("a", "p"))
	fileTable.Put(tx, newFile("b", "q"))
	fileTable.Delete(tx, fileTable.Get(db, "old"))
	fileTable.Delete(tx, fileTable.Get(db, "missing"))
	put, deleted := tx.EndBatch()
	expect(t, "put", slices.Values(put.File), "a=p b=q")
	expect(t, "deleted", slices.Values(deleted.File), "old=")

	replica := before.Thaw()
	schema.Replay(replica, put, deleted)
	expect(t, "the replica", fileTable.Values(replica), "a=p b=q")
	expect(t, "the frozen copy", fileTable.Values(before), "old=p")
}

func TestAGroupEndsWhereTheFirstPartOfTheKeyChanges(t *testing.T) {
	db := schema.NewDB()
	schema.Replay(db, &files{
		File: []*file{newFile("a1", ""), newFile("b1", ""), newFile("b2", ""), newFile("c1", "")},
	}, nil)
	expect(t, "the group", fileTable.Group(db, "b"), "b1= b2=")
	expect(t, "the rest of the group", fileTable.Group(db, "b2"), "b2=")
	expect(t, "the rest of the table", fileTable.From(db, "b2"), "b2= c1=")
}
