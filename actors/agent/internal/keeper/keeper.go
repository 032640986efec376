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
	"github.com/troupe/troupe/actors/agent/internal/execio"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/internal/seats"
)

// checkInterval is how often the keeper checks that its directory still exists, and whether memory has run out.
const checkInterval = time.Second

type keeper struct {
	dir      layout.Dir
	log      hclog.Logger
	instance string
	self     host.Process
	lockFile fs.FileInfo
	devNull  *os.File
	// maxLive is how many tasks the limit on open files allows.
	maxLive int
	buffers bufferPool
	spares  spareDirs
	// largePipes is a semaphore of maxLargePipes places.
	largePipes chan struct{}
	// store has the output of tasks. It tells listener, the latest client, of each write without the keeper's lock.
	store    *tasklog.Store
	listener atomic.Pointer[clientConn]
	// expiring is held while expired output is deleted.
	expiring sync.Mutex
	// cgroups finds the keeper's cgroups on its first call. hasGroups is set once any task has had a cgroup.
	cgroups   func() (*cgroup.Tree, error)
	hasGroups atomic.Bool
	// removers is a semaphore that bounds how many requests remove files at once.
	removers chan struct{}
	// attached has the streams of the tasks that get their input, or their terminal, from a client.
	attached execio.Attachments
	// done is closed when it is time to exit.
	done chan struct{}

	// mu guards the fields below, and every task.
	mu    sync.Mutex
	state *stateFile
	held  map[layout.Key]*task
	// live counts the tasks that have not ended, and pruning the requests that are removing files.
	live, pruning int
	// queue has the tasks that wait to start, and forkJobs the other processes that do. queued wakes a fork thread.
	queue    []*task
	forkJobs []func()
	queued   *sync.Cond
	// seats has the tasks that were launched with a limit. Those that wait there are not in the queue yet.
	seats              seats.Gate[*task]
	seatCheckScheduled bool
	// young has the tasks that were started a moment ago and may end at once, oldest first.
	young []*task
	// awaitingYoung counts the fork threads that wait for one to exit. forkThreadReaps is set while such a thread
	// reaps. It looks at the queue next, so no other has to be woken for the first task there.
	awaitingYoung   int
	forkThreadReaps bool
	// ending has the tasks whose last processes are being killed.
	ending []*task
	// trees has every process tree by its tag. Each is also in forking until its leader has started, then in
	// leaders by that PID, and in leaderless once the leader has exited.
	trees      map[uint64]*procTree
	forking    map[*procTree]struct{}
	leaders    map[int]*procTree
	leaderless []*procTree
	lastTag    uint32
	orphans    orphanTable
	// checkScheduled is set while a timer is due to call checkEnding.
	checkScheduled bool
	lease          lease
	// earlierKeepers are still stopping their tasks. The tasks in awaitingVolumes start when those keepers are gone.
	earlierKeepers  []*wire.Owner
	awaitingVolumes []*task
	// overLimit has the tasks that use more memory than the new limit that they were given.
	overLimit map[*task]struct{}
	garbage   garbagePacer
	// oomKills is the machine's count of processes killed for memory, at the last check.
	oomKills uint64
	// resumedAt is when the keeper last got CONT, and terminatedAt when it first got TERM, which closes terminating.
	resumedAt, terminatedAt time.Time
	terminating             chan struct{}

	client *clientConn
	// exiting is set once no task will be started and no client admitted.
	exiting bool
	// ephemeral is a directory to remove at exit, except for the data in the directory volumes.
	ephemeral, volumes string
}

