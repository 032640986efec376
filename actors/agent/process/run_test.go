package process_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/process"
	"github.com/troupe/troupe/messages"
)

func TestResults(t *testing.T) {
	n := openNode(t)
	for i, c := range []struct {
		script string
		state  messages.TaskState
		code   int32
		reason string
	}{
		{"true", succeeded, 0, ""},
		{"echo secret >&2; exit 3", failed, 3, "exit code 3"},
		{"kill -KILL $$", failed, 137, "killed by signal KILL"},
		{"kill -TERM 0", failed, 143, "killed by signal TERM"},
		{
			"echo first >&2; echo 'nope: not found' >&2; echo >&2; echo out; exit 127",
			failed, 127, "exit code 127: nope: not found",
		},
		{`printf 'a\377\033b' >&2; exit 126`, failed, 126, "exit code 126: a\ufffd b"},
		{"exit 127", failed, 127, "exit code 127"},
	} {
		r := n.run(shell(uint64(i+1), c.script))
		first := r.next()
		end := r.wantEnd(c.state, c.reason)
		if first.State != running || first.StartedAt != end.StartedAt ||
			end.ExitCode == nil || *end.ExitCode != c.code {
			t.Errorf("%s: got %v then %v, want exit code %d", c.script, first, end, c.code)
		}
	}
	if log := n.keeperLog(); strings.Contains(log, "secret") || strings.Contains(log, "nope") {
		t.Errorf("output reached the keeper's log: %s", log)
	}
}

func TestTasksThatCannotStart(t *testing.T) {
	n := openNode(t)
	dir := t.TempDir()
	n.must(os.WriteFile(dir+"/plain", []byte("#!/bin/sh\n"), 0o644))
	n.must(os.WriteFile(dir+"/bare", []byte("true\n"), 0o755))
	n.must(os.WriteFile(dir+"/exotic", []byte("#!/no/such/shell\n"), 0o755))
	for i, c := range []struct{ program, dir, reason string }{
		{"./nope", "", `cannot start "./nope": no such file or directory`},
		{"nope", "", `cannot start "nope": no such program on the task's PATH`},
		{"./plain", dir, `cannot start "./plain": permission denied`},
		{"plain", dir, `cannot start "plain": permission denied`},
		{"./bare", dir, `cannot start "./bare": exec format error; a script needs a first line such as #!/bin/sh`},
		{
			"./exotic", dir,
			`cannot start "./exotic": the interpreter that it names is missing: no such file or directory`,
		},
		{"sh", "/no/such", `cannot start "sh": working directory "/no/such": no such file or directory`},
		{"sh", "/bin/sh", `cannot start "sh": working directory "/bin/sh": not a directory`},
		{
			"sh", "..",
			`cannot start "sh": working directory "..": it leads out of the task's directory; give an absolute path`,
		},
		{"./a\x00", "", `cannot start "./a ": invalid argument; arguments and variables cannot contain a zero byte`},
	} {
		launch := command(uint64(i+1), c.program)
		launch.Dir = c.dir
		launch.Env = []string{"PATH=/bin:" + dir}
		if end := n.run(launch).wantEnd(failed, c.reason); end.ExitCode != nil {
			t.Errorf("%s has an exit code", c.program)
		}
	}
	large := command(19, "sh")
	large.Env = []string{"PATH=/bin", "KEY=" + strings.Repeat("x", 2<<20)}
	n.run(large).wantEnd(failed,
		`cannot start "sh": argument list too long; variables count too, so give a large value or secret under files`)
	n.run(command(20)).wantEnd(failed, "cannot start: the command is empty")
	end := n.run(command(21, strings.Repeat("é\xff", 50_000))).next()
	if len(end.Reason) > 400 || !utf8.ValidString(end.Reason) {
		t.Errorf("a reason of %d bytes: %.100q", len(end.Reason), end.Reason)
	}
}

