package storagetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

// tiny makes a few bytes take many pieces and transactions.
var tiny = layout.Limits{
	Piece:      4,
	Record:     layout.Budget{Pieces: 2, Bytes: 8},
	Checkpoint: layout.Budget{Pieces: 2, Bytes: 8},
}

// RunLayout tests the stored format, damage to it, and writers that die, on the KV of a new store.
func RunLayout(t *testing.T, open func(tb testing.TB) layout.KV) {
	for name, run := range map[string]func(stored){
		"format 1 is written as documented":               writesFormat1,
		"any missing or cut key is unreadable":            damageIsUnreadable,
		"a newer format is refused":                       newerFormat,
		"a small append is one transaction":               smallAppendIsOneTransaction,
		"a dead writer's pieces are never loaded, and go": deadWriters,
		"a loser's pieces go":                             losersPiecesGo,
		"a failed checkpoint's pieces go":                 failedCheckpointsPiecesGo,
	} {
		t.Run(name, func(t *testing.T) {
			s := stored{subject{TB: t}, open(t)}
			s.subject = s.writer(func(int) error { return nil })
			run(s)
		})
	}
}

// stored is a store together with the keys beneath it.
type stored struct {
	subject
	kv layout.KV
}

// writer returns another log on the same keys, which asks before each of its commits.
func (s stored) writer(before func(commit int) error) subject {
	log, err := layout.Open(s.Context(), &hooked{KV: s.kv, before: before}, tiny)
	s.must(err)
	return subject{s.TB, log}
}

type hooked struct {
	layout.KV
	before  func(commit int) error
	commits int
}

func (h *hooked) Commit(ctx context.Context, txn layout.Txn) (bool, error) {
	h.commits++
	if err := h.before(h.commits); err != nil {
		return false, err
	}
	return h.KV.Commit(ctx, txn)
}

func (s stored) dump(prefix string) (all []layout.Put) {
	s.must(s.kv.View(s.Context(), func(snapshot layout.Snapshot) error {
		return snapshot.Scan(layout.Range{From: prefix, To: prefix + "~"}, func(key string, value []byte) error {
			all = append(all, layout.Put{Key: key, Value: slices.Clone(value)})
			return nil
		})
	}))
	return all
}

func (s stored) tamper(txn layout.Txn) {
	txn.If = layout.Condition{Key: "no such key", Absent: true}
	_, err := s.kv.Commit(s.Context(), txn)
	s.must(err)
}

func (s stored) expectKeys(prefix string, want int) {
	s.Helper()
	if got := s.dump(prefix); len(got) != want {
		s.Fatalf("%d keys begin with %s, want %d: %q", len(got), prefix, want, got)
	}
}

// writeSample leaves keys of every kind.
func (s stored) writeSample() {
	s.append(0, 1, []byte("freed"))
	s.append(1, 2, []byte("a"))
	s.append(2, 10, []byte("bcdef"))
	s.append(10, 11, []byte("g"))
	s.checkpoint(1, []byte("hijkl"), nil)
}

func writesFormat1(s stored) {
	s.writeSample()
	var text strings.Builder
	for _, entry := range s.dump("") {
		fmt.Fprintf(&text, "%s %x\n", entry.Key, entry.Value)
	}
	// Writers are random, and each follows the first number of the value that names it.
	got := text.String()
	for _, entry := range slices.Concat(s.dump("checkpoint"), s.dump("log/0")) {
		got = strings.ReplaceAll(got, fmt.Sprintf("%x", entry.Value[8:16]), "<writer>")
	}
	const want = `checkpoint 0000000000000001<writer>0000000000000003
chunk/0000000000000001/<writer>/0000000000000000 0068696a6b
chunk/0000000000000001/<writer>/0000000000000001 016c
chunk/0000000000000001/<writer>/0000000000000002 01
format 31
log/0000000000000002 0000000000000001<writer>000000000000000061
log/000000000000000a 0000000000000002<writer>0000000000000002
log/000000000000000b 000000000000000a<writer>000000000000000067
log/head 000000000000000bfffffffffffffff4
piece/000000000000000a/<writer>/0000000000000000 0062636465
piece/000000000000000a/<writer>/0000000000000001 0166
`
	if got != want {
		s.Fatalf("the store holds\n%swant\n%s", got, want)
	}
}

func damageIsUnreadable(s stored) {
	s.writeSample()
	for _, entry := range s.dump("") {
		s.tamper(layout.Txn{Deletes: []layout.Range{{From: entry.Key, To: entry.Key + "\x00"}}})
		_, _, err := s.load(nil)
		s.fails("Load without "+entry.Key, err, storage.ErrUnreadable)

		s.tamper(layout.Txn{Puts: []layout.Put{{Key: entry.Key, Value: []byte{}}}})
		_, _, err = s.load(nil)
		s.fails("Load with an empty "+entry.Key, err, storage.ErrUnreadable)

		s.tamper(layout.Txn{Puts: []layout.Put{entry}})
		_, _, err = s.load(nil)
		s.must(err)
	}
}

