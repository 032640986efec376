package process_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/layout"
)

const unknownTask = "the node's keeper was restarted, and cannot tell whether the task ran"

func TestTheNextKeeperRunsPostStopUnlessThatNeedsSecretsOnDisk(t *testing.T) {
	n := openNode(t)
	hooks := driver.Hooks{PostStop: scripts("echo after $COLOUR $(cat key) $PATH")}
	plain, secret := withHooks(1, idle, hooks), withHooks(2, idle, hooks)
	plain.Env = []string{"COLOUR=teal"}
	plain.Files = []driver.File{{Name: "key", Content: []byte("hush"), Mode: 0o600, Secret: true}}
	secret.Env, secret.Spec.Template.SecretEnv = []string{"TOKEN=hush"}, map[string]string{"TOKEN": "token"}
	tasks := []reports{n.run(plain).want(starting).want(running), n.run(secret).want(starting).want(running)}
	all := n.firstProcesses(2)
	state, err := os.ReadFile(layout.Dir(n.config.Dir).State())
	n.must(err)
	if text := string(state); strings.Contains(text, "hush") || strings.Contains(text, os.Getenv("PATH")) {
		t.Errorf("the state file has a secret, or the agent's environment: %q", text)
	}

	n.signal(syscall.SIGKILL, n.keeper())
	for _, task := range tasks {
		task.wantEnd(lost, keeperKilled)
	}
	n.wantAlive(false, all...)
	n.wantOutput(1, "after teal hush "+os.Getenv("PATH"))
	n.equal("files", n.files(1), "")
	n.wantOutput(2, "troupe: post_stop hook: not run after the keeper was killed: "+
		"the task's variables hold secrets, which are not kept on disk")
}

func TestAKeeperInACopiedDirectoryKillsNothingAndSaysThatTasksMayStillRun(t *testing.T) {
	original := openNode(t)
	original.run(withHooks(1, idle, driver.Hooks{PostStop: scripts("echo after")})).want(starting).want(running)
	sleeper := original.processes(1, 1)
	state, err := os.ReadFile(layout.Dir(original.config.Dir).State())
	original.must(err)

	t.Run("copy", func(t *testing.T) {
		n := newNode(t)
		n.newReader()
		n.must(os.WriteFile(layout.Dir(n.config.Dir).State(), state, 0o600))
		n.open()
		const reason = "the node's data directory is a copy, and the task belongs to the keeper of the original"
		if !n.rerun(1, original.Instance()).wantEnd(lost, reason).MayStillRun {
			t.Error("the copy says that the task has ended")
		}
		if !n.rerun(2, original.Instance()).wantEnd(lost, unknownTask).MayStillRun {
			t.Error("the copy says that a task which started after it was made has ended")
		}
		n.wantAlive(true, sleeper...)
		n.equal("output", n.output(1), "")
	})
}

func TestOnlyTheTasksOfKeepersThatWereCleanedUpAreKnownToHaveEnded(t *testing.T) {
	n := openNode(t)
	first := n.Instance()
	for range 2 {
		instance := n.Instance()
		n.signal(syscall.SIGKILL, n.keeper())
		n.eventually("there is a new keeper", func() bool { return n.Instance() != instance })
	}
	if n.rerun(1, first).wantEnd(lost, unknownTask).MayStillRun {
		t.Error("a task of a keeper whose processes were all killed may still run")
	}

	n.run(shell(2, idle))
	sleeper, instance := n.processes(2, 1), n.Instance()
	n.must(n.Close())
	n.must(os.Remove(n.config.KeeperList))
	n.must(os.RemoveAll(n.config.Dir))
	n.open()
	if !n.rerun(2, instance).wantEnd(lost, unknownTask).MayStillRun {
		t.Error("a keeper says that a task of a deleted directory has ended")
	}
	n.awaitDeath(sleeper...)
}

func TestTasksAreStoppedAndTheNodeRecoversIfItsDirectoryIsDeleted(t *testing.T) {
	n := openNode(t)
	task := n.run(shell(1, idle))
	sleeper, instance := n.processes(1, 1), n.Instance()
	n.must(os.RemoveAll(n.config.Dir))
	task.wantEnd(stopped, "the node's data directory was deleted")
	n.wantAlive(false, sleeper...)
	n.eventually("there is a new keeper", func() bool { return n.Instance() != instance })
	n.run(shell(2, "true")).wantEnd(succeeded, "")
}

func TestAProbeSaysWhyNoKeeperCanBeStarted(t *testing.T) {
	n := newNode(t)
	program := filepath.Join(t.TempDir(), "keeper")
	n.must(os.Symlink(self, program))
	n.config.KeeperCommand[0] = program
	n.newReader()
	n.must(n.Probe(n.ctx))
	n.known()
	n.must(n.Probe(n.ctx))
	n.must(os.Remove(program))
	keeper := n.keeper()
	n.signal(syscall.SIGKILL, keeper)
	n.awaitDeath(keeper)
	if err := n.Probe(n.ctx); err == nil || !strings.Contains(err.Error(), program+": no such file") {
		t.Errorf("got %v", err)
	}
	n.must(os.Symlink(self, program))
	n.eventually("the probe passes", func() bool { return n.Probe(n.ctx) == nil })
}

func TestAProbeNamesAKeeperThatIsFrozen(t *testing.T) {
	n := openNode(t)
	keeper := n.keeper()
	n.freeze(keeper)
	defer n.signal(syscall.SIGCONT, keeper)
	want := fmt.Sprintf("the node's keeper (process %d) does not answer", keeper.PID)
	if err := n.Probe(n.ctx); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v", err)
	}
}
