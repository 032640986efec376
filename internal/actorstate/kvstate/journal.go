package kvstate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"
)

const (
	journalHead, journalPages = "journal", "j/"

	// A journal is folded into the keys at maxJournalPages, or before its latest values would overfill a transaction.
	maxJournalPages, maxFoldBytes = 64, 1 << 20
	// maxPageBytes is the largest write that goes to the journal.
	maxPageBytes = 384 << 10
	// changeBytes is what a change takes in a transaction besides its key and its value.
	changeBytes = 48
	// recentJournals is how many are remembered, for the views that are slightly behind the writer.
	recentJournals = 4
)

// WithJournal returns a KV that stores each small write as one value, a page of a journal, and folds the pages into
// the keys now and then. A key that has changed many times by then is written once. It is for a KV on which each key
// that is written costs much, as on etcd. Its writes must not overlap, and it draws random numbers.
//
// Folding changes nothing that a reader can see, so it leaves the root as it is.
func WithJournal(kv KV) KV { return &journaled{KV: kv} }

type journaled struct {
	KV
	// written is the journal after the last write, if that is known to have left the root as root.
	written *journal
	root    []byte

	mu     sync.Mutex
	recent []*journal
}

// journal is the pages that a head names. It never changes once others can see it.
type journal struct {
	// head is the number of pages in one byte, and then random bytes.
	head string
	// latest has the last value of each key in the pages, which is nil for one that was deleted.
	latest *btree.Map[string, []byte]
	// bytes is the size of those as a transaction.
	bytes int
}

func newJournal(head string) *journal {
	return &journal{head: head, latest: &btree.Map[string, []byte]{}}
}

// pageKeys lists the journal's pages, in order.
func (j *journal) pageKeys() (keys []string) {
	for n := 0; j.head != "" && n < int(j.head[0]); n++ {
		keys = append(keys, pageKey(n))
	}
	return keys
}

func pageKey(n int) string { return journalPages + string([]byte{byte(n)}) }

func (j *journal) add(changes []Pair) {
	for _, change := range changes {
		if old, replaced := j.latest.Set(change.Key, change.Value); replaced {
			j.bytes += len(change.Value) - len(old)
		} else {
			j.bytes += change.bytes()
		}
	}
}

func (p Pair) bytes() int { return changeBytes + len(p.Key) + len(p.Value) }

func (k *journaled) Write(ctx context.Context, root []byte, changes []Pair) (bool, error) {
	before, err := k.journalAt(ctx, root)
	if before == nil || err != nil {
		return false, err
	}
	k.written = nil
	size := 0
	for _, change := range changes {
		size += change.bytes()
	}
	// A whole journal is a small part of the quota.
	direct := int64(size) > min(maxPageBytes, k.Quota()/(4*maxJournalPages))
	pages := len(before.pageKeys())
	if pages > 0 && (direct || pages == maxJournalPages || before.bytes+size > maxFoldBytes) {
		if folded, err := k.KV.Write(ctx, root, before.fold()); err != nil || !folded {
			return false, err
		}
		before, pages = newJournal(""), 0
	}

	at := slices.IndexFunc(changes, func(change Pair) bool { return change.Key == RootKey })
	after, newRoot := before, changes[at]
	if !direct {
		changes = slices.Delete(changes, at, at+1)
		head := string([]byte{byte(pages + 1)}) + rand.Text()
		after = &journal{head: head, latest: before.latest.Copy(), bytes: before.bytes}
		after.add(changes)
		k.remember(after)
		changes = []Pair{{pageKey(pages), encodePage(changes, size)}, {journalHead, []byte(after.head)}, newRoot}
	}
	written, err := k.KV.Write(ctx, root, changes)
	if written && err == nil {
		k.written, k.root = after, newRoot.Value
	}
	return written, err
}

// journalAt returns nil if the root is another by now.
func (k *journaled) journalAt(ctx context.Context, root []byte) (found *journal, err error) {
	if k.written != nil && bytes.Equal(k.root, root) {
		return k.written, nil
	}
	err = k.KV.View(ctx, func(snapshot Snapshot) error {
		values, err := snapshot.Get([]string{RootKey})
		found = nil
		if err == nil && bytes.Equal(values[0], root) {
			found, err = k.read(snapshot)
		}
		return err
	})
	return found, err
}

