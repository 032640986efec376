package ballot

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// bench is a ballot with the usual voters and a scripted one, and a probe for its broker.
type bench struct {
	*rig.Rig
	pid    *actor.PID
	broker *rig.Probe
	node   uint64
	ballot *ballot
	third  *scripted
}

// scripted is a voter that gives one vote for every task, or is silent if it has none.
type scripted struct {
	vote    *plumbing.Vote
	repeats int
	ballots int
}

func (s *scripted) Start(c *kit.Context) {
	c.SendAs(c.Self(), c.Parent(), &plumbing.Reconsider{All: true})
}

func (s *scripted) Receive(c *kit.Context, message proto.Message) {
	if asked, ok := message.(*plumbing.Ballot); ok {
		s.ballots++
		for i := 0; s.vote != nil && i <= s.repeats; i++ {
			c.Respond(unanimous(asked, s.vote))
		}
	}
}

func newBench(r *rig.Rig) *bench {
	b := &bench{Rig: r, broker: r.Probe("broker"), node: r.Node("n1", 1000), third: &scripted{vote: yes}}
	b.start()
	return b
}

func (b *bench) start() {
	b.pid = b.Spawn("ballot", func() kit.Actor {
		b.ballot = New(b.Registry, b.broker.PID, nil, nil).(*ballot)
		b.ballot.voters = append(b.ballot.voters, voterSpec{"third", func() kit.Actor { return b.third }})
		return b.ballot
	})
}

// says changes the scripted voter's vote, and has it ask to vote again.
func (b *bench) says(vote *plumbing.Vote) {
	b.third.vote = vote
	b.Send(b.PID("ballot/voter-third"), b.pid, &plumbing.Reconsider{All: true})
}

// task creates the one task of a new job.
func (b *bench) task(name string, options ...rig.Option) *messages.Task {
	return b.Create(b.Job(name, 1, options...), 0)
}

// passed expects exactly these tasks to have reached the broker since the last call.
func (b *bench) passed(tasks ...*messages.Task) []*plumbing.Candidate {
	b.T.Helper()
	var got, want []uint64
	candidates := b.candidates()
	for _, candidate := range candidates {
		got = append(got, candidate.Task.Id)
	}
	for _, task := range tasks {
		want = append(want, task.Id)
	}
	rig.EqualSlice(b.Rig, "tasks that passed", got, want...)
	return candidates
}

func (b *bench) candidates() []*plumbing.Candidate {
	var candidates []*plumbing.Candidate
	for _, pending := range rig.Take[*plumbing.Pending](b.broker) {
		candidates = append(candidates, pending.Candidates...)
	}
	return candidates
}

func (b *bench) place(candidate *plumbing.Candidate) *messages.Task {
	b.T.Helper()
	return b.Place(candidate.Task, b.node, candidate.Grants...)
}

// why returns the reason for which a voter holds a task back.
func (b *bench) why(task *messages.Task) string {
	b.Send(nil, b.pid, &plumbing.Explain{Explanations: []*plumbing.Explanation{{Service: task.Service}}})
	return rig.One[*plumbing.Explain](b.Rig, b.broker).Explanations[0].HeldBack[task.Id]
}