func newerFormat(s stored) {
	s.writeSample()
	s.tamper(layout.Txn{Puts: []layout.Put{{Key: layout.FormatKey, Value: []byte("2")}}})
	_, err := layout.Open(s.Context(), &hooked{KV: s.kv, before: func(int) error { return errInjected }}, tiny)
	ExpectNewer(s, err)
	_, _, err = s.load(nil)
	ExpectNewer(s, err)
}

// ExpectNewer checks that err refuses data of a newer format.
func ExpectNewer(tb testing.TB, err error) {
	tb.Helper()
	if !errors.Is(err, storage.ErrUnreadable) || !strings.Contains(err.Error(), "written by a newer Troupe") {
		tb.Fatalf("got %v, want the refusal of a newer format", err)
	}
}

func smallAppendIsOneTransaction(s stored) {
	commits := 0
	s.writer(func(commit int) error { commits = commit; return nil }).append(0, 1, fill(1, tiny.Piece))
	if commits != 1 {
		s.Fatalf("the append took %d transactions", commits)
	}
}

func deadWriters(s stored) {
	dying := func() storage.Storage {
		return s.writer(func(commit int) error {
			if commit > 2 {
				return errInjected
			}
			return nil
		}).store
	}
	for _, version := range []uint64{1, 2, 3} {
		s.fails("Append", dying().Append(s.Context(), 0, headAt(version), fill(0, 40)), errInjected)
	}
	s.expectKeys("piece/", 12)
	s.expect(storage.Head{})
	s.append(0, 2, fill(2, 12))
	s.expectKeys("piece/", 3)

	s.fails("Append", dying().Append(s.Context(), 2, headAt(3), fill(0, 40)), errInjected)
	s.append(2, 3, nil)
	s.expectKeys("piece/", 3)

	for _, version := range []uint64{2, 3} {
		s.fails("Checkpoint", dying().Checkpoint(s.Context(), version, chunksOf(fill(0, 40))), errInjected)
	}
	s.expectKeys("chunk/", 8)
	s.expect(headAt(3), record(2, fill(2, 12)), record(3, nil))
	s.checkpoint(3, fill(3, 12))
	s.expect(headAt(3), chunk(3, fill(3, 12)))
	s.expectKeys("chunk/", 3)
	s.expectKeys("piece/", 0)
	s.expectKeys("log/0", 0)
}

func losersPiecesGo(s stored) {
	// The loser takes three commits, and the winner gets in before each of them in turn.
	for version := uint64(1); version <= 3; version++ {
		losing := func(win func()) storage.Storage {
			return s.writer(func(commit int) error {
				if commit == int(version) {
					win()
				}
				return nil
			}).store
		}
		loser := losing(func() { s.append(version-1, version, fill(version, 12)) })
		s.fails("Append", loser.Append(s.Context(), version-1, headAt(version), fill(0, 24)), storage.ErrMismatch)
		s.expectKeys("piece/", 3)

		loser = losing(func() { s.checkpoint(version, fill(version, 12)) })
		s.must(loser.Checkpoint(s.Context(), version, chunksOf(fill(0, 24))))
		s.expectKeys("chunk/", 3)
		s.expect(headAt(version), chunk(version, fill(version, 12)))
	}
}

func failedCheckpointsPiecesGo(s stored) {
	s.append(0, 1, nil)
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	err := s.store.Checkpoint(ctx, 1, func(yield func([]byte, error) bool) {
		if yield(fill(0, 20), nil) {
			s.expectKeys("chunk/", 4)
			cancel()
			yield(nil, nil)
		}
	})
	s.fails("Checkpoint", err, context.Canceled)
	s.expectKeys("chunk/", 0)
}

// LevelsOff checks that the size of a store's files stops growing under appends and checkpoints.
func LevelsOff(t *testing.T, store storage.Storage, size func() int64) {
	const rounds, perRound = 24, 1 << 20
	s, version := subject{t, store}, uint64(0)
	var early int64
	for round := 1; round <= rounds; round++ {
		for _, size := range []int{100, 3000, 50_000, perRound / 2} {
			s.append(version, version+1, fill(version, size))
			version++
		}
		s.checkpoint(version-1, fill(version, perRound/2))
		if round == rounds/4 {
			early = size()
		}
	}
	if late := size(); late > early+4*perRound {
		t.Fatalf("the store grew from %d to %d bytes, though what it holds did not", early, late)
	}
}
