package results

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

const (
	liveNode, removedNode = 1, 2
	pageSize              = 700
)

// cluster has one job, each of whose tasks has printed "out TEXT" and left the file "file" with TEXT in it.
type cluster struct {
	messagesconnect.TroupeServiceClient
	blob.Memory
	t       *testing.T
	status  *messages.ServiceStatus
	dir     string
	notices strings.Builder

	mutex   sync.Mutex
	results []*messages.SlotResult
	texts   []string
	running bool
	calls   int
	got     []blob.ID
	// failOn is a blob that cannot be fetched for now.
	failOn blob.ID
}

func newCluster(t *testing.T, texts ...string) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), status: &messages.ServiceStatus{Id: 7, Namespace: "default", Name: "job"}}
	for slot, text := range texts {
		c.finish(uint64(slot), text)
	}
	return c
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) finish(slot uint64, text string) *messages.SlotResult {
	c.must(os.WriteFile(c.dir+"/file", []byte(text), 0o644))
	listing, err := filetree.List(c.dir, "file")
	c.must(err)
	trees, err := filetree.Store(c.t.Context(), &c.Memory, []*filetree.Listing{listing}, filetree.StoreOptions{})
	c.must(err)

	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.texts = append(c.texts, "out "+text)
	task := uint64(len(c.texts))
	result := &messages.SlotResult{
		Slot: slot, Serial: task, Task: task, Node: liveNode, State: messages.TaskState_TASK_STATE_SUCCEEDED,
		Item: fmt.Sprint("item", slot), EndedAt: int64(task),
		Result: &messages.TaskResult{OutputKept: true, StdoutBytes: int64(len("out " + text)), Files: trees[0][:]},
	}
	c.results = append(slices.DeleteFunc(c.results, func(r *messages.SlotResult) bool { return r.Slot == slot }), result)
	return result
}

func (c *cluster) Blobs() blob.Store { return c }

func (c *cluster) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	c.mutex.Lock()
	c.calls += min(len(ids), 1)
	c.mutex.Unlock()
	return c.Memory.Get(ctx, ids, func(b blob.Blob) error {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if b.ID == c.failOn {
			return errors.New("no server answered")
		}
		c.got = append(c.got, b.ID)
		return use(b)
	})
}

func (c *cluster) ListResults(_ context.Context, r *messages.ListResultsRequest) (*messages.ListResultsResponse, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	later := slices.DeleteFunc(slices.Clone(c.results), func(s *messages.SlotResult) bool { return s.Serial <= r.After })
	return &messages.ListResultsResponse{
		Results: later[:min(len(later), pageSize)], More: len(later) > pageSize, Ended: !c.running,
		Finished: uint64(len(c.results)), Nodes: map[uint64]string{liveNode: "n1", removedNode: "n2"},
	}, nil
}

func (c *cluster) ReadOutput(_ context.Context, r *messages.ReadOutputRequest) (*messages.ReadOutputResponse, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.calls++
	if r.Node == removedNode {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_REMOVED, "node n2 was removed")
	}
	reply := &messages.ReadOutputResponse{CaughtUp: true}
	for _, wanted := range r.Tasks {
		reply.Chunks = append(reply.Chunks, &messages.OutputChunk{
			Task: wanted.Task, Stream: messages.LogStream_LOG_STREAM_STDOUT, Data: []byte(c.texts[wanted.Task-1]),
		})
	}
	return reply, nil
}

func (c *cluster) fetcher() *Fetcher {
	return NewFetcher(c, console.New(&c.notices, &c.notices), c.dir+"/out", false)
}

// fetch expects an error with each of the texts, or none.
func (c *cluster) fetch(texts ...string) {
	c.t.Helper()
	c.calls, c.got = 0, nil
	err := c.fetcher().Fetch(c.t.Context(), c.status, Selection{})
	lacks := func(text string) bool { return !strings.Contains(fmt.Sprint(err), text) }
	if (err == nil) != (len(texts) == 0) || slices.ContainsFunc(texts, lacks) {
		c.t.Fatalf("got the error %v, want %q", err, texts)
	}
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, "out/job", name) }

