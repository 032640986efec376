//go:build system

package postgres

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/statetest"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/postgrestest"
)

var shard = &plumbing.ShardKey{Namespace: "default", Service: "accounts", Shard: "shard/0"}

func open(t testing.TB, url string) *Store {
	t.Helper()
	store, err := Open(t.Context(), url, "cluster")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// write stores a record for alice that is the text of the sequence.
func write(t *testing.T, store *Store, sequence uint64) error {
	committed, err := store.Commit(t.Context(), &plumbing.CommitState{Shards: []*plumbing.ShardCommit{{
		Key: shard, Fence: &plumbing.Fence{Task: 1, Sequence: sequence},
		Writes: []*plumbing.StateWrite{{Identity: "alice", Record: fmt.Append(nil, sequence)}},
	}}})
	if err == nil && committed.Refusals[0] != "" {
		t.Fatal(committed.Refusals[0])
	}
	return err
}

func read(t *testing.T, store *Store) (string, error) {
	load := &plumbing.LoadState{Shards: []*plumbing.ShardLoad{{Key: shard, Identities: []string{"alice"}}}}
	loaded, err := store.Load(t.Context(), load)
	if err != nil {
		return "", err
	}
	return string(loaded.Records[0]), nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failsWith(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), postgrestest.Password) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t, "default_transaction_isolation=serializable")
	statetest.Run(t, func(t *testing.T) statetest.Fixture {
		url := server.NewDatabase()
		return statetest.Fixture{
			Store: open(t, url), Other: open(t, url), Reopen: func() actorstate.Store { return open(t, url) },
		}
	})
}

func BenchmarkState(b *testing.B) {
	server := postgrestest.Start(b)
	statetest.Benchmark(b, func(b *testing.B) actorstate.Store { return open(b, server.NewDatabase()) })
}

func TestACommitOutlastsACrashWhateverTheDefaults(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t, "synchronous_commit=off", "wal_writer_delay=10s")
	store := open(t, server.NewDatabase()+"&Synchronous_Commit=off&options=-c%20synchronous_commit%3Doff")
	for sequence := range uint64(3) {
		must(t, write(t, store, sequence+1))
	}
	server.Crash()
	// The first request finds its connection closed, and the second can make none.
	failsWith(t, write(t, store, 4), "the PostgreSQL database postgres at ")
	_, err := read(t, store)
	failsWith(t, err, "the PostgreSQL database postgres at ")

	server.Restart()
	if got, err := read(t, store); got != "3" {
		t.Errorf("after the crash the record is %q: %v", got, err)
	}
	must(t, write(t, store, 4))

	server.Restart("fsync=off")
	_, err = Open(t.Context(), server.URL("postgres"), "cluster")
	failsWith(t, err, "has fsync off")
}

func TestAStoreServesOnlyItsOwnDatabase(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	url := server.NewDatabase()
	store := open(t, url)
	must(t, write(t, store, 1))
	if got, err := read(t, open(t, url)); got != "1" {
		t.Errorf("opened again, it has %q: %v", got, err)
	}
	if store.Instance() != open(t, url).Instance() || store.Instance() == open(t, server.NewDatabase()).Instance() {
		t.Errorf("the instance %q does not tell this database from another of the same ID", store.Instance())
	}
	_, err := Open(t.Context(), url, "another")
	failsWith(t, err, "the state of another cluster")
	_, err = Open(t.Context(), strings.Replace(url, postgrestest.Password, postgrestest.Password+"x", 1), "cluster")
	failsWith(t, err, "password authentication failed")

	refusesAll := func(want string) {
		t.Helper()
		_, err := read(t, store)
		failsWith(t, err, want)
		failsWith(t, write(t, store, 2), want)
		if !errors.Is(err, ErrUnfit) {
			t.Errorf("%v is not ErrUnfit", err)
		}
	}
	must(t, postgrestest.Exec(url, "update troupe_store set format = 2"))
	refusesAll("of a newer Troupe")
	_, err = Open(t.Context(), url, "cluster")
	failsWith(t, err, "of a newer Troupe")
	must(t, postgrestest.Exec(url, "update troupe_store set format = 1"))

	// The connections stay open while the tables are dropped, and made again for another cluster.
	must(t, store.Drop(t.Context()))
	refusesAll("does not have the tables")
	other, err := Open(t.Context(), url, "another")
	must(t, err)
	defer other.Close()
	refusesAll("the state of another cluster")
	if got, err := read(t, other); got != "" || err != nil {
		t.Errorf("the other cluster has %q: %v", got, err)
	}
}
