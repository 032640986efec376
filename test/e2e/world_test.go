package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/test/internal/program"
)

const deadline = program.Deadline

// fataler is a test or a script.
type fataler interface {
	Fatalf(format string, args ...any)
}

// world is a scratch directory in which troupe runs, with its own home and temporary directory.
type world struct {
	t       fataler
	dir     string
	env     []string
	started []*process
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	w := worldIn(t, dir)
	t.Cleanup(w.close)
	return w
}

func worldIn(t fataler, dir string) *world {
	w := &world{t: t, dir: dir}
	w.must(errors.Join(program.NoteSources(), os.Mkdir(w.path("home"), 0o700), os.Mkdir(w.path("tmp"), 0o700)))
	w.env = []string{
		"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"), "HOME=" + w.path("home"), "TMPDIR=" + w.path("tmp"),
		"TROUPE_DOCKER_HOST=off",
		"TROUPE_CONFIG=" + w.path("data/admin.yaml"), "GORACE=atexit_sleep_ms=0 halt_on_error=1 " + os.Getenv("GORACE"),
	}
	return w
}

func (w *world) must(err error) {
	if err != nil {
		w.t.Fatalf("%v", err)
	}
}

func (w *world) path(name string) string { return filepath.Join(w.dir, name) }

func (w *world) write(name, text string) {
	w.must(os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	w.must(os.WriteFile(w.path(name), []byte(text), 0o644))
}

func (w *world) lines(name string) []string { return program.Lines(w.path(name)) }

// files returns the size and time of each file beneath a directory.
func (w *world) files(dir string) map[string]string {
	found := map[string]string{}
	w.must(filepath.Walk(w.path(dir), func(path string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			found[path] = fmt.Sprint(info.Size(), info.ModTime())
		}
		return err
	}))
	return found
}

func (w *world) awaitLines(name string, count int) {
	w.await(fmt.Sprintf("%d lines in %s", count, name), func() bool { return len(w.lines(name)) >= count })
}

func (w *world) await(what string, done func() bool) { w.poll(10*time.Millisecond, what, done) }

// awaitCommand waits for a condition that runs troupe. It pauses between tries, so as not to take a core from the
// daemons that it waits for.
func (w *world) awaitCommand(what string, done func() bool) { w.poll(200*time.Millisecond, what, done) }

func (w *world) poll(rest time.Duration, what string, done func() bool) {
	program.Poll(w.fail, rest, what, done)
}

func (w *world) fail(format string, args ...any) {
	w.t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), w.transcript())
}

func (w *world) transcript() string {
	var text strings.Builder
	for _, p := range w.started {
		if p.running() || slices.Contains(p.cmd.Args, "--data-dir") {
			text.WriteString(p.String())
		}
	}
	return text.String()
}

// pids returns the process IDs that tasks have written to the file "pids".
func (w *world) pids() []int {
	var pids []int
	for field := range strings.FieldsSeq(strings.Join(w.lines("pids"), " ")) {
		pid, err := strconv.Atoi(field)
		w.must(err)
		pids = append(pids, pid)
	}
	return pids
}

func (w *world) awaitDeaths(pids []int) {
	for _, pid := range pids {
		w.await(fmt.Sprint("the end of process ", pid), func() bool { return !alive(pid) })
	}
}

func alive(pid int) bool { return program.Alive(pid) }

func (w *world) command(args ...string) *process {
	p := program.Prepare(w.fail, exec.Command(binary, args...))
	p.Cmd.Dir, p.Cmd.Env = w.dir, w.env
	return &process{Process: p, w: w, cmd: p.Cmd, stdout: &p.Stdout, stderr: &p.Stderr}
}

func (w *world) start(args ...string) *process { return w.command(args...).start() }

// run runs troupe to its end, and checks its exit status.
func (w *world) run(status int, args ...string) *process { return w.start(args...).exits(status) }

var devArgs = []string{
	"dev", "--data-dir", "data", "--listen", "127.0.0.1:0", "--name", "n1", "--cpu", "4", "--memory", "1GiB",
}

// dev starts a daemon, and returns once it is ready.
func (w *world) dev(args ...string) *process {
	return w.start(append(devArgs, args...)...).says("ready at")
}

// close ends whatever still runs. Tasks that a daemon has left behind are ended by another.
func (w *world) close() {
	orphans := false
	for _, p := range w.started {
		if p.running() {
			p.signal(syscall.SIGINT).wait()
		}
		if p.cmd.Args[1] == "dev" && strings.Contains(p.stderr.String(), "ready at") {
			orphans = !strings.Contains(p.stderr.String(), "stopped the tasks")
		}
		if strings.Contains(p.stderr.String(), "DATA RACE") {
			defer w.t.Fatalf("%s", p)
		}
	}
	if orphans {
		w.dev().signal(syscall.SIGINT).exits(0)
	}
}

// look returns what a command prints as JSON.
func look[T any](w *world, args ...string) T {
	var value T
	w.must(json.Unmarshal([]byte(w.run(0, append(args, "-o", "json")...).stdout.String()), &value))
	return value
}

// status and task have the JSON fields that the manual promises to scripts.
type status struct {
	Name, State                                  string
	Desired, Running, Waiting, Succeeded, Failed int
}

type task struct {
	ID, Service, Item, Node, State, Reason string
	Slot, Attempt, Restarts                int
	ExitCode                               *int `json:"exit_code"`
}

func (w *world) expectStatus(want status) {
	if got := look[status](w, "status", want.Name); got != want {
		w.t.Fatalf("the status is %+v, want %+v", got, want)
	}
}