func (c *cluster) expectFile(name, want string) {
	c.t.Helper()
	if got, err := os.ReadFile(c.path(name)); err != nil || string(got) != want {
		c.t.Errorf("%s has %q, want %q: %v", name, got, want, err)
	}
}

func (c *cluster) expectSlots(texts ...string) {
	c.t.Helper()
	for slot, text := range texts {
		c.expectFile(fmt.Sprint(slot, "/stdout"), "out "+text)
		c.expectFile(fmt.Sprint(slot, "/stderr"), "")
		c.expectFile(fmt.Sprint(slot, "/files/file"), text)
	}
}

func (c *cluster) expectNames(want string) {
	c.t.Helper()
	entries, err := os.ReadDir(c.path(""))
	c.must(err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if got := strings.Join(names, " "); got != want {
		c.t.Errorf("the job's directory has %q, want %q", got, want)
	}
}

func TestSlotsShareCallsAndAreFetchedOnce(t *testing.T) {
	var texts []string
	for slot := range pageSize + 50 {
		texts = append(texts, fmt.Sprint(slot))
	}
	c := newCluster(t, texts...)
	c.fetch()
	c.expectSlots(texts...)
	if c.calls > 9 {
		t.Errorf("there were %d calls", c.calls)
	}
	c.fetch()
	if c.calls > 0 {
		t.Errorf("the second fetch made %d calls", c.calls)
	}
}

func TestAFetchThatIsCutShortLeavesNoPartOfASlotAndResumes(t *testing.T) {
	c := newCluster(t, "first", "second")
	c.failOn = blob.Sum([]byte("second"))
	c.fetch("no server answered")
	c.expectNames(partialDir)
	c.failOn = blob.ID{}
	c.fetch()
	c.expectNames("0 1")
	c.expectSlots("first", "second")
	if slices.Contains(c.got, blob.Sum([]byte("first"))) {
		t.Error("a file was fetched twice")
	}
}

// A hard link stands for two names that differ only in case, on a file system that ignores it.
func TestAResumedFetchNoticesTwoNamesForOneFile(t *testing.T) {
	c := newCluster(t, "a")
	sizes := map[string]int64{"one": blob.MaxSize + 1, "two": blob.MaxSize + 2}
	source := t.TempDir()
	for name, size := range sizes {
		c.must(errors.Join(os.WriteFile(source+"/"+name, nil, 0o644), os.Truncate(source+"/"+name, size)))
	}
	listing, err := filetree.List(source, ".")
	c.must(err)
	trees, err := filetree.Store(t.Context(), &c.Memory, []*filetree.Listing{listing}, filetree.StoreOptions{})
	c.must(err)
	c.results[0].Result.Files = trees[0][:]
	c.failOn = blob.Sum(make([]byte, blob.MaxSize))
	c.fetch("no server answered")

	partial := c.path(partialDir + "/0-1-1/files")
	c.must(errors.Join(os.RemoveAll(partial+"/two"), os.Link(partial+"/one", partial+"/two")))
	c.failOn = blob.ID{}
	c.fetch()
	for name, size := range sizes {
		if data, err := os.ReadFile(c.path("0/files/" + name)); err != nil || int64(len(data)) != size {
			t.Errorf("%s has %d bytes, want %d: %v", name, len(data), size, err)
		}
	}
}

func TestWhatIsGoneIsNamedAfterTheRestIsFetched(t *testing.T) {
	c := newCluster(t, "a", "b", "c", "d", "e")
	c.Delete(blob.Sum([]byte("b")))
	c.results[2].Node = removedNode
	c.results[3].Expired = true
	c.fetch(`job slot 1 (item1): its files are missing: cannot get "files/file"`,
		"job slot 2 (item2): its output is missing", "n2 was removed", "job slot 3 (item3): its results have expired")
	c.expectNames("0 1.incomplete 2.incomplete 4")
	c.expectFile("1.incomplete/stdout", "out b")
	c.expectFile("2.incomplete/files/file", "c")

	c.must(c.Put(t.Context(), []blob.Blob{blob.New([]byte("b"))}))
	c.results[2].Node = liveNode
	c.results[3].Expired = false
	c.fetch()
	c.expectNames("0 1 2 3 4")
	c.expectSlots("a", "b", "c", "d", "e")

	// What was fetched in time is not missed.
	c.results[3].Expired, c.results[3].Task = true, 0
	c.fetch()
}

func TestOnlyItsOwnFilesAreReplaced(t *testing.T) {
	write := func(c *cluster, name, text string) {
		c.must(os.MkdirAll(filepath.Dir(c.path(name)), 0o755))
		c.must(os.WriteFile(c.path(name), []byte(text), 0o644))
		c.must(os.Chtimes(c.path(name), time.Time{}, time.Unix(1, 0)))
	}
	for name, want := range map[string]string{
		"0/notes": "0/notes\" was added", "0/files/sub/new": "was added", "0/files/file": "or changed",
		"0/task.json": "Troupe did not write it",
	} {
		c := newCluster(t, "old", "old")
		c.fetch()
		write(c, name, "own")
		c.finish(0, "new")
		c.finish(1, "new")
		c.fetch("job slot 0", want)
		c.expectFile(name, "own")
		c.expectFile("1/files/file", "new")
	}

	c := newCluster(t, "a", "b", "c")
	write(c, "0", "a file")
	write(c, "../elsewhere/task.json", "{}")
	c.must(os.Symlink("../elsewhere", c.path("1")))
	c.fetch("job/0 is in the way", "job/1 is in the way")
	c.expectFile("0", "a file")
	c.expectFile("1/task.json", "{}")

	c.status = &messages.ServiceStatus{Id: 8, Namespace: "other", Name: "job"}
	c.fetch("job/2 has the results of job")
}

func TestASlotThatHasLostAFileIsFetchedAgain(t *testing.T) {
	c := newCluster(t, "removed", "cut by a crash", "added to")
	c.fetch()
	info, err := os.Stat(c.path("1/stdout"))
	c.must(errors.Join(err, os.Remove(c.path("0/files/file")), os.Truncate(c.path("1/stdout"), 0),
		os.Chtimes(c.path("1/stdout"), time.Time{}, info.ModTime()), os.WriteFile(c.path("2/notes"), nil, 0o644)))
	c.fetch()
	c.expectSlots("removed", "cut by a crash", "added to")
	c.expectFile("2/notes", "")
}

func TestSlotsOfAnEarlierRunAreSetAsideUnlessTheUserChangedThem(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.fetch()
	c.must(os.WriteFile(c.path("2/notes"), nil, 0o644))
	c.results = c.results[:1]
	c.fetch()
	c.expectNames(".earlier 0 2")
	if kept, _ := filepath.Glob(c.path(".earlier/*/1/files/file")); len(kept) != 1 {
		t.Errorf("the files that were set aside are %v", kept)
	}
	for _, notice := range []string{"moved slot 1 of an earlier run", "also has slot 2 from an earlier run"} {
		if !strings.Contains(c.notices.String(), notice) {
			t.Errorf("it said: %s", &c.notices)
		}
	}
}

func TestFollowFetchesWhileTheJobRuns(t *testing.T) {
	c := newCluster(t, "a")
	c.running = true
	away := c.finish(1, "b")
	away.Node = removedNode
	ended, result := make(chan struct{}), make(chan error)
	go func() { result <- c.fetcher().Follow(t.Context(), []*messages.ServiceStatus{c.status}, ended) }()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if _, err := os.Stat(c.path("1.incomplete")); err == nil {
			break
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
	c.expectSlots("a")
	c.finish(1, "again")
	c.finish(2, "c")
	close(ended)
	c.must(<-result)
	c.expectNames("0 1 2")
	c.expectSlots("a", "again", "c")
}
