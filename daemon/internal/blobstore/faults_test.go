package blobstore

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/blob/disk"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/collect"
)

var seeds = flag.Uint64("seeds", 40, "how many seeds of faults to try")

var errDown = errors.New("the server is down")

// world is some servers on real disks, with a clock, a network and a registry that a seed drives.
type world struct {
	t       *testing.T
	random  *rand.Rand
	now     time.Time
	servers []*testServer
	made    int
	// jobs are by ID. snapshot has them and the servers.
	jobs     map[uint64]*job
	lastJob  uint64
	snapshot *registry.Snapshot
	// meanwhile, if set, happens once between a server's view of the registry and its use of that.
	meanwhile func()
	history   []string
}

type testServer struct {
	*Store
	name, dir string
	down, low bool
}

// job has a tree. Until that is reported, the registry knows only that a task is running.
type job struct {
	tree     []blob.Blob
	began    time.Time
	reported bool
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("%v\nafter %q", err, w.history)
	}
}

func (w *world) Snapshot() *registry.Snapshot { return w.snapshot }

func (w *world) CurrentSnapshot(context.Context) (*registry.Snapshot, error) {
	snapshot := w.snapshot
	if meanwhile := w.meanwhile; meanwhile != nil {
		w.meanwhile = nil
		meanwhile()
	}
	return snapshot, nil
}

func (w *world) commit() {
	objects := &plumbing.Objects{}
	for _, s := range w.servers {
		objects.Servers = append(objects.Servers, &plumbing.Server{Key: s.name, Name: s.name, Address: s.name, Voter: true})
	}
	for _, id := range slices.Sorted(maps.Keys(w.jobs)) {
		template := &messages.TaskTemplate{Outputs: []string{"out"}}
		if job := w.jobs[id]; job.reported {
			template.Inputs = []*messages.Input{{Tree: job.tree[0].ID[:]}}
		} else {
			objects.Tasks = append(objects.Tasks, &messages.Task{
				Service: id, Id: id, Revision: 1, Node: 1, State: messages.TaskState_TASK_STATE_RUNNING,
				CreatedAt: job.began.UnixNano(),
			})
		}
		spec := &messages.ServiceSpec{Name: fmt.Sprint("job", id), Template: template}
		objects.Services = append(objects.Services, &plumbing.Service{Id: id, Name: spec.Name, Revision: 1})
		objects.Revisions = append(objects.Revisions, &messages.Revision{Service: id, Number: 1, Spec: spec})
	}
	writer := registry.NewWriter()
	writer.Replay(&plumbing.Effects{Put: objects})
	_, w.snapshot = writer.EndBatch(1)
}

// link is the way to one server's disk.
type link struct{ to *testServer }

func (l link) Missing(ctx context.Context, ids []blob.ID) ([]blob.ID, error) {
	if l.to.down {
		return nil, errDown
	}
	return l.to.disk.Missing(ctx, ids)
}

func (l link) Put(ctx context.Context, blobs []blob.Blob) error {
	if l.to.down {
		return errDown
	}
	return l.to.disk.Put(ctx, blobs)
}

func (l link) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	if l.to.down {
		return errDown
	}
	return l.to.disk.Get(ctx, ids, use)
}

func (l link) List(ctx context.Context) ([]blob.ID, error) { return l.to.List(ctx, "") }

// start starts a server's store, or starts it again.
func (w *world) start(s *testServer) {
	space := func() (free, total int64, _ error) {
		if s.low {
			return 200 << 20, 10 << 30, nil
		}
		return 10 << 30, 10 << 30, nil
	}
	var err error
	s.Store, err = Open(Config{
		Disk: disk.Config{Dir: s.dir, Volatile: true, Now: func() time.Time { return w.now }, Space: space},
		Key:  s.name, TLS: func() *tls.Config { return nil }, Registry: w, Logger: hclog.NewNullLogger(),
	})
	w.must(err)
	s.connect = func(address string) peer {
		return link{w.servers[slices.IndexFunc(w.servers, func(s *testServer) bool { return s.name == address })]}
	}
	s.down = false
	s.Serve()
}

