package staging

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/messages"
)

// watchedStore counts what is asked of it, and lets a test step in before each call.
type watchedStore struct {
	blob.Memory

	mu      sync.Mutex
	fetches map[blob.ID]int
	puts    int
	before  func(ctx context.Context) error
}

func (w *watchedStore) intercept(before func(context.Context) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.before = before
}

func (w *watchedStore) enter(ctx context.Context, count func()) error {
	w.mu.Lock()
	before := w.before
	count()
	w.mu.Unlock()
	if before == nil {
		return nil
	}
	return before(ctx)
}

func (w *watchedStore) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	if err := w.enter(ctx, func() {}); err != nil {
		return err
	}
	return w.Memory.Get(ctx, ids, func(got blob.Blob) error {
		w.mu.Lock()
		w.fetches[got.ID]++
		w.mu.Unlock()
		return use(got)
	})
}

func (w *watchedStore) Put(ctx context.Context, blobs []blob.Blob) error {
	if err := w.enter(ctx, func() { w.puts++ }); err != nil {
		return err
	}
	return w.Memory.Put(ctx, blobs)
}

// mostFetches returns how often the blob that was fetched most often was.
func (w *watchedStore) mostFetches() (most int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, count := range w.fetches {
		most = max(most, count)
	}
	return most
}

type fakeDriver struct {
	driver.Driver
	dir layout.Dir
}

func (f fakeDriver) TaskDirs() (layout.Dir, string) { return f.dir, "" }

// node is a stager with its store.
type node struct {
	*Stager
	t      testing.TB
	store  *watchedStore
	dir    layout.Dir
	config Config
	tasks  uint64
}

func newNode(t testing.TB, changes ...func(*Config)) *node {
	dir := t.TempDir()
	t.Cleanup(func() { _ = remove.All(dir) }) // it may have directories that are shut
	return newNodeIn(t, dir, changes...)
}

func newNodeIn(t testing.TB, dir string, changes ...func(*Config)) *node {
	n := &node{t: t, store: &watchedStore{fetches: map[blob.ID]int{}}, dir: layout.Dir(dir)}
	n.config = Config{
		Store: n.store, CacheDir: dir + "/cache",
		Drivers: map[string]driver.Driver{
			messages.ProcessDriver: fakeDriver{dir: n.dir}, messages.DockerDriver: fakeDriver{dir: n.dir},
		},
	}
	for _, change := range changes {
		change(&n.config)
	}
	n.restart()
	return n
}

// restart stands for an agent that is killed, so the stager before is not closed yet.
func (n *node) restart() {
	stager := New(n.config)
	stager.background.Wait()
	n.Stager = stager
	n.t.Cleanup(func() { stager.Close() })
}

func shell(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("/bin/sh", "-ec", "umask 022; "+script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

// send stores the files that a script makes.
func (n *node) send(script string) []byte {
	n.t.Helper()
	dir := n.t.TempDir()
	defer remove.All(dir) //nolint:errcheck // the test fails later if anything is left
	shell(n.t, dir, script)
	listing, err := filetree.List(dir, ".")
	must(n.t, err)
	trees, err := filetree.Store(n.t.Context(), &n.store.Memory, []*filetree.Listing{listing}, filetree.StoreOptions{})
	must(n.t, err)
	return trees[0][:]
}

// template has the files that a script makes as its inputs.
func (n *node) template(script string, outputs ...string) *messages.TaskTemplate {
	return &messages.TaskTemplate{Inputs: []*messages.Input{{Path: ".", Tree: n.send(script)}}, Outputs: outputs}
}

type task struct {
	*node
	record    *messages.Task
	template  *messages.TaskTemplate
	dir       string
	namespace string
}

func (n *node) newTask(template *messages.TaskTemplate, inputs ...*messages.TaskInput) *task {
	n.tasks++
	record := &messages.Task{Service: 1, Slot: n.tasks, Id: n.tasks, Inputs: inputs}
	return &task{n, record, template, n.dir.Task(layout.KeyOf(record.Ref())), "default"}
}

func (k *task) spec() *messages.ServiceSpec {
	return &messages.ServiceSpec{Namespace: k.namespace, Template: k.template}
}

func (k *task) stage() error { return k.Stage(k.t.Context(), k.record, k.spec()) }

// run stages a task, and runs a script in its directory.
func (k *task) run(script string) string {
	k.t.Helper()
	must(k.t, k.stage())
	must(k.t, k.node.dir.MakeTask(layout.KeyOf(k.record.Ref())))
	return shell(k.t, k.dir, script)
}

func (k *task) end() *messages.TaskStatus {
	return &messages.TaskStatus{Task: k.record.Ref(), EndedAt: time.Now().UnixNano(), ExitCode: new(int32(0))}
}

func (k *task) tidy() {
	k.t.Helper()
	must(k.t, k.Tidy(k.t.Context(), k.end(), k.template))
}

// collect tidies, and returns the paths of the outputs.
func (k *task) collect() (string, error) {
	_ = k.Tidy(k.t.Context(), k.end(), k.template) // the agent only logs that
	tree, err := k.Collect(k.t.Context(), k.end(), k.template)
	if err != nil {
		return "", err
	}
	var paths []string
	err = filetree.Read(k.t.Context(), &k.store.Memory, []blob.ID{blob.ID(tree)}, func(_ int, e filetree.Entry) error {
		paths = append(paths, e.Path)
		return nil
	})
	return strings.Join(paths, " "), err
}

// left lists what the task's directory holds.
func (k *task) left() string {
	var paths []string
	err := filepath.WalkDir(k.dir, func(path string, _ fs.DirEntry, err error) error {
		if path != k.dir {
			paths = append(paths, path[len(k.dir)+1:])
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return "no directory"
	}
	must(k.t, err)
	return strings.Join(paths, " ")
}

func (n *node) packs() (paths []string, size int64) {
	paths, _ = filepath.Glob(n.config.CacheDir + "/*")
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return paths, size
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// expectFailure checks that an error ends the task, and what it says.
func expectFailure(t testing.TB, err error, words ...string) {
	t.Helper()
	if driver.AsStagingFailure(err) == nil {
		t.Errorf("this does not end the task: %v", err)
	}
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(err), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}

func expectRetry(t testing.TB, err, cause error) {
	t.Helper()
	if !errors.Is(err, cause) || driver.AsStagingFailure(err) != nil {
		t.Errorf("got %v, and want to try again after %v", err, cause)
	}
}
