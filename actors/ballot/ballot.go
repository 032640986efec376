// Package ballot decides when a new task may be placed: once every voter has said yes.
//
// Grants are all or nothing. If one voter says wait, what the others granted goes back at once, and
// the task is put to the vote again when that voter asks. Nothing here is stored. After a restart the
// same tasks are voted on again, and voters give the same grants.
package ballot

import (
	"cmp"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
)

// refusalPause keeps a task that the arbiter refused from going round and round until its
// reconciler has caught up.
const refusalPause = 10 * time.Millisecond

// Voter is an actor that answers each Ballot with Votes, and takes Release. It sends Reconsider to
// its parent, as itself, when it starts and when a wait may be over.
type Voter struct {
	Name string
	New  func() kit.Actor
}

// Voters returns the voters that every cluster has.
func Voters(registry registrar.Client) []Voter {
	return []Voter{
		{"after", func() kit.Actor { return &after{registry: registry} }},
		{"restore", func() kit.Actor { return &restore{registry: registry} }},
		{"pools", func() kit.Actor { return &pools{registry: registry} }},
		{"ports", func() kit.Actor { return &ports{registry: registry} }},
	}
}

// New returns the ballot. If several voters hold a task back, the first of them gives the reason.
func New(registry registrar.Client, broker *actor.PID, voters []Voter) kit.Actor {
	return &ballot{registry: registry, broker: broker, voters: voters}
}

type ballot struct {
	registry registrar.Client
	broker   *actor.PID
	voters   []Voter
	pids     []*actor.PID
	feed     *registrar.Feed

	dockets map[uint64]*docket
	turns   uint64
}

func (b *ballot) Start(c *kit.Context) {
	for _, voter := range b.voters {
		b.pids = append(b.pids, c.Spawn("voter-"+voter.Name, voter.New))
	}
	b.feed = b.registry.Subscribe(c, b)
}

func (b *ballot) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		b.feed.Deliver(c, message)
	case *plumbing.Reconsider:
		b.reconsider(c, message)
	case *plumbing.Return:
		b.takeBack(c, message)
	case *plumbing.Resume:
		if d := b.dockets[message.Service]; d != nil {
			d.resume()
			b.open(c, d)
		}
	case *plumbing.Resend:
		b.feed.Rebuild(c)
	case *plumbing.Explain:
		c.SendAs(c.Sender(), b.broker, b.explain(message))
	}
}

func (b *ballot) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	for _, d := range b.dockets {
		d.abandon()
	}
	b.dockets = make(map[uint64]*docket)
	for service := range snapshot.Services() {
		if _, all := snapshot.TaskCounts(service); all.Unplaced == all.HeldUnplaced {
			continue
		}
		d := b.docket(service.Id)
		for task := range snapshot.Tasks(service.Id, 0) {
			if task.Placeable() {
				d.add(task)
			}
		}
		b.open(c, d)
	}
}

func (b *ballot) Update(c *kit.Context, changes *plumbing.Changes) {
	// A deleted task is only its key, and so is not placeable either.
	for _, changed := range [][]*messages.Task{changes.Effects.Deleted.Tasks, changes.Effects.Put.Tasks} {
		for service, tasks := range messages.ByService(changed) {
			if b.dockets[service] == nil && !slices.ContainsFunc(tasks, (*messages.Task).Placeable) {
				continue
			}
			d := b.docket(service)
			for _, task := range tasks {
				if task.Placeable() {
					d.add(task)
				} else {
					d.remove(task.Id)
				}
			}
			b.open(c, d)
		}
	}
}

func (b *ballot) docket(service uint64) *docket {
	if b.dockets[service] == nil {
		b.dockets[service] = &docket{service: service, turn: b.nextTurn()}
	}
	return b.dockets[service]
}

func (b *ballot) nextTurn() uint64 {
	b.turns++
	return b.turns
}

// reconsider asks again by priority, and among equals first for whoever has waited longest for a yes.
func (b *ballot) reconsider(c *kit.Context, message *plumbing.Reconsider) {
	voter := slices.IndexFunc(b.pids, func(pid *actor.PID) bool { return pid.Equal(c.Sender()) })
	if voter < 0 {
		c.Log().Warn("refused a message from a voter that is not registered", "sender", c.Sender())
		return
	}
	var woken []*docket
	for _, service := range message.Services {
		if d := b.dockets[service]; d != nil {
			woken = append(woken, d)
		}
	}
	if message.All {
		for _, d := range b.dockets {
			woken = append(woken, d)
		}
	}
	snapshot := b.registry.Snapshot()
	priority := func(d *docket) uint32 { return snapshot.Spec(snapshot.Service(d.service)).GetPriority() }
	slices.SortFunc(woken, func(x, y *docket) int {
		return cmp.Or(cmp.Compare(priority(y), priority(x)), cmp.Compare(x.turn, y.turn))
	})
	for _, d := range woken {
		d.wake(voter)
		b.open(c, d)
	}
}

func (b *ballot) takeBack(c *kit.Context, returned *plumbing.Return) {
	snapshot, d := b.registry.Snapshot(), b.docket(returned.Service)
	release := &plumbing.Release{}
	for _, task := range returned.Tasks {
		release.Tasks = append(release.Tasks, task.Id)
		task = snapshot.Task(task.Service, task.Slot, task.Id)
		if task != nil && task.Placeable() {
			d.add(task).shelved = returned.Parked
		}
	}
	for _, pid := range b.pids {
		c.Send(pid, release)
	}

	switch {
	case returned.Parked:
		// What one task of a service cannot find, none can, unless each has its own node.
		service := snapshot.ServiceView(d.service)
		d.parked = service == nil || !service.MayBePinned()
	case !d.pause.Waiting():
		d.pause = c.After(refusalPause, func() { b.open(c, d) })
	}
	b.open(c, d)
}

func (b *ballot) explain(asked *plumbing.Explain) *plumbing.Explain {
	told := &plumbing.Explain{}
	for _, about := range asked.Explanations {
		explanation := &plumbing.Explanation{Service: about.Service, Detailed: about.Detailed}
		if d := b.dockets[about.Service]; d != nil {
			d.explain(explanation, b.voters)
		}
		if about.Detailed {
			explanation.Voters = verdictsOf(b.voters, explanation.Waits)
		}
		told.Explanations = append(told.Explanations, explanation)
	}
	if asked.Queues != nil {
		told.Queues = &messages.Queues{}
		for _, d := range b.dockets {
			told.Queues.BallotsWaiting += uint64(d.waiting)
		}
	}
	return told
}

// verdictsOf gives every voter a line. A task that several would hold back counts for the first.
func verdictsOf(voters []Voter, waits []*messages.Wait) (verdicts []*messages.VoterVerdict) {
	for _, voter := range voters {
		verdict := &messages.VoterVerdict{Voter: voter.Name}
		for _, wait := range waits {
			if wait.Stage == voter.Name {
				verdict.HeldBack, verdict.Reason = verdict.HeldBack+wait.Count, cmp.Or(verdict.Reason, wait.Reason)
			}
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts
}