func (w *world) join() {
	w.made++
	s := &testServer{name: fmt.Sprint("s", w.made), dir: w.t.TempDir()}
	w.servers = append(w.servers, s)
	w.commit()
	w.start(s)
}

func (w *world) anyUp() *testServer {
	for {
		if s := w.servers[w.random.IntN(len(w.servers))]; !s.down {
			return s
		}
	}
}

func (w *world) allUp() bool {
	return !slices.ContainsFunc(w.servers, func(s *testServer) bool { return s.down })
}

// makeTree returns a manifest and its files. There are few different ones, so garbage is often wanted again.
func (w *world) makeTree() []blob.Blob {
	manifest := &messages.Manifest{}
	tree := make([]blob.Blob, 1)
	for _, name := range []string{"a", "b"} {
		file := blob.New(fmt.Append(nil, name, w.random.IntN(4)))
		tree = append(tree, file)
		manifest.Entries = append(manifest.Entries, &messages.ManifestEntry{
			Path: []byte(name), Size: int64(len(file.Data)), Blobs: [][]byte{file.ID[:]},
		})
	}
	data, err := proto.Marshal(manifest)
	w.must(err)
	tree[0] = blob.New(data)
	return tree
}

// send stores a tree as a client or a node does, and reports whether that worked.
func (w *world) send(tree []blob.Blob) bool {
	missing, err := w.anyUp().Missing(w.t.Context(), blob.IDs(tree))
	wanted := slices.DeleteFunc(slices.Clone(tree), func(b blob.Blob) bool { return !slices.Contains(missing, b.ID) })
	return err == nil && w.anyUp().Put(w.t.Context(), wanted) == nil
}

func (w *world) add(j *job) {
	w.lastJob++
	w.jobs[w.lastJob] = j
	w.commit()
}

// apply has a whole round of upkeep, and a minute, between the last use of the blobs and the commit.
func (w *world) apply() {
	if tree := w.makeTree(); w.send(tree) {
		w.now = w.now.Add(time.Minute)
		_ = w.anyUp().round(w.t.Context(), false) // It may fail while a server is down.
		w.add(&job{tree: tree, reported: true})
	}
}

func (w *world) anyJob() (uint64, *job) {
	if len(w.jobs) == 0 {
		return 0, &job{}
	}
	id := slices.Sorted(maps.Keys(w.jobs))[w.random.IntN(len(w.jobs))]
	return id, w.jobs[id]
}

func (w *world) upkeep() {
	for _, s := range slices.Clone(w.servers) {
		if !s.down {
			_ = s.round(w.t.Context(), false) // It may fail while a server is down.
		}
	}
}

// damage spoils or deletes a file of one server, at a time when the others have all that is needed.
func (w *world) damage() {
	for _, j := range w.jobs {
		if !j.reported {
			return
		}
	}
	if !w.allUp() {
		return
	}
	s := w.anyUp()
	packs, err := filepath.Glob(s.dir + "/*.pack")
	if w.must(err); len(packs) == 0 || len(w.servers) == 1 {
		return
	}
	w.upkeep()
	path := packs[w.random.IntN(len(packs))]
	if data, _ := os.ReadFile(path); len(data) > 0 {
		w.must(os.WriteFile(path, make([]byte, len(data)/(1+w.random.IntN(2))), 0o600))
	}
	s.damaged.Store(true)
	w.must(s.round(w.t.Context(), false))
}

func (w *world) remove() {
	leaving := w.servers[w.random.IntN(len(w.servers))]
	other := w.anyUp()
	if other == leaving || !w.allUp() {
		return
	}
	w.must(other.HandOver(w.t.Context(), leaving.name))
	w.servers = slices.DeleteFunc(w.servers, func(s *testServer) bool { return s == leaving })
	w.commit()
}

