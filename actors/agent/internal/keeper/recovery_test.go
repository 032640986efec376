package keeper

import (
	"os"
	"slices"
	"testing"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

func TestReusedPIDsAreNotTakenForLeftovers(t *testing.T) {
	const base, session = 1 << 30, 1<<30 + 99 // beyond any real PID
	last := savedState{owner: &wire.Owner{Instance: "A", Session: session}, held: map[layout.Key]*wire.Held{}}
	for id := range uint64(4) {
		last.held[layout.Key{ID: id}] = &wire.Held{Process: &wire.Process{Pid: base + int64(id), Start: 5}}
	}
	leftovers := []host.Process{
		{PID: base, Group: base, Session: session, Start: 5},                 // a main process
		{PID: base + 10, Parent: base, Group: base + 10, Session: base + 10}, // its child, in a new session
		{PID: base + 11, Group: base + 1, Session: session},                  // in a group that lost its leader
	}
	unrelated := []host.Process{
		{PID: base + 2, Group: base + 2, Session: session, Start: 6}, // has a main process's number
		{PID: base + 12, Group: base + 2, Session: session},          // in that one's group
		{PID: base + 13, Group: base + 3, Session: base + 3},         // has a group's number
	}
	if got := last.leftovers(slices.Concat(leftovers, unrelated), nil); !slices.Equal(got, leftovers) {
		t.Errorf("got %+v", got)
	}
}

// recoveredKeeper is a keeper that has read the directory's state, and has no processes.
func recoveredKeeper(t *testing.T, dir layout.Dir) (*keeper, error) {
	if err := os.WriteFile(dir.Lock(), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	k, err := newKeeper(dir)
	if err == nil {
		t.Cleanup(k.state.close)
	}
	return k, err
}

func TestStateFileIsCompacted(t *testing.T) {
	dir := layout.Dir(t.TempDir())
	k, err := recoveredKeeper(t, dir)
	if err != nil {
		t.Fatal(err)
	}
	for id := range uint64(maxStaleRecords) {
		key := layout.Key{ID: id}
		k.attach(key, "")
		if id%1000 != 0 {
			k.forget([]*messages.TaskRef{key.Ref()})
		}
	}
	records, err := readRecords(dir.State())
	saved, _ := readState(dir.State())
	if held := saved.held; err != nil || len(records) > maxStaleRecords+20 || len(held) != len(k.held) {
		t.Errorf("%d records of %d tasks, want %d tasks: %v", len(records), len(held), len(k.held), err)
	}
}

func TestStateOfAnotherBootOrFormat(t *testing.T) {
	dir := layout.Dir(t.TempDir())
	writeState := func(version uint32) {
		running := &task{status: &messages.TaskStatus{State: messages.TaskState_TASK_STATE_RUNNING}}
		owner := &wire.Record{Kind: &wire.Record_Owner{Owner: &wire.Owner{Version: version, Boot: "earlier"}}}
		state := appendRecord(appendRecord(nil, owner), running.record())
		if err := os.WriteFile(dir.State(), state, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	writeState(wire.Version + 1)
	if _, err := recoveredKeeper(t, dir); err == nil {
		t.Error("a newer format was read")
	}
	writeState(wire.Version)
	k, err := recoveredKeeper(t, dir)
	if err != nil {
		t.Fatal(err)
	}
	if status := k.held[layout.Key{}].status; status.Reason != "the machine was restarted while the task ran" {
		t.Errorf("got %v", status)
	}
}

func TestAnOutdatedKeeperIsKnownByItsState(t *testing.T) {
	dir := layout.Dir(t.TempDir())
	owner := &wire.Owner{Version: wire.Version, Instance: "OLD", Boot: host.BootID(), Session: int64(os.Getpid())}
	state := appendRecord(nil, &wire.Record{Kind: &wire.Record_Owner{Owner: owner}})
	if err := os.WriteFile(dir.State(), state, 0o600); err != nil {
		t.Fatal(err)
	}
	if !IsOutdated(dir) {
		t.Error("a living keeper of an earlier release was not noticed")
	}
	if _, err := recoveredKeeper(t, dir); err != nil || IsOutdated(dir) {
		t.Errorf("the next keeper counts as outdated: %v", err)
	}
}
