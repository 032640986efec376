package audit

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/messages"
)

// Check names a checker. The number in a name is that of its guarantee in docs/reliability.md.
type Check string

// The checkers.
const (
	Durability   Check = "1 durability"
	Once         Check = "1 applied once"
	Reads        Check = "1 reads"
	Capacity     Check = "2 capacity"
	Observed     Check = "2 observed ends"
	Leases       Check = "2 leases"
	Slots        Check = "3 slots"
	Gangs        Check = "3 gangs"
	Concurrency  Check = "4 concurrency"
	Outcomes     Check = "4 outcomes"
	Convergence  Check = "4 convergence"
	Undisturbed  Check = "5 undisturbed"
	Reasons      Check = "6 reasons"
	Replies      Check = "7 replies"
	Bounds       Check = "7 bounds"
	Access       Check = "8 access"
	Files        Check = "9 files"
	Output       Check = "9 output"
	Data         Check = "10 data"
	Restores     Check = "restores"
	Rules        Check = "placement rules"
	Availability Check = "availability"
	Schedules    Check = "schedules"
	ProductError Check = "no errors logged"
)

// Violation is the first thing that a checker found wrong.
type Violation struct {
	Check Check
	At    time.Duration
	Text  string
}

func (v *Violation) String() string {
	return fmt.Sprintf("[%s] at %.3fs: %s", v.Check, v.At.Seconds(), v.Text)
}

// Config describes what is audited.
type Config struct {
	// Now is the true time, whatever any machine's clock says.
	Now         func() time.Duration
	NodeTimeout time.Duration
	// Clock reads a server's wall clock. Latest returns a time that no server's clock has passed yet.
	Clock  func(server string) time.Time
	Latest func() time.Time
	// Ticks lists, in order, the times of the only cron schedule that the workloads use.
	Ticks []time.Time
	// Note, if set, is given a line for each thing that happens to a task, a service or a node.
	Note func(format string, args ...any)
}

// Audit holds the checkers' own model of one cluster.
type Audit struct {
	Config
	// Violation is nil for as long as all is well.
	Violation *Violation
	// Seen counts the situations that were met, to show what a search has covered.
	Seen map[string]int

	// These mirror the registry. The slices are in order of ID, and active has the tasks that have not ended.
	version  uint64
	services []*service
	nodes    []*node
	pools    map[string]*pool
	secrets  map[string]bool
	volumes  map[volume]*node
	// serials tells a volume from an earlier one of the same name.
	serials map[volume]uint64
	tasks   map[uint64]*task
	active  []*task
	// changed has the tasks that the last record put.
	changed []*task
	// worked holds the services that have been ready at some time, and so may have satisfied another's `after`.
	worked map[string]bool
	// termBegan is when the writer last changed.
	writer    string
	termBegan time.Duration

	running  []*run
	machines map[string]*machine
	damages  []damage
	// These are keyed by machine. copies holds the periods in which a copy of the machine's agent ran.
	shuttingDown map[string]bool
	copies       map[string][]*trouble
	// attempts has the runs that the registry counts for a service's slot.
	attempts map[[2]uint64]uint32
	clients  clients
	data     data
	versions secretAccounts
}

// New returns the audit of a cluster that has stored nothing yet.
func New(config Config) *Audit {
	return &Audit{
		Config: config, Seen: map[string]int{}, pools: map[string]*pool{}, tasks: map[uint64]*task{},
		machines: map[string]*machine{},
		attempts: map[[2]uint64]uint32{}, shuttingDown: map[string]bool{}, copies: map[string][]*trouble{},
		worked: map[string]bool{}, secrets: map[string]bool{}, volumes: map[volume]*node{},
		serials: map[volume]uint64{}, data: data{copies: map[volume]location{}, givenUp: map[uint64]bool{}},
		clients: clients{
			receipts: map[string]uint64{}, digests: map[uint64]uint64{}, refused: map[string]bool{},
			closed: map[string]bool{},
		},
	}
}

// Fail records a violation, unless there has been one.
func (a *Audit) Fail(check Check, format string, args ...any) {
	if a.Violation == nil && a.applies(check) {
		a.Violation = &Violation{Check: check, At: a.Now(), Text: fmt.Sprintf(format, args...)}
	}
}

const (
	running   = messages.TaskState_TASK_STATE_RUNNING
	succeeded = messages.TaskState_TASK_STATE_SUCCEEDED
	failed    = messages.TaskState_TASK_STATE_FAILED
	lost      = messages.TaskState_TASK_STATE_LOST

	wantHold = messages.DesiredState_DESIRED_STATE_HOLD
	wantRun  = messages.DesiredState_DESIRED_STATE_RUN
	wantStop = messages.DesiredState_DESIRED_STATE_STOP
)