func (w *world) step() {
	steps := map[string]func(){
		"apply": w.apply, "upkeep": w.upkeep, "damage": w.damage, "remove a server": w.remove,
		"store outputs": func() {
			if j := (&job{tree: w.makeTree(), began: w.now}); w.send(j.tree) {
				w.add(j)
			}
		},
		"report": func() {
			_, j := w.anyJob()
			j.reported = true
			w.commit()
		},
		"remove jobs": func() {
			for range 2 {
				id, _ := w.anyJob()
				delete(w.jobs, id)
			}
			w.commit()
		},
		"minutes pass": func() { w.now = w.now.Add(collect.ShortWait + time.Minute); w.upkeep() },
		"hours pass":   func() { w.now = w.now.Add(collect.Wait + time.Minute); w.upkeep() },
		"upkeep from an old view": func() {
			w.now = w.now.Add(collect.Wait + time.Minute)
			w.meanwhile = func() {
				w.apply()
				w.now = w.now.Add(3 * collect.Wait)
			}
			w.upkeep()
		},
		"a disk fills or empties": func() { w.anyUp().low = w.random.IntN(2) == 0 },
		"stop": func() {
			if w.allUp() && len(w.servers) > 1 {
				w.anyUp().down = true
			}
		},
		"restart": func() { w.start(w.servers[w.random.IntN(len(w.servers))]) },
		"join": func() {
			if len(w.servers) < 4 {
				w.join()
			}
		},
	}
	name := slices.Sorted(maps.Keys(steps))[w.random.IntN(len(steps))]
	w.history = append(w.history, name)
	steps[name]()
}

// held lists a server's blobs without using them.
func (w *world) held(s *testServer) []blob.ID {
	ids, err := s.List(w.t.Context(), "")
	w.must(err)
	return ids
}

func (w *world) needed() (ids []blob.ID) {
	for _, j := range w.jobs {
		ids = append(ids, blob.IDs(j.tree)...)
	}
	return ids
}

func TestFaultsLoseNoBlobThatIsNeededAndLeaveNoGarbage(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0), jobs: map[uint64]*job{}}
			w.join()
			for range 150 {
				w.step()
				lost := w.needed()
				for _, s := range w.servers {
					lost = blob.Without(lost, w.held(s))
				}
				if len(lost) > 0 {
					w.must(fmt.Errorf("%d blobs are lost", len(lost)))
				}
			}

			for _, j := range w.jobs {
				j.reported = true
			}
			w.commit()
			for _, s := range w.servers {
				w.start(s)
			}
			for range 3 {
				w.now = w.now.Add(collect.Wait + time.Minute)
				for _, s := range w.servers {
					w.must(s.round(t.Context(), false))
				}
			}
			for _, s := range w.servers {
				w.must(s.disk.Get(t.Context(), w.needed(), blob.Blob.Check))
				if garbage := blob.Without(w.held(s), w.needed()); len(garbage) > 0 {
					w.must(fmt.Errorf("%s has kept %d blobs that nothing needs", s.name, len(garbage)))
				}
			}
		})
	}
}

func TestNothingIsDeletedWhileAManifestCannotBeRead(t *testing.T) {
	w := &world{t: t, random: rand.New(rand.NewPCG(1, 0)), now: time.Unix(1e9, 0), jobs: map[uint64]*job{}}
	w.join()
	s := w.servers[0]
	tree := w.makeTree()
	w.send(tree[1:])
	w.add(&job{tree: tree, reported: true})
	for range 3 {
		w.now = w.now.Add(collect.Wait + time.Minute)
		if err := s.round(t.Context(), false); !errors.Is(err, blob.ErrGone) {
			t.Errorf("the round ended with %v", err)
		}
	}
	w.send(tree[:1])
	w.must(s.Get(t.Context(), blob.IDs(tree), blob.Blob.Check))
}