// fold returns the changes that put the journal into the keys, and delete it.
func (j *journal) fold() []Pair {
	changes := []Pair{{journalHead, nil}}
	for _, key := range j.pageKeys() {
		changes = append(changes, Pair{key, nil})
	}
	j.latest.Scan(func(key string, value []byte) bool {
		changes = append(changes, Pair{key, value})
		return true
	})
	return changes
}

func (k *journaled) remember(j *journal) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.recent = append(k.recent, j)
	k.recent = slices.Delete(k.recent, 0, max(0, len(k.recent)-recentJournals))
}

func (k *journaled) recall(head string) *journal {
	k.mu.Lock()
	defer k.mu.Unlock()
	if i := slices.IndexFunc(k.recent, func(j *journal) bool { return j.head == head }); i >= 0 {
		return k.recent[i]
	}
	return nil
}

// read returns the journal of a snapshot.
func (k *journaled) read(snapshot Snapshot) (*journal, error) {
	values, err := snapshot.Get([]string{journalHead})
	if err != nil {
		return nil, err
	}
	j := newJournal(string(values[0]))
	if known := k.recall(j.head); known != nil || j.head == "" {
		return cmp.Or(known, j), nil
	}
	// The first pages are absent if another server had folded them when the writer added the next.
	pages, err := snapshot.Get(j.pageKeys())
	if err != nil {
		return nil, err
	}
	for _, page := range pages {
		changes, err := decodePage(bytes.Clone(page))
		if err != nil {
			return nil, err
		}
		j.add(changes)
	}
	k.remember(j)
	return j, nil
}

func (k *journaled) View(ctx context.Context, read func(Snapshot) error) error {
	return k.KV.View(ctx, k.throughJournal(read))
}

func (k *journaled) LongView(ctx context.Context, read func(Snapshot) error) error {
	return k.KV.LongView(ctx, k.throughJournal(read))
}

func (k *journaled) throughJournal(read func(Snapshot) error) func(Snapshot) error {
	return func(snapshot Snapshot) error {
		j, err := k.read(snapshot)
		if err != nil {
			return err
		}
		return read(journalSnapshot{snapshot, j.latest})
	}
}

// journalSnapshot has what is in the journal take the place of what is in the keys.
type journalSnapshot struct {
	keys   Snapshot
	latest *btree.Map[string, []byte]
}

func (s journalSnapshot) Get(keys []string) ([][]byte, error) {
	values, err := s.keys.Get(keys)
	if err != nil {
		return nil, err
	}
	for i, key := range keys {
		if value, found := s.latest.Get(key); found {
			values[i] = value
		}
	}
	return values, nil
}

func (s journalSnapshot) Scan(from, to string, limit int) ([]Pair, error) {
	var newer []Pair
	deleted := 0
	s.latest.Ascend(from, func(key string, value []byte) bool {
		if key < to && value == nil {
			deleted++
		} else if key < to {
			newer = append(newer, Pair{key, value})
		}
		return key < to
	})
	page, err := s.keys.Scan(from, to, limit+deleted)
	if err != nil {
		return nil, err
	}
	page = slices.DeleteFunc(page, func(pair Pair) bool {
		_, replaced := s.latest.Get(pair.Key)
		return replaced
	})
	page = append(page, newer...)
	slices.SortFunc(page, func(a, b Pair) int { return strings.Compare(a.Key, b.Key) })
	return page[:min(len(page), limit)], nil
}

func encodePage(changes []Pair, size int) []byte {
	// The first byte keeps a page without changes from being empty.
	page := append(make([]byte, 0, size), format)
	for _, change := range changes {
		page = append(binary.AppendUvarint(page, uint64(len(change.Key))), change.Key...)
		page = append(binary.AppendUvarint(page, uint64(len(change.Value))), change.Value...)
	}
	return page
}

// decodePage takes an absent page for one without changes.
func decodePage(page []byte) (changes []Pair, err error) {
	page = page[min(1, len(page)):]
	next := func() (field []byte) {
		length, size := binary.Uvarint(page)
		if size <= 0 || length > uint64(len(page)-size) {
			page, err = nil, errDamaged
			return nil
		}
		field, page = page[size:][:length], page[size:][length:]
		if length == 0 {
			return nil
		}
		return field
	}
	for len(page) > 0 {
		key := string(next())
		changes = append(changes, Pair{key, next()})
	}
	return changes, err
}
