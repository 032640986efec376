//go:build system

package system

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/troupe/troupe/test/internal/lab"
)

// editBolt changes a bucket of a bbolt file, whose own structure stays sound.
func editBolt(l *lab.Lab, file, bucket string, edit func(*bbolt.Bucket) error) {
	db, err := bbolt.Open(l.Path(file), 0o600, nil)
	l.Must(err)
	defer db.Close()
	l.Must(db.Update(func(tx *bbolt.Tx) error { return edit(tx.Bucket([]byte(bucket))) }))
}

func flipped(value []byte, at int) []byte {
	value = bytes.Clone(value)
	value[at] ^= 1
	return value
}

// tearLastCommit spoils the newer of a bbolt file's two meta pages, as a power cut in mid-write would.
func tearLastCommit(l *lab.Lab, file string) {
	const txidAt = 64
	data, err := os.ReadFile(l.Path(file))
	l.Must(err)
	newer := txidAt
	other := os.Getpagesize() + txidAt
	if binary.NativeEndian.Uint64(data[other:]) > binary.NativeEndian.Uint64(data[newer:]) {
		newer = other
	}
	l.Must(os.WriteFile(l.Path(file), flipped(data, newer), 0o600))
}

// killBetweenCommits kills a daemon at a moment when it has long written nothing to a bbolt file. A commit that was
// under way would have reused pages of the one before the last, which tearLastCommit needs whole. No power cut can
// tear the last commit after the next has begun.
func killBetweenCommits(l *lab.Lab, m *lab.Machine, file string) {
	read := func() []byte {
		data, err := os.ReadFile(l.Path(file))
		l.Must(err)
		return data
	}
	l.Await("a pause in the writes to "+file, func() bool {
		before := read()
		time.Sleep(400 * time.Millisecond)
		if !bytes.Equal(before, read()) {
			return false
		}
		m.Kill()
		if !bytes.Equal(before, read()) {
			m.Restart().Says("ready")
		}
		return !m.Daemon.Running()
	})
}

func TestDamagedEndOfAJournalStartsNoTaskTwice(t *testing.T) {
	const journal = "a1/journal.db"
	l := lab.New(t)
	l.ServerFlags = []string{"--node-timeout", "2m"}
	l.Servers("s1")
	agent := l.Agent("a1")
	checkCanaries, work := startCanaries(l), startLoggedJob(l)
	for range 3 {
		work.awaitRun(agent)
		killBetweenCommits(l, agent, journal)
		tearLastCommit(l, journal)
		agent.Restart().Says("ready")
	}

	work.awaitRun(agent)
	agent.Kill()
	editBolt(l, journal, "troupe", func(b *bbolt.Bucket) error {
		cursor := b.Cursor()
		cursor.Seek([]byte("log/head"))
		key, value := cursor.Prev()
		return b.Put(key, flipped(value, len(value)-1))
	})
	agent.Restart().Exits(2).Says("fails its checksum", "delete "+l.Path(journal))
	checkCanaries()

	l.Must(os.Remove(l.Path(journal)))
	agent.Restart().Says("ready")
	work.checkEachRanOnce()
	checkCanaries()
}

func TestServerWithADamagedCheckpointServesNothingAndIsReplaced(t *testing.T) {
	const (
		database = "s3/etcd/member/snap/db"
		pools    = 30
	)
	l := lab.New(t)
	servers := l.Servers("s1", "s2", "s3")
	client, victim := l.Client(servers...), servers[2]
	for n := range pools {
		_, err := client.Apply(t.Context(), bulky(n))
		l.Must(err)
	}
	// The key of a checkpoint is written when a cluster begins, and again once a checkpoint is whole.
	l.Await("a checkpoint to reach s3", func() bool {
		data, err := os.ReadFile(l.Path(database))
		l.Must(err)
		const key = "/troupe/checkpoint"
		return slices.ContainsFunc(bytes.Split(data, []byte(key))[1:], func(after []byte) bool {
			const valueOfThreeNumbers = "\x2a\x18"
			_, value, found := bytes.Cut(after[:48], []byte(valueOfThreeNumbers))
			return found && len(value) >= 8 && binary.BigEndian.Uint64(value) > 0
		})
	})
	victim.Daemon.Signal(syscall.SIGTERM).Exits(0)

	// The last piece is spoilt, so all the others have been loaded by the time that it is met.
	editBolt(l, database, "key", func(b *bbolt.Bucket) error {
		cursor := b.Cursor()
		for key, value := cursor.Last(); key != nil; key, value = cursor.Prev() {
			if bytes.Contains(value[:min(len(value), 32)], []byte("/troupe/chunk/")) {
				return b.Put(key, flipped(value, len(value)-1))
			}
		}
		return fmt.Errorf("%s has no checkpoint", database)
	})
	refused := victim.Restart().Exits(2).Says("fails its checksum", "troupe server rm")
	if strings.Contains(refused.Stderr.String(), "ready at") {
		t.Fatalf("it served:\n%s", refused)
	}

	l.Run(0, "server", "rm", "s3")
	l.Must(os.RemoveAll(l.Path("s3")))
	token := strings.TrimSpace(l.Run(0, "token", "create", "--role", "server").Stdout.String())
	victim.Launch("server", "--listen", victim.Address+":"+lab.Port, "--join", token).Says("ready at")
	expectBulk(l, victim, pools)
}
