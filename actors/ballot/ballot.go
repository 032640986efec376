package ballot

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seal"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
)

// refusalPause is the wait before something that was refused is tried again. Without it, a task that the arbiter
// refused would be polled again and again until its reconciler had caught up.
const refusalPause = 10 * time.Millisecond

// voterSpec describes a voter: an actor that answers each Ballot with Votes, and takes Release. It sends Reconsider to
// its parent, with itself as the sender, when it starts and when a wait may be over.
type voterSpec struct {
	name    string
	produce func() kit.Actor
}

// New returns the ballot, with Troupe's own voters and then the host's. If several hold a task back, the first of them
// gives the reason. The key opens secrets.
func New(registry registrar.Client, broker *actor.PID, key *seal.Key, hostVoters []voter.Voter) kit.Actor {
	voters := []voterSpec{
		builtin(explain.StageAfter, registry, func() rule { return &after{} }),
		builtin(explain.StageRestore, registry, func() rule { return &restore{} }),
		builtin(explain.StagePools, registry, func() rule { return &pools{} }),
		builtin(explain.StagePorts, registry, func() rule { return &ports{registry: registry} }),
		builtin(explain.StageSecrets, registry, func() rule { return &secrets{key: key} }),
	}
	for _, host := range hostVoters {
		produce := func() kit.Actor { return &customVoter{host: host, registry: registry} }
		voters = append(voters, voterSpec{host.Name, produce})
	}
	return &ballot{registry: registry, broker: broker, voters: voters}
}

type ballot struct {
	registry registrar.Client
	broker   *actor.PID
	voters   []voterSpec
	pids     []*actor.PID
	feed     *registrar.Feed

	backlogs map[uint64]*backlog
	// sequence is the source of each backlog's lastServed.
	sequence uint64
}

func (b *ballot) Start(c *kit.Context) {
	for _, voter := range b.voters {
		b.pids = append(b.pids, c.Spawn("voter-"+voter.name, voter.produce))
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
		if l := b.backlogs[message.Service]; l != nil {
			l.resume()
			b.pollIfDue(c, l)
		}
	case *plumbing.Resend:
		b.feed.Rebuild(c)
	case *plumbing.Explain:
		c.SendAs(c.Sender(), b.broker, b.explain(message))
	}
}

func (b *ballot) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	for _, l := range b.backlogs {
		l.cancel()
	}
	b.backlogs = make(map[uint64]*backlog)
	for service := range snapshot.Services() {
		if _, all := snapshot.TaskCounts(service); all.Unplaced == all.HeldUnplaced {
			continue
		}
		l := b.backlogOf(service.Id)
		for task := range snapshot.Tasks(service.Id, 0) {
			l.update(task)
		}
		b.pollIfDue(c, l)
	}
}

func (b *ballot) Update(c *kit.Context, changes *plumbing.Changes) {
	// A deleted task is only its key, and so is not placeable either.
	for _, changed := range [][]*messages.Task{changes.Effects.Deleted.Tasks, changes.Effects.Put.Tasks} {
		for service, tasks := range messages.ByService(changed) {
			if b.backlogs[service] == nil && !slices.ContainsFunc(tasks, (*messages.Task).Placeable) {
				continue
			}
			l := b.backlogOf(service)
			for _, task := range tasks {
				l.update(task)
			}
			b.pollIfDue(c, l)
		}
	}
}

func (b *ballot) backlogOf(service uint64) *backlog {
	if b.backlogs[service] == nil {
		b.sequence++
		b.backlogs[service] = &backlog{service: service, lastServed: b.sequence}
	}
	return b.backlogs[service]
}

// reconsider polls services again: by priority, and among equals first the one that has waited longest for a yes.
func (b *ballot) reconsider(c *kit.Context, message *plumbing.Reconsider) {
	voter := slices.IndexFunc(b.pids, func(pid *actor.PID) bool { return pid.Equal(c.Sender()) })
	if voter < 0 {
		c.Log().Warn("refused a message from a voter that is not registered", "sender", c.Sender())
		return
	}
	var woken []*backlog
	if message.All {
		woken = slices.Collect(maps.Values(b.backlogs))
	}
	for _, service := range message.Services {
		if l := b.backlogs[service]; l != nil {
			woken = append(woken, l)
		}
	}
	snapshot := b.registry.Snapshot()
	priority := func(l *backlog) uint32 { return snapshot.SpecOf(l.service).GetPriority() }
	slices.SortFunc(woken, func(x, y *backlog) int {
		return cmp.Or(cmp.Compare(priority(y), priority(x)), cmp.Compare(x.lastServed, y.lastServed))
	})
	for _, l := range woken {
		l.wake(voter, false)
		b.pollIfDue(c, l)
	}
}

// takeBack returns tasks that the broker could not place to their backlog, and releases their grants.
func (b *ballot) takeBack(c *kit.Context, returned *plumbing.Return) {
	snapshot, l := b.registry.Snapshot(), b.backlogOf(returned.Service)
	for _, task := range returned.Tasks {
		task = snapshot.Task(task.Service, task.Slot, task.Id)
		if task != nil && task.Placeable() {
			l.add(&entry{task: task, parked: returned.Parked})
		}
	}
	releaseGrants(c, returned.Tasks, b.pids...)

	switch {
	case returned.Parked:
		// If one task of a service finds no room, none will, unless each is pinned to a node of its own.
		service := snapshot.ServiceView(l.service)
		l.parked = service == nil || !service.MayBePinned()
	case !l.pause.Waiting():
		l.pause = c.After(refusalPause, func() { b.pollIfDue(c, l) })
	}
	b.pollIfDue(c, l)
}

func (b *ballot) explain(question *plumbing.Explain) *plumbing.Explain {
	answer := &plumbing.Explain{}
	for _, about := range question.Explanations {
		explanation := &plumbing.Explanation{Service: about.Service, Detailed: about.Detailed}
		if l := b.backlogs[about.Service]; l != nil {
			l.explain(explanation, b.voters)
		}
		if about.Detailed {
			explanation.Voters = verdictsOf(b.voters, explanation.Waits)
		}
		answer.Explanations = append(answer.Explanations, explanation)
	}
	if question.Queues != nil {
		answer.Queues = &messages.Queues{}
		for _, l := range b.backlogs {
			for _, e := range l.entries.Scan {
				if e.wait != nil {
					answer.Queues.BallotsWaiting++
				}
			}
		}
	}
	return answer
}

// verdictsOf sums the waits for each voter. A task that several would hold back counts for the first.
func verdictsOf(voters []voterSpec, waits []*messages.Wait) (verdicts []*messages.VoterVerdict) {
	for _, voter := range voters {
		verdict := &messages.VoterVerdict{Voter: voter.name}
		for _, wait := range waits {
			if wait.Stage == voter.name {
				verdict.HeldBack += wait.Count
				verdict.Reason = cmp.Or(verdict.Reason, wait.Reason)
			}
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts
}
