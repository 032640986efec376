//go:build system

package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/test/internal/program"
)

var labs atomic.Int32

// Lab is a scratch directory and a network bridge with machines on it. The test itself is on the bridge too, so the
// test and its commands reach every machine, even when the machines are partitioned from each other.
type Lab struct {
	T   *testing.T
	Dir string
	// Env is the environment of all that is started from now on.
	Env []string
	// Program is the troupe that commands run, and that new machines have. It begins as [Binary].
	Program string
	// ServerFlags are given to every server.
	ServerFlags []string

	number   int32
	machines []*Machine

	mu      sync.Mutex
	daemons []*program.Process
}

// New makes an empty lab, and has the test run in parallel with the others.
func New(t *testing.T) *Lab {
	t.Parallel()
	l := &Lab{T: t, Program: Binary(), number: labs.Add(1)}
	// The directory's path is kept short, because the paths of sockets in it are limited in length.
	l.Dir = filepath.Join(os.Getenv(rootVariable), fmt.Sprint(l.number))
	l.Must(errors.Join(os.Mkdir(l.Dir, 0o755), os.Mkdir(l.Path("home"), 0o700), os.Mkdir(l.Path("tmp"), 0o700)))
	l.Env = []string{
		"PATH=" + filepath.Dir(Binary()) + ":" + os.Getenv("PATH"), "HOME=" + l.Path("home"), "TMPDIR=" + l.Path("tmp"),
		"TROUPE_DOCKER_HOST=off",
	}
	t.Cleanup(l.close)
	l.feed(fmt.Sprintf("link add %[1]s type bridge\naddress add %s/24 dev %[1]s\nlink set %[1]s up\n", l.bridge(),
		l.Address()), "ip", "-batch", "-")
	return l
}

func (l *Lab) bridge() string { return fmt.Sprint("br", l.number) }

// Address is where the machines reach the test.
func (l *Lab) Address() string { return l.host(1) }

func (l *Lab) host(n int) string {
	return fmt.Sprintf("10.%d.%d.%d", 200+l.number/256, l.number%256, n)
}

func (l *Lab) close() {
	for _, m := range l.machines {
		m.PowerOff()
		l.feed("", "ip", "netns", "delete", m.namespace)
	}
	for _, p := range l.daemons {
		if text := p.Stderr.String(); strings.Contains(text, "DATA RACE") || strings.Contains(text, "panic:") {
			l.T.Errorf("%s", p)
		}
	}
	if l.T.Failed() {
		for _, p := range l.daemons {
			l.T.Log(p)
		}
	}
	l.feed("", "ip", "link", "delete", l.bridge())
	// What is still mounted goes with the namespace.
	_ = os.RemoveAll(l.Dir)
}

// Must fails the test if there is an error. A test that fails prints what its daemons said.
func (l *Lab) Must(err error) {
	if err != nil {
		l.T.Helper()
		l.T.Fatal(err)
	}
}

// feed runs a tool to its end, and returns its output.
func (l *Lab) feed(input, tool string, args ...string) string {
	p := l.Command(tool, args...)
	p.Cmd.Stdin = strings.NewReader(input)
	return p.Start().Exits(0).Stdout.String()
}

// Path returns the path of a file in the lab's directory, which all its machines share.
func (l *Lab) Path(name string) string { return filepath.Join(l.Dir, name) }

// Write writes a file, in which $LAB stands for the lab's directory.
func (l *Lab) Write(name, text string) {
	l.Must(os.MkdirAll(filepath.Dir(l.Path(name)), 0o755))
	l.Must(os.WriteFile(l.Path(name), []byte(strings.ReplaceAll(text, "$LAB", l.Dir)), 0o644))
}

// Lines returns the whole lines of a file, and none if there is no such file.
func (l *Lab) Lines(name string) []string { return program.Lines(l.Path(name)) }

// Await waits for a condition.
func (l *Lab) Await(what string, done func() bool) {
	program.Poll(l.T.Fatalf, 50*time.Millisecond, what, done)
}

// Command prepares any program to run beside the test, in the lab's directory.
func (l *Lab) Command(name string, args ...string) *program.Process {
	p := program.Prepare(l.T.Fatalf, exec.Command(name, args...))
	p.Cmd.Dir, p.Cmd.Env = l.Dir, l.Env
	return p
}

// Run runs troupe to its end beside the test, and checks its exit status.
func (l *Lab) Run(status int, args ...string) *program.Process {
	return l.Command(l.Program, args...).Start().Exits(status)
}

// Apply applies a job file, in which $LAB stands for the lab's directory.
func (l *Lab) Apply(text string, flags ...string) {
	l.Write("applied.yaml", text)
	l.Run(0, append([]string{"apply", "applied.yaml"}, flags...)...)
}

// Look runs troupe until it succeeds, and returns what it prints as JSON.
func Look[T any](l *Lab, args ...string) T {
	return AwaitLook(l, fmt.Sprint(args), func(T) bool { return true }, args...)
}

// AwaitLook runs troupe until it succeeds and its JSON is as wanted, which it returns.
func AwaitLook[T any](l *Lab, what string, wanted func(T) bool, args ...string) T {
	var value T
	var p *program.Process
	fail := func(format string, args ...any) { l.T.Fatalf("%s\n%s", fmt.Sprintf(format, args...), p) }
	program.Poll(fail, 300*time.Millisecond, what, func() bool {
		value, p = *new(T), l.Command(l.Program, append(args, "-o", "json")...).Start().Wait()
		return p.Cmd.ProcessState.Success() && json.Unmarshal([]byte(p.Stdout.String()), &value) == nil && wanted(value)
	})
	return value
}
