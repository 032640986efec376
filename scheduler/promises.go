package scheduler

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Promises counts the room taken by plans that have been sent on, and are not yet in the snapshot.
// The zero value is empty.
type Promises struct {
	plans  []promise
	onNode map[uint64]promised
}

type promise struct {
	plan *messages.Plan
	each registry.Amount
}

type promised struct {
	amount registry.Amount
	tasks  int64
}

func (p *Promises) add(plan *messages.Plan, each registry.Amount) {
	if p.onNode == nil {
		p.onNode = make(map[uint64]promised)
	}
	p.plans = append(p.plans, promise{plan, each})
	for _, berth := range plan.Berths {
		on := p.onNode[berth.Node]
		p.onNode[berth.Node] = promised{on.amount.Plus(each), on.tasks + 1}
	}
}

// Drop forgets a plan that has been answered, whatever the answer.
func (p *Promises) Drop(plan *messages.Plan) {
	at := slices.IndexFunc(p.plans, func(made promise) bool { return made.plan == plan })
	if at < 0 {
		return
	}
	for _, berth := range plan.Berths {
		if on := p.onNode[berth.Node]; on.tasks == 1 {
			delete(p.onNode, berth.Node)
		} else {
			p.onNode[berth.Node] = promised{on.amount.Minus(p.plans[at].each), on.tasks - 1}
		}
	}
	p.plans = slices.Delete(p.plans, at, at+1)
}

// catchUp forgets the plans that a snapshot shows before their answers have come, which would
// otherwise count twice. A plan is stored at one version, so its first task tells.
func (p *Promises) catchUp(snapshot *registry.Snapshot) {
	for len(p.plans) > 0 {
		plan := p.plans[0].plan
		if snapshot.Task(plan.Service, plan.Berths[0].Slot, plan.Berths[0].Task).GetNode() == 0 {
			return
		}
		p.Drop(plan)
	}
}

// deduct returns the room as it will be once the promises are kept.
func (p *Promises) deduct(room registry.Room) registry.Room {
	if len(p.onNode) > 0 && room.Node != nil {
		on := p.onNode[room.Node.Id]
		room.Used, room.Tasks = room.Used.Plus(on.amount), room.Tasks+on.tasks
	}
	return room
}