func TestProgramsAndDirectories(t *testing.T) {
	n := openNode(t)
	dir, err := filepath.EvalSymlinks(t.TempDir())
	n.must(err)
	n.must(os.Mkdir(dir+"/tools", 0o755))
	// Written by a task: this process could still have it open, in a child that it is forking.
	n.run(shell(9, fmt.Sprintf(`cd '%s/tools'; printf '#!/bin/sh\npwd -P\n' > where; chmod +x where`, dir))).
		wantEnd(succeeded, "")
	own, err := filepath.EvalSymlinks(filepath.Dir(n.taskDir(9)))
	n.must(err)
	for i, c := range []struct{ program, dir, path, want string }{
		{"tools/where", dir, "", dir},
		{"where", dir, "/no/such:tools", dir},
		{"where", "", dir + "/tools", own + "/3-3"},
		{"where", "a/b", dir + "/tools", own + "/4-4/a/b"},
	} {
		launch := command(uint64(i+1), c.program)
		launch.Dir = c.dir
		launch.Env = []string{"PATH=" + c.path}
		n.run(launch).wantEnd(succeeded, "")
		n.equal("start directory", n.output(launch.Task.Id), c.want+"\n")
	}
}

func TestEnvironment(t *testing.T) {
	for name, c := range map[string]struct{ base, want []string }{
		"default": {nil, []string{"A=\xff", "B=2", "HOME=" + os.Getenv("HOME"), "PATH=" + os.Getenv("PATH")}},
		"given":   {[]string{"A=0", "C=3"}, []string{"A=\xff", "B=2", "C=3"}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.config.Env = c.base
			n.open()
			launch := command(1, "env")
			launch.Env = []string{"A=\xff", "B=2"}
			n.run(launch).wantEnd(succeeded, "")
			got := slices.Sorted(strings.SplitSeq(strings.TrimSpace(n.output(1)), "\n"))
			if _, set := os.LookupEnv("HOME"); !set {
				c.want = slices.DeleteFunc(c.want, func(pair string) bool { return pair == "HOME=" })
			}
			c.want = append(c.want, "TROUPE_KEEPER_MARK="+n.Instance()+".7.1.1")
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestRunStartsAHeldTaskOnce(t *testing.T) {
	n := openNode(t)
	wait, open := n.gate()
	launch := shell(1, "echo ran; "+wait)
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() {
			err := n.Run(n.ctx, launch, func(status *messages.TaskStatus) {
				if status.State != running {
					t.Errorf("a replaced function was told of %v", status)
				}
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	last := n.run(launch)
	n.must(n.Forget(n.ctx, refs(1))) // which does not apply to a running task
	open()
	last.wantEnd(succeeded, "")
	n.run(launch).wantEnd(succeeded, "")
	n.equal("output", n.output(1), "ran\n")

	n.must(n.Forget(n.ctx, refs(1)))
	n.run(shell(1, "echo again")).wantEnd(succeeded, "")
	n.equal("output of a forgotten task that was run again", n.output(1), "ran\nagain\n")
}

func TestLaunchForAnotherInstanceIsLost(t *testing.T) {
	n := openNode(t)
	const reason = "the node's keeper was restarted, and cannot tell whether the task ran"
	n.rerun(1, "another").wantEnd(lost, reason)
	n.rerun(1, n.Instance()).wantEnd(lost, reason)
}

func TestStop(t *testing.T) {
	n := openNode(t)
	stop := func(id uint64, signal string, grace time.Duration, reason string) {
		n.must(n.Stop(n.ctx, ref(id), driver.Stop{Signal: signal, Grace: grace, State: stopped, Reason: reason}))
	}

	wait, open := n.gate()
	polite := n.run(shell(1,
		`trap : USR1; (trap 'echo child; exit' USR1; echo $$; while :; do sleep 1; done) 2>/dev/null; `+wait))
	n.processes(1, 1)
	stop(1, "USR1", time.Hour, "first")
	stop(1, "KILL", 0, "second")
	n.eventually("the whole group has had the signal", func() bool { return strings.HasSuffix(n.output(1), "child\n") })
	open()
	if end := polite.wantEnd(stopped, "first"); end.GetExitCode() != 0 {
		t.Errorf("exit code %d after a graceful stop", end.GetExitCode())
	}

	deaf := n.run(shell(2, "trap '' TERM; "+idle))
	n.processes(2, 1)
	timeout := driver.Stop{Signal: "TERM", Grace: time.Millisecond, State: failed, Reason: "timed out"}
	n.must(n.Stop(n.ctx, ref(2), timeout))
	if end := deaf.wantEnd(failed, "timed out"); end.GetExitCode() != 137 {
		t.Errorf("exit code %d after the grace", end.GetExitCode())
	}

	n.run(shell(3, "exit 3")).wantEnd(failed, "exit code 3")
	stop(3, "TERM", 0, "too late")
	n.rerun(3, n.Instance()).wantEnd(failed, "exit code 3")
	stop(4, "TERM", 0, "not held")
	n.equal("known", n.known(), "1 held, 2 held, 3 held")
}

// Each stop lands somewhere between the queue and the exit, and the result must say which.
func TestStopRacesWithStartAndExit(t *testing.T) {
	n := openNode(t)
	var callers sync.WaitGroup
	ends := make(chan *messages.TaskStatus, 200)
	for id := range uint64(cap(ends)) {
		callers.Go(func() {
			err := n.Run(n.ctx, command(id, "true"), func(status *messages.TaskStatus) {
				if status.State.Ended() {
					ends <- status
				}
			})
			if err != nil {
				t.Error(err)
			}
		})
		callers.Go(func() {
			if err := n.Stop(n.ctx, ref(id), driver.Stop{Signal: "KILL", State: stopped}); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	for range cap(ends) {
		if end := (reports{n, ends}).next(); end.State != succeeded && end.State != stopped {
			t.Errorf("got %v", end)
		}
	}
}

func TestGroupEndsWithItsMainProcess(t *testing.T) {
	n := openNode(t)
	wait, open := n.gate()
	r := n.run(withGrace(shell(1, "echo $$; trap '' TERM; sleep 600 & echo $!; cat; "+wait),
		"TERM", 20*time.Millisecond))
	group := n.processes(1, 2)
	keeper := n.keeper()
	if group[0].Group != group[0].PID || group[0].Parent != keeper.PID || keeper.Session != keeper.PID {
		t.Errorf("the task is %+v and the keeper %+v", group[0], keeper)
	}
	open()
	r.wantEnd(succeeded, "")
	n.wantAlive(false, group...)
}

func TestForgetAndPrune(t *testing.T) {
	n := openNode(t)
	outside := t.TempDir()
	n.must(os.Chmod(outside, 0o555))
	n.run(shell(1, "echo kept; mkdir -p a/b; touch a/b/c; ln -s '"+outside+"' a/link; chmod 0 a/b; chmod 500 a .")).
		wantEnd(succeeded, "")
	second := n.run(shell(2, idle))
	sleeper := n.processes(2, 1)

	n.must(n.Forget(n.ctx, refs(1, 3)))
	n.equal("known", n.known(), "1, 2 held")
	n.equal("output", n.output(1), "kept\n")

	n.must(n.Prune(n.ctx, refs(1, 3)))
	n.equal("known", n.known(), "2 held")
	n.equal("the service's log", n.output(1), "kept\n")
	if info, err := os.Stat(outside); err != nil || info.Mode().Perm() != 0o555 {
		t.Errorf("pruning followed a link: %v", err)
	}

	n.must(n.Prune(n.ctx, refs(2)))
	second.wantEnd(stopped, "the task was removed")
	n.wantAlive(false, sleeper...)
	n.equal("known", n.known(), "")
	if _, err := os.Stat(filepath.Dir(n.taskDir(2))); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the service's directory is still there: %v", err)
	}
}

func TestOpenFileLimit(t *testing.T) {
	n := newNode(t)
	n.config.KeeperCommand = []string{"/bin/sh", "-c", `ulimit -Sn 32; ulimit -Hn 125; exec "$0" keeper "$1"`, self}
	n.open()
	for id := range uint64(30) {
		if status := n.run(shell(id, "ulimit -Sn; exec sleep 600")).next(); status.State != running {
			t.Fatalf("got %v", status)
		}
	}
	n.run(shell(30, "true")).wantEnd(failed,
		"cannot start: the node's limit on open files allows 30 tasks at once; raise it (ulimit -Hn)")
	n.eventually("a task has printed the original limit", func() bool { return n.output(29) == "32\n" })
}

func TestBadConfig(t *testing.T) {
	dir := t.TempDir()
	keeper := []string{self, "keeper"}
	for _, config := range []process.Config{
		{KeeperCommand: keeper},
		{Dir: dir + "/a"},
		{Dir: dir + "/a", KeeperCommand: keeper, Ephemeral: dir + "/b"},
		{Dir: dir + "/a", KeeperCommand: keeper, Ephemeral: "/"},
	} {
		if _, err := process.New(config); err == nil {
			t.Errorf("%+v was accepted", config)
		}
	}
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("a refused config made %v", made)
	}
	if process.Keep(nil) == nil {
		t.Error("the keeper ran without arguments")
	}
}
