// Package keeper is the process that is the parent of all of a node's tasks, so that they, their
// output and their exit codes outlive the agent.
//
// It starts a task at most once while it holds it. It reports an end only after the task's other
// processes are gone and its output is stored. What it holds it also writes down, so that if it is
// killed, the next keeper can kill its orphans and report the ends that it had seen.
//
// Begin with task.go, for the life of a task. Each process that the keeper starts leads a family (family.go),
// whose orphans it recognises in strays.go and waits for in reap.go. A task with hooks or sidecars is run by
// ensemble.go. Shutdown.go tells a result from an interruption, and succession.go takes over from a dead keeper.
package keeper

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
)

const (
	// checkPause is how often the keeper looks whether its directory is still there, and whether memory has run out.
	checkPause = time.Second
	// lastWords is how long a client that is being left has to take its last news.
	lastWords = 2 * time.Second
)

type keeper struct {
	dir      layout.Dir
	log      hclog.Logger
	instance string
	self     host.Process
	lock     fs.FileInfo
	stdin    *os.File
	// maxLive is how many tasks the limit on open files allows.
	maxLive int
	buffers buffers
	// cgroups looks for them once, and hasGroups is set once any task has had one.
	cgroups   func() (*cgroup.Tree, error)
	hasGroups atomic.Bool
	// removers bounds the removals that run at once.
	removers chan struct{}
	// done is closed when it is time to exit.
	done chan struct{}

	// mu guards the rest, and every task. It is not held while forking, storing output or removing files.
	mu    sync.Mutex
	state *stateFile
	held  map[layout.Key]*task
	// live counts the tasks that have not ended, and prunes the requests that are being worked on.
	live, prunes int
	// queue has the tasks that wait for a forker, and ending those whose last processes are being killed.
	queue, ending []*task
	// families are by tag. Each is also in one of the other three: before its fork, by its leader's PID, or after that.
	families   map[uint64]*family
	unborn     map[*family]struct{}
	leaders    map[int]*family
	leaderless []*family
	lastTag    uint32
	// errands start the further processes of tasks.
	errands []func()
	// queued wakes a forker.
	queued *sync.Cond
	strays strays
	lease  lease
	// predecessors hold back the tasks that have volumes.
	predecessors predecessors
	// recheck is set while a timer is to look at the ending tasks again.
	recheck bool
	// overLimit has the tasks that use more than the memory that they are to be limited to.
	overLimit map[*task]struct{}
	// memoryKills is the machine's count of processes killed for memory, at the last check.
	memoryKills uint64
	// resumed is when the keeper last had CONT. Terminating is closed when it first has TERM, at terminatedAt.
	resumed, terminatedAt time.Time
	terminating           chan struct{}

	client *client
	// exiting is set once no task will be started and no client admitted.
	exiting bool
	// ephemeral is a directory to remove on the way out, but for the data in volumes.
	ephemeral, volumes string
}

