package staging

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/account"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/messages"
)

// Config says where a node's files come from, and where it keeps them.
type Config struct {
	Store      blob.Store
	JobOutputs blob.JobOutputs
	// Drivers are the node's, by name. Only Troupe's own for processes and containers are served.
	Drivers map[string]driver.Driver
	// CacheDir is the cache's alone. CacheBytes is its budget. Zero is 10 GiB, or a tenth of the disk if that is less.
	CacheDir   string
	CacheBytes int64
	// DropOutputs removes a task's directory once its outputs are stored. It is for a node that no other agent will
	// follow.
	DropOutputs bool
	// Logger may be nil.
	Logger hclog.Logger
}

// Stager implements [driver.Stager].
type Stager struct {
	config Config
	areas  map[string]*area
	cache  *cache
	spares *spares
	puts   *putBatcher
	// large bounds the storing of large outputs, which takes some buffers of the largest blob for each.
	large *semaphore.Weighted
	// Close ends ctx, and waits for background.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	mu sync.Mutex
	// busy has a channel for each task that a call is working on, which is closed when that returns.
	busy map[layout.Key]chan struct{}
	// staged has the inputs of the tasks that this stager has staged, and not tidied.
	staged map[layout.Key]*inputs
	// dropped has the trees of the tasks whose outputs were dropped, which cannot be collected again.
	dropped map[layout.Key]blob.ID
}

var _ driver.Stager = (*Stager)(nil)

const maxLargeStores = 4

// New returns a stager. It clears up after earlier ones in the background.
func New(config Config) *Stager {
	config.Logger = cmp.Or(config.Logger, hclog.NewNullLogger())
	s := &Stager{
		config: config, areas: map[string]*area{}, large: semaphore.NewWeighted(maxLargeStores),
		cache: newCache(config.Store, config.CacheDir, config.CacheBytes, config.Logger),
		busy:  map[layout.Key]chan struct{}{}, staged: map[layout.Key]*inputs{}, dropped: map[layout.Key]blob.ID{},
	}
	s.spares = &spares{room: s.cache.unused, files: map[spareKey][]*spare{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.puts = &putBatcher{ctx: s.ctx, store: config.Store, background: &s.background}
	for name, d := range config.Drivers {
		if user, able := d.(builtin.TaskDirUser); able {
			a := &area{tmpName: "tmp-" + rand.Text()}
			a.dir, a.defaultUser = user.TaskDirs()
			s.areas[name] = a
			// The list is made now, so that it has nothing of this stager's.
			leftovers := a.leftovers()
			s.background.Go(func() { s.removeAll(leftovers...) })
		}
	}
	return s
}

// Close removes the spare files. No other call may be under way.
func (s *Stager) Close() error {
	s.cancel()
	s.background.Wait()
	s.spares.clear()
	for _, a := range s.areas {
		s.removeAll(a.tmp())
	}
	return nil
}

// Serves implements [driver.Stager].
func (s *Stager) Serves(driver string) bool { return s.areas[driver] != nil }

// JobFiles returns the directories in which the ended tasks of jobs have left files of their own making. It leaves out
// any that has not been tidied, since that may hold a secret. It may be called after Close.
func (s *Stager) JobFiles() (dirs []string, problem error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.areas {
		keys, err := a.dir.JobTasksWithFiles()
		problem = cmp.Or(problem, err)
		for _, key := range keys {
			if s.staged[key] == nil {
				dirs = append(dirs, a.dir.Task(key))
			}
		}
	}
	slices.Sort(dirs)
	return dirs, problem
}

func (s *Stager) removeAll(paths ...string) {
	for _, path := range paths {
		if err := remove.All(path); err != nil {
			s.config.Logger.Warn("cannot remove files that no task needs", "error", err)
		}
	}
}

func (s *Stager) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// exclusively makes calls for one task take turns. One that was cancelled may not have returned when the next comes.
func (s *Stager) exclusively(ctx context.Context, key layout.Key, do func() error) error {
	done := make(chan struct{})
	for {
		s.mu.Lock()
		earlier := s.busy[key]
		if earlier == nil {
			s.busy[key] = done
		}
		s.mu.Unlock()
		if earlier == nil {
			break
		}
		<-earlier
	}
	defer close(done)
	defer s.locked(func() { delete(s.busy, key) })
	if err := ctx.Err(); err != nil {
		return err
	}
	return do()
}

// storeError is an error of the store or the way to it, and not of the node or the files.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

// classify makes an error a failure of the task, unless waiting may mend it.
func classify(ctx context.Context, err error) error {
	_, ofStore := errors.AsType[storeError](err)
	if err == nil || ctx.Err() != nil || ofStore && !errors.Is(err, blob.ErrGone) {
		return err
	}
	return &driver.StagingFailure{Err: err}
}

// area is the files of one driver.
type area struct {
	dir         layout.Dir
	defaultUser string
	tmpName     string
	serial      atomic.Uint64
}

func (a *area) staging() string { return string(a.dir) + "/staging" }

func (a *area) tmp() string { return a.staging() + "/" + a.tmpName }

// newPath returns a path that nothing has, and no task can reach.
func (a *area) newPath() string { return a.tmp() + "/" + strconv.FormatUint(a.serial.Add(1), 10) }

// makeTmp never brings back a driver's directory that was deleted.
func (a *area) makeTmp() error {
	for _, dir := range []string{a.staging(), a.tmp()} {
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

const listFormat = "%d-%d-%d"

func (a *area) listPath(key layout.Key) string {
	return a.staging() + "/" + fmt.Sprintf(listFormat, key.Service, key.Slot, key.ID)
}

// leftovers returns all that earlier agents left in the staging directory, except the lists of tasks that still have
// their directories.
func (a *area) leftovers() (paths []string) {
	entries, _ := os.ReadDir(a.staging()) // it is missing until a task has had inputs
	for _, entry := range entries {
		var key layout.Key
		_, err := fmt.Sscanf(entry.Name(), listFormat, &key.Service, &key.Slot, &key.ID)
		if err == nil {
			_, err = os.Lstat(a.dir.Task(key))
		}
		if err != nil {
			paths = append(paths, filepath.Join(a.staging(), entry.Name()))
		}
	}
	return paths
}

// ownerOf returns the user of a process, or nil for the agent's own. The driver of a container finds its user itself,
// in the image.
func (a *area) ownerOf(template *messages.TaskTemplate) (*filetree.Owner, error) {
	name := cmp.Or(template.User, a.defaultUser)
	if name == "" || template.Container != nil {
		return nil, nil
	}
	user, err := account.Find(name)
	if err != nil || user.Credential == nil {
		return nil, err
	}
	return &filetree.Owner{UID: int(user.Credential.Uid), GID: int(user.Credential.Gid)}, nil
}
