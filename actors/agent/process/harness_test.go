package process_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/process"
	"github.com/troupe/troupe/messages"
)

const (
	running   = messages.TaskState_TASK_STATE_RUNNING
	succeeded = messages.TaskState_TASK_STATE_SUCCEEDED
	failed    = messages.TaskState_TASK_STATE_FAILED
	stopped   = messages.TaskState_TASK_STATE_STOPPED
	lost      = messages.TaskState_TASK_STATE_LOST

	// testTimeout only ends a test that would otherwise hang.
	testTimeout = time.Minute
	service     = 7
	// idle is a script that runs until it is killed, after it has printed its PID.
	idle = "echo $$; exec sleep 600"
	// loop is a script in which the shell stays, and acts on its traps.
	loop = "while :; do sleep 0.05; done 2>/dev/null"
)

var self, _ = os.Executable()

// TestMain lets the test binary act as the keeper, an agent, and a daemon.
func TestMain(m *testing.M) {
	var err error
	switch role := append(os.Args[1:], "")[0]; role {
	case "keeper":
		err = process.Keep(os.Args[2:])
	case "agent":
		err = fakeAgent(os.Args[2], os.Args[3], os.Args[4:])
	case "daemon":
		err = fakeDaemon(os.Args[2])
	default:
		os.Setenv("GORACE", "atexit_sleep_ms=0")
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// fakeAgent runs the scripts as tasks 1 and up, prints the instance, and waits to be killed.
func fakeAgent(dir, ephemeral string, scripts []string) error {
	d, err := process.New(process.Config{Dir: dir, Ephemeral: ephemeral, KeeperCommand: []string{self, "keeper"}})
	if err != nil {
		return err
	}
	if _, err := d.Open(context.Background()); err != nil {
		return err
	}
	for i, script := range scripts {
		launch := shell(uint64(i+1), script)
		if strings.HasPrefix(script, needsLease) {
			launch = leased(launch, 0)
			if err := d.Renew(context.Background(), time.Now().Add(time.Hour)); err != nil {
				return err
			}
		}
		if err := d.Run(context.Background(), launch, func(*messages.TaskStatus) {}); err != nil {
			return err
		}
	}
	// A signal brings a last renewal, after which the agent is killed (USR1) or frozen (USR2).
	last := make(chan os.Signal, 1)
	signal.Notify(last, syscall.SIGUSR1, syscall.SIGUSR2)
	go func() {
		fate := map[os.Signal]syscall.Signal{syscall.SIGUSR1: syscall.SIGKILL, syscall.SIGUSR2: syscall.SIGSTOP}[<-last]
		if d.Renew(context.Background(), time.Now().Add(shortLease)) == nil {
			_ = syscall.Kill(os.Getpid(), fate)
		}
	}()
	fmt.Println(d.Instance())
	_, _ = io.Copy(io.Discard, os.Stdin)
	return d.Shutdown(context.Background())
}

// fakeDaemon leaves an orphan in a session of its own, and prints its PID.
func fakeDaemon(kind string) error {
	cmd := exec.Command("sleep", "600")
	cmd.Stdout = os.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if kind != "marked" {
		cmd.Env = []string{"NOTHING=1"}
	}
	if kind == "graceful" {
		cmd.Path, cmd.Args = "/bin/sh", sh(saving("daemon"))
		cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	}
	var err error
	start := func() { err = cmd.Start() }
	if kind == "anonymous" {
		host.WithTag(math.MaxUint64, start)
	} else {
		start()
	}
	if err != nil || kind == "graceful" {
		return err
	}
	fmt.Println(cmd.Process.Pid)
	return nil
}

// daemon is a command that starts one. A bare one has none of the task's environment, and an anonymous one has reset
// its limits as well. A graceful one is bare, and runs the script of saving.
func daemon(kind string) string {
	return fmt.Sprintf("GORACE=atexit_sleep_ms=0 '%s' daemon %s", self, kind)
}

// saving is a script that makes a file once it is ready for TERM or USR1, and then takes a while to say that it has
// saved its work.
func saving(name string) string {
	return fmt.Sprintf("trap 'sleep 0.2 && echo %s saved; exit' TERM USR1; touch %[1]s; %s", name, loop)
}

func ref(id uint64) *messages.TaskRef {
	return &messages.TaskRef{Service: service, Slot: id % 10, Id: id}
}

func refs(ids ...uint64) (all []*messages.TaskRef) {
	for _, id := range ids {
		all = append(all, ref(id))
	}
	return all
}

func command(id uint64, argv ...string) driver.Launch {
	return driver.Launch{Task: ref(id), Attempt: 1, Argv: argv}
}

func shell(id uint64, script string) driver.Launch { return command(id, "/bin/sh", "-c", script) }

// withGrace gives a launch its own signal and grace.
func withGrace(launch driver.Launch, signal string, grace time.Duration) driver.Launch {
	policy := &messages.StopPolicy{Signal: signal, Grace: durationpb.New(grace)}
	launch.Spec = &messages.ServiceSpec{Template: &messages.TaskTemplate{Stop: policy}}
	return launch
}

// node is a directory, and the driver that was last opened on it.
type node struct {
	*process.Driver
	t      testing.TB
	ctx    context.Context
	config process.Config
	// owner is the process of the latest call of agent.
	owner int
}

// newNode opens no driver. Whatever runs on the node is ended with the test.
func newNode(t testing.TB) *node {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	n := &node{t: t, ctx: ctx, config: process.Config{
		Dir: filepath.Join(t.TempDir(), "node"), KeeperCommand: []string{self, "keeper"},
	}}
	n.config.KeeperList = filepath.Join(filepath.Dir(n.config.Dir), "keepers")
	t.Cleanup(func() {
		cancel()
		if n.Driver != nil {
			n.must(n.Close())
		}
		last, err := process.New(process.Config{Dir: n.config.Dir, KeeperCommand: []string{self, "keeper"}})
		n.must(err)
		n.must(last.Shutdown(context.Background()))
		if log := n.keeperLog(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") {
			t.Errorf("the keeper's log:\n%s", log)
		}
	})
	return n
}

func openNode(t testing.TB) *node {
	n := newNode(t)
	n.open()
	return n
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

// open makes a new driver, and returns what it knows as "1 held, 2".
func (n *node) open() string {
	n.t.Helper()
	var err error
	n.Driver, err = process.New(n.config)
	n.must(err)
	return n.known()
}

func (n *node) known() string {
	n.t.Helper()
	known, err := n.Open(n.ctx)
	n.must(err)
	var names []string
	for _, k := range known {
		names = append(names, fmt.Sprint(k.Task.Id)+map[bool]string{true: " held"}[k.Held])
	}
	return strings.Join(names, ", ")
}

// agent runs scripts from another process. It returns the instance, and a way to kill that process's group.
func (n *node) agent(scripts ...string) (instance string, kill func()) {
	n.t.Helper()
	cmd := exec.Command(self, append([]string{"agent", n.config.Dir, n.config.Ephemeral}, scripts...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	r, w, err := os.Pipe()
	n.must(err)
	cmd.Stdout = w
	cmd.Stderr = w
	cmd.ExtraFiles = []*os.File{nil, nil, nil, w}
	_, err = cmd.StdinPipe()
	n.must(err)
	n.must(cmd.Start())
	n.owner = cmd.Process.Pid
	w.Close()
	kill = func() {
		if cmd.ProcessState != nil {
			return
		}
		defer r.Close()
		n.must(syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL))
		_ = cmd.Wait()
		n.must(r.SetReadDeadline(time.Now().Add(testTimeout)))
		if _, err := io.Copy(io.Discard, r); err != nil {
			n.t.Errorf("something still holds the agent's pipe: %v", err)
		}
	}
	n.t.Cleanup(kill)
	line, err := bufio.NewReader(r).ReadString('\n')
	n.must(err)
	return strings.TrimSpace(line), kill
}

func (n *node) keeperLog() string {
	log, _ := os.ReadFile(layout.Dir(n.config.Dir).KeeperLog())
	return string(log)
}

// keeper is the latest that was started.
func (n *node) keeper() host.Process {
	n.t.Helper()
	starts := regexp.MustCompile(`started: pid=(\d+)`).FindAllStringSubmatch(n.keeperLog(), -1)
	if len(starts) == 0 {
		n.t.Fatalf("no keeper has started: %s", n.keeperLog())
	}
	return n.find(starts[len(starts)-1][1])
}

func (n *node) find(text string) host.Process {
	n.t.Helper()
	pid, err := strconv.Atoi(text)
	n.must(err)
	p, ok := host.Find(pid)
	if !ok {
		n.t.Fatalf("process %d does not exist", pid)
	}
	return p
}

func (n *node) taskDir(id uint64) string { return layout.Dir(n.config.Dir).Task(layout.KeyOf(ref(id))) }

// gate returns a command that waits, and a function that lets it go on.
func (n *node) gate() (wait string, open func()) {
	path := filepath.Join(n.t.TempDir(), "gate")
	n.must(syscall.Mkfifo(path, 0o600))
	return fmt.Sprintf("read gate < '%s'", path), func() { n.must(os.WriteFile(path, []byte("\n"), 0)) }
}

func (n *node) eventually(what string, condition func() bool) {
	n.t.Helper()
	for tick := time.Tick(2 * time.Millisecond); !condition(); {
		select {
		case <-tick:
		case <-n.ctx.Done():
			n.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func alive(p host.Process) bool { return host.Alive(p.PID, p.Start) }

// signal does not mind processes that have ended.
func (n *node) signal(signal syscall.Signal, processes ...host.Process) {
	for _, p := range processes {
		if alive(p) {
			_ = syscall.Kill(p.PID, signal)
		}
	}
}

// freeze returns once the processes have stopped.
func (n *node) freeze(processes ...host.Process) {
	n.t.Helper()
	n.signal(syscall.SIGSTOP, processes...)
	for _, p := range processes {
		n.eventually("a process has stopped", func() bool {
			now, _ := host.Find(p.PID)
			return now.Stopped || !alive(p)
		})
	}
}

func (n *node) awaitDeath(processes ...host.Process) {
	n.t.Helper()
	for _, p := range processes {
		n.eventually(fmt.Sprintf("process %d is dead", p.PID), func() bool { return !alive(p) })
	}
}

func (n *node) wantAlive(want bool, processes ...host.Process) {
	n.t.Helper()
	for i, p := range processes {
		if alive(p) != want {
			n.t.Errorf("process %d of %d: alive is %t, want %t", i+1, len(processes), !want, want)
		}
	}
}

// reports are the statuses of one call of Run.
type reports struct {
	n        *node
	statuses chan *messages.TaskStatus
}

func (n *node) run(launch driver.Launch) reports {
	n.t.Helper()
	r := reports{n, make(chan *messages.TaskStatus, 64)}
	n.must(n.Run(n.ctx, launch, func(status *messages.TaskStatus) { r.statuses <- status }))
	return r
}

// rerun is what a restarted agent does. The task fails if it is started.
func (n *node) rerun(id uint64, instance string) reports {
	n.t.Helper()
	launch := shell(id, "exit 99")
	launch.Instance = instance
	return n.run(launch)
}

func (r reports) next() *messages.TaskStatus {
	r.n.t.Helper()
	select {
	case status := <-r.statuses:
		return status
	case <-r.n.ctx.Done():
		r.n.t.Fatal("no status came")
		return nil
	}
}

// wantEnd waits for the final status, and checks it.
func (r reports) wantEnd(state messages.TaskState, reason string) *messages.TaskStatus {
	r.n.t.Helper()
	status := r.next()
	if status.State == running {
		status = r.next()
	}
	if status.State != state || status.Reason != reason {
		r.n.t.Fatalf("task %d ended as %v %q, want %v %q", status.Task.Id, status.State, status.Reason, state, reason)
	}
	if status.StartedAt == 0 && state != lost || status.EndedAt == 0 || status.EndedAt < status.StartedAt {
		r.n.t.Errorf("bad times in %v", status)
	}
	return status
}

// read returns lines until the reader is done, or has given count of them.
func (n *node) read(reader driver.LogReader, count int) (lines []*messages.LogLine) {
	n.t.Helper()
	for done := false; !done && (count < 0 || len(lines) < count); {
		batch, err := reader.Next(n.ctx)
		n.must(err)
		n.must(n.ctx.Err())
		lines = append(lines, batch.Lines...)
		done = batch.Done
	}
	return lines
}

// output is all that a task has written.
func (n *node) output(id uint64) string {
	n.t.Helper()
	reader := n.Logs(&messages.LogQuery{Service: service, Tasks: []uint64{id}})
	defer reader.Close()
	var text strings.Builder
	for _, line := range n.read(reader, -1) {
		text.Write(line.Text)
		if !line.Partial {
			text.WriteByte('\n')
		}
	}
	return text.String()
}

// processes waits for a task to print PIDs, one to a line.
func (n *node) processes(id uint64, count int) (all []host.Process) {
	n.t.Helper()
	n.eventually("the task has printed its PIDs", func() bool { return strings.Count(n.output(id), "\n") >= count })
	for _, pid := range strings.Fields(n.output(id))[:count] {
		all = append(all, n.find(pid))
	}
	return all
}

func (n *node) equal(what, got, want string) {
	n.t.Helper()
	if got != want {
		n.t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// runMany runs and forgets tasks as an agent would, and wants each to succeed.
func (n *node) runMany(first, count uint64, concurrency int, argv ...string) {
	var taken atomic.Uint64
	var workers sync.WaitGroup
	ended := make(chan *messages.TaskRef, count)
	for range concurrency {
		workers.Go(func() {
			ends := make(chan *messages.TaskStatus, 1)
			for i := taken.Add(1); i <= count; i = taken.Add(1) {
				err := n.Run(n.ctx, command(first+i-1, argv...), func(status *messages.TaskStatus) {
					if status.State.Ended() {
						ends <- status
					}
				})
				if err != nil {
					n.t.Error(err)
					return
				}
				end := <-ends
				ended <- end.Task
				if end.State != succeeded {
					n.t.Errorf("got %v", end)
				}
			}
		})
	}
	workers.Wait()
	close(ended)
	var all []*messages.TaskRef
	for task := range ended {
		all = append(all, task)
	}
	if err := n.Forget(n.ctx, all); err != nil {
		n.t.Error(err)
	}
}