// Run is the keeper's main function. It takes over the process's children, signals and descriptors.
func Run(dir layout.Dir) error {
	first, err := wire.ConnFromFD(wire.FirstConn)
	if err != nil {
		return fmt.Errorf("the keeper is started by an agent, not by hand: %w", err)
	}
	signals := setUpProcess()

	lock := flock.New(dir.Lock())
	locked, err := lock.TryLock()
	if err != nil {
		return fmt.Errorf("cannot lock the keeper's directory: %w", err)
	}
	if !locked {
		return first.Send(&wire.Welcome{Version: wire.Version, Busy: true})
	}
	defer lock.Close()

	k, err := newKeeper(dir)
	if err != nil {
		return err
	}
	_ = os.Remove(dir.Socket()) // a dead keeper may have left one
	listener, err := wire.Listen(dir.Socket())
	if err == nil {
		// Other users may be able to pass through the directory, on the way to their tasks' own.
		err = os.Chmod(dir.Socket(), 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot listen for the agent: %w", err)
	}
	defer listener.Close()

	k.log.Info("started", "pid", k.self.PID, "instance", k.instance, "held", len(k.held))
	for range forkThreads {
		host.GoOnForkThread(k.runForkJobs)
	}
	go k.awaitEarlierKeepers()
	go k.serve(first)
	go k.accept(listener)
	k.mainLoop(signals)
	return k.exit()
}

func newKeeper(dir layout.Dir) (*keeper, error) {
	log := hclog.New(&hclog.LoggerOptions{Name: "keeper", Output: boundedFile{os.Stderr}})
	k := &keeper{
		dir: dir, log: log, instance: rand.Text()[:16], maxLive: taskLimit(), buffers: newBufferPool(),
		cgroups: sync.OnceValues(cgroup.Find), removers: make(chan struct{}, 2), done: make(chan struct{}),
		held: map[layout.Key]*task{}, trees: map[uint64]*procTree{}, forking: map[*procTree]struct{}{},
		leaders: map[int]*procTree{}, orphans: orphanTable{known: map[int]*orphan{}},
		overLimit: map[*task]struct{}{}, terminating: make(chan struct{}),
		lease: lease{holders: map[*task]stopRequest{}, overdue: map[*task]time.Duration{}},
	}
	k.store = tasklog.NewStore(dir, func(service uint64) { k.listener.Load().sendGrowth(service) })
	k.seats.Holds = k.holds
	k.spares.dir = dir
	if err := dir.RemoveSpares(); err != nil {
		return nil, err
	}
	k.largePipes = make(chan struct{}, maxLargePipes)
	k.queued = sync.NewCond(&k.mu)
	k.self, _ = host.Find(os.Getpid())
	if err := host.AdoptOrphans(); err != nil {
		k.log.Warn("processes that leave their task's group will outlive it", "error", err)
	}
	var err error
	if k.lockFile, err = os.Stat(dir.Lock()); err != nil {
		return nil, err
	}
	if k.devNull, err = os.Open(os.DevNull); err != nil {
		return nil, err
	}
	return k, k.recoverState()
}

// identity describes the keeper's own process.
func (k *keeper) identity() *wire.Process {
	return &wire.Process{Pid: int64(k.self.PID), Start: k.self.Start}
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

// mainLoop handles signals and makes the periodic checks, until it is time to exit.
func (k *keeper) mainLoop(signals signals) {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		// What a child's exit means depends on the signals that the keeper has had, so those are handled first.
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
			k.locked(func() { k.resumedAt = time.Now() })
		case <-ticker.C:
			k.locked(func() {
				k.recordStartTimes()
				k.checkMemory()
				k.garbage.check()
				if !k.exiting && !k.ownsDir() {
					k.stopAllAndExit("the node's data directory was deleted")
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

// after calls do with the lock, once a delay has passed.
func (k *keeper) after(delay time.Duration, do func()) *time.Timer {
	return time.AfterFunc(delay, func() { k.locked(do) })
}

func closed(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// ownsDir is false once the directory has been deleted, even if another has taken its name.
func (k *keeper) ownsDir() bool {
	now, err := os.Stat(k.dir.Lock())
	if err != nil {
		return !os.IsNotExist(err)
	}
	return os.SameFile(now, k.lockFile)
}

// exitIfDone is called after anything that may have removed the last reason to keep running.
func (k *keeper) exitIfDone() {
	if k.client == nil && len(k.held) == 0 {
		k.exiting = true
	}
	if k.exiting && k.live == 0 && k.pruning == 0 && !closed(k.done) {
		close(k.done)
	}
}

func (k *keeper) exit() error {
	k.store.Close()
	k.mu.Lock()
	client, ephemeral, volumes := k.client, k.ephemeral, k.volumes
	k.client = nil
	if k.ownsDir() {
		k.record(&wire.Record{Kind: &wire.Record_Closed{Closed: true}})
		_ = os.Remove(k.dir.Socket()) // the next keeper removes it otherwise
	}
	k.state.close()
	k.mu.Unlock()
	k.spares.sweep()

	if client != nil {
		client.close(false)
		<-client.gone
	}
	if ephemeral == "" {
		return nil
	}
	_, err := remove.Ephemeral(ephemeral, volumes)
	return err
}