// Run is the life of a keeper. It takes over the process: its children, signals and descriptors.
func Run(dir layout.Dir) error {
	first, err := wire.Adopt(wire.FirstConn)
	if err != nil {
		return fmt.Errorf("the keeper is started by an agent, not by hand: %w", err)
	}
	signals := takeOverProcess()

	lock := flock.New(dir.Lock())
	if mine, err := lock.TryLock(); err != nil {
		return fmt.Errorf("cannot lock the keeper's directory: %w", err)
	} else if !mine {
		return first.Send(&wire.Welcome{Version: wire.Version, Busy: true})
	}
	defer lock.Close()

	k, err := newKeeper(dir)
	if err != nil {
		return err
	}
	_ = os.Remove(dir.Socket()) // a dead keeper's, if any
	listener, err := wire.Listen(dir.Socket())
	if err == nil {
		// Other users may pass through the directory, to those of their tasks.
		err = os.Chmod(dir.Socket(), 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot listen for the agent: %w", err)
	}
	defer listener.Close()

	k.log.Info("started", "pid", k.self.PID, "instance", k.instance, "held", len(k.held))
	for range forkers {
		host.GoForker(k.forkQueued)
	}
	go k.awaitPredecessors()
	go k.serve(first)
	go k.accept(listener)
	k.watch(signals)
	return k.exit()
}

func newKeeper(dir layout.Dir) (*keeper, error) {
	k := &keeper{
		dir: dir, log: newLogger(), instance: rand.Text()[:16], maxLive: taskLimit(),
		buffers: newBuffers(), removers: make(chan struct{}, 2), done: make(chan struct{}), lease: newLease(),
		held: map[layout.Key]*task{}, families: map[uint64]*family{}, unborn: map[*family]struct{}{},
		leaders: map[int]*family{}, strays: strays{known: map[int]*stray{}}, overLimit: map[*task]struct{}{},
		cgroups: sync.OnceValues(cgroup.Find), terminating: make(chan struct{}),
	}
	k.queued = sync.NewCond(&k.mu)
	k.self, _ = host.Find(os.Getpid())
	if err := host.AdoptOrphans(); err != nil {
		k.log.Warn("processes that leave their task's group will outlive it", "error", err)
	}
	var err error
	if k.lock, err = os.Stat(dir.Lock()); err != nil {
		return nil, err
	}
	if k.stdin, err = os.Open(os.DevNull); err != nil {
		return nil, err
	}
	return k, k.succeed()
}

func (k *keeper) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err == nil {
			go k.serve(wire.NewConn(conn))
			continue
		}
		select {
		case <-k.done:
			return
		case <-time.After(time.Second):
			k.log.Warn("cannot accept a connection", "error", err)
		}
	}
}

// watch handles signals, and makes the regular checks, until it is time to exit.
func (k *keeper) watch(signals signals) {
	ticker := time.NewTicker(checkPause)
	defer ticker.Stop()
	for {
		// An exit is judged by the signals that the keeper has had, so those go first.
		child := signals.child
		if len(signals.terminate)+len(signals.resume) > 0 {
			child = nil
		}
		select {
		case <-child:
			k.locked(k.reap)
		case <-signals.terminate:
			k.locked(k.terminate)
		case <-signals.resume:
			k.locked(func() { k.resumed = time.Now() })
		case <-ticker.C:
			k.locked(func() {
				k.recordStarts()
				k.checkMemory()
				if !k.exiting && !k.ownsDir() {
					k.quit("the node's data directory was deleted")
				}
			})
		case <-k.done:
			return
		}
	}
}

func (k *keeper) locked(do func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	do()
}

// ownsDir is false once the directory has been deleted, even if another has taken its name.
func (k *keeper) ownsDir() bool {
	now, err := os.Stat(k.dir.Lock())
	if err != nil {
		return !os.IsNotExist(err)
	}
	return os.SameFile(now, k.lock)
}

// exitIfDone is called after whatever may have been the last reason to stay.
func (k *keeper) exitIfDone() {
	if k.client == nil && len(k.held) == 0 {
		k.exiting = true
	}
	if !k.exiting || k.live > 0 || k.prunes > 0 {
		return
	}
	select {
	case <-k.done:
	default:
		close(k.done)
	}
}

func (k *keeper) exit() error {
	k.mu.Lock()
	last, ephemeral, volumes := k.client, k.ephemeral, k.volumes
	k.client = nil
	if k.ownsDir() {
		k.record(&wire.Record{Kind: &wire.Record_Closed{Closed: true}})
		_ = os.Remove(k.dir.Socket()) // the next keeper would, too
	}
	k.state.close()
	k.mu.Unlock()

	if last != nil {
		last.dismiss(false)
		<-last.gone
	}
	if ephemeral == "" {
		return nil
	}
	_, err := layout.RemoveEphemeral(ephemeral, volumes)
	return err
}
