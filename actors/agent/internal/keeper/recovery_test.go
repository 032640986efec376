package keeper

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/troupe/troupe/actors/agent/internal/cgroup"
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
		{PID: base + 14, Parent: 1, Group: base + 14, Session: base + 10},    // an orphan in that session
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

func TestReusedSessionIDsAreNotTakenForLeftovers(t *testing.T) {
	const keeper, main, otherMain = 1 << 30, 1<<30 + 1, 1<<30 + 2 // beyond any real PID
	last := savedState{
		owner: &wire.Owner{Instance: "A", Session: keeper, Keeper: &wire.Process{Pid: keeper, Start: 4}},
		held: map[layout.Key]*wire.Held{
			{ID: 1}: {Process: &wire.Process{Pid: main, Start: 5}},
			{ID: 2}: {Process: &wire.Process{Pid: otherMain, Start: 5}},
		},
	}
	inTaskGroup := host.Process{PID: main + 10, Parent: 1, Group: otherMain, Session: keeper, Start: 9}
	for name, unrelated := range map[string][]host.Process{
		"the leader has the PID of a main process": {
			{PID: main, Group: main, Session: main, Start: 8},
			{PID: main + 10, Parent: 1, Group: main + 10, Session: main, Start: 9},
		},
		"the leader had that PID and is gone": {{PID: main + 10, Parent: 1, Group: main, Session: main, Start: 9}},
		"the leader has the keeper's PID":     {{PID: keeper, Group: keeper, Session: keeper, Start: 8}, inTaskGroup},
	} {
		if got := last.leftovers(unrelated, nil); len(got) > 0 {
			t.Errorf("%s: would kill %+v", name, got)
		}
	}
	unreaped := host.Process{PID: keeper, Group: keeper, Session: keeper, Start: 4, Zombie: true}
	if got := last.leftovers([]host.Process{unreaped, inTaskGroup}, nil); !slices.Contains(got, inTaskGroup) {
		t.Errorf("beside the dead keeper itself, got %+v", got)
	}
}

func TestAProcessIsKilledOnlyIfItsBootAndItsStartAreThoseRecorded(t *testing.T) {
	for _, c := range []struct {
		name, boot string
		startedAgo uint64
		want       syscall.Signal
	}{
		{"the same process", host.BootID(), 0, syscall.SIGKILL},
		{"the same PID and start after a reboot", "earlier", 0, syscall.SIGTERM},
		{"the same PID after a wrap", host.BootID(), 1, syscall.SIGTERM},
	} {
		t.Run(c.name, func(t *testing.T) {
			leader := exec.Command("sleep", "60")
			leader.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
			if err := leader.Start(); err != nil {
				t.Fatal(err)
			}
			pid := leader.Process.Pid
			recorded := &wire.Process{Pid: int64(pid), Start: host.StartOf(pid) - c.startedAgo}
			saved := savedState{
				owner: &wire.Owner{Instance: "A", Boot: c.boot, Session: recorded.Pid, Keeper: &wire.Process{}},
				held:  map[layout.Key]*wire.Held{{}: {Process: recorded}},
			}
			k := &keeper{cgroups: func() (*cgroup.Tree, error) { return nil, errors.ErrUnsupported }}
			k.endPreviousTasks(saved, false)
			_ = leader.Process.Signal(syscall.SIGTERM) // it may be dead already
			_ = leader.Wait()                          // the result is in ProcessState
			if got := leader.ProcessState.Sys().(syscall.WaitStatus).Signal(); got != c.want {
				t.Errorf("it died of signal %d, want %d", got, c.want)
			}
		})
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
