package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/explain"
	"github.com/troupe/troupe/scheduler/place"
)

func gpus(millis int64) option {
	return func(s *messages.ServiceSpec) {
		if s.Template.Resources == nil {
			s.Template.Resources = &messages.Resources{}
		}
		s.Template.Resources.DeviceMillis = map[string]int64{"gpu": millis}
	}
}

func port(number uint32) option {
	return func(s *messages.ServiceSpec) { s.Template.Ports = []*messages.Port{{Name: "p", Number: number}} }
}

func rules(placement *messages.Placement) option {
	return func(s *messages.ServiceSpec) { s.Placement = placement }
}

func (c *cluster) gpuNode(name string, cpu, cards int64) uint64 {
	node := &plumbing.Node{
		Key: name, Resources: &messages.Resources{CpuMillis: cpu, DeviceMillis: map[string]int64{"gpu": cards * 1000}},
	}
	return c.do(&plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{
		RegisterNode: &plumbing.Provider{Name: name, Kind: &plumbing.Provider_Node{Node: node}},
	}}).Provider
}

func (c *cluster) refusal(inFlight *place.InFlight, plan *plumbing.Plan) string {
	if _, refusals := place.Judge(c.Snapshot, inFlight, plan); len(refusals) > 0 {
		return refusals[0].Failure.Message
	}
	return ""
}

func TestPlacementAndPreemptionAreAcceptedTogether(t *testing.T) {
	c := newCluster(t)
	c.node("n1", 2000, 4192*mib)
	resident := c.service("resident", 1, needs(1500, 4000*mib), port(5000), priority(40)).start()
	urgent := waiting(c.service("urgent", 1, needs(1500, 3200*mib), port(5000), preempting))
	accepted, refusals := place.Judge(c.Snapshot, &place.InFlight{}, urgent.plan(place.NewPlanner(0)))
	equalSlice(t, "refusals", codes(refusals))
	c.store(accepted)
	equalSlice(t, "told to stop", resident.slots(stop), 0)
	equalSlice(t, "held", urgent.slots(hold), 0)
	resident.end(stopped, 0)
	equalSlice(t, "released", urgent.slots(run), 0)
	equal(t, "its port", urgent.last(0).Ports[0].Number, 5000)
}

func TestVictimMustBeTenPointsLower(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 1000, 0)
	victim := c.job("victim", 1, priority(41)).start()
	urgent := waiting(c.job("urgent", 1, preempting))
	equal(t, "a plan", urgent.plan(place.NewPlanner(0)), nil)
	plan := urgent.onto(node)
	plan.Placements[0].Victims = []*messages.TaskRef{victim.last(0).Ref()}
	equal(t, "the refusal", c.refusal(&place.InFlight{}, plan), "urgent may not preempt task 1")
}

func TestPreemptionFindsFewerVictimsThanSparingTheSmallestWould(t *testing.T) {
	c := newCluster(t)
	c.node("n1", 13000, 13*mib)
	c.service("cpu", 1, needs(9000, 0), priority(10)).start()
	c.service("memory", 1, needs(0, 9*mib), priority(10)).start()
	both := c.service("both", 1, needs(4000, 4*mib), priority(10)).start()
	plan := waiting(c.service("urgent", 1, needs(4000, 4*mib), preempting)).plan(place.NewPlanner(0))
	equal(t, "victims", len(plan.Placements[0].Victims), 1)
	equal(t, "the victim", plan.Placements[0].Victims[0].Service, both.id)
}

func TestADeviceThatIsHeldIsRefused(t *testing.T) {
	c := newCluster(t)
	node := c.gpuNode("n1", 8000, 2)
	c.job("holder", 1, gpus(600)).start()
	for millis, want := range map[int64]string{
		1000: "gpu 0 of n1 would be oversubscribed", 500: "gpu 0 of n1 would be oversubscribed", 400: "",
	} {
		plan := waiting(c.job(fmt.Sprint("job", millis), 1, gpus(millis))).onto(node)
		plan.Placements[0].Devices = []*messages.DeviceGrant{{Kind: "gpu", Millis: millis}}
		equal(t, "the refusal", c.refusal(&place.InFlight{}, plan), want)
	}
}

func TestSharesAreAccountedPerDevice(t *testing.T) {
	c := newCluster(t)
	c.gpuNode("n1", 8000, 2)
	c.job("holders", 2, gpus(600)).start()
	job := waiting(c.job("job", 1, gpus(700)))
	equal(t, "the reason", explain.Pending(job.rules(), nil, nil).Reason,
		"0 of 1 node fit: 1 lacks gpu (needs 0.7, the most free is 0.4 on n1)")
}

func TestArbiterChecksRulesAgainstPlansInFlightAndTheRegistryAgain(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 8000, 0)
	db, batch := waiting(c.service("db", 1)), waiting(c.service("batch", 1,
		rules(&messages.Placement{Conflicts: []string{"d?"}})))
	first, second := db.plan(place.NewPlanner(1)), batch.plan(place.NewPlanner(2))
	var inFlight place.InFlight
	equal(t, "the first", c.refusal(&inFlight, first), "")
	equal(t, "the second", c.refusal(&inFlight, second), "n1 runs a conflicting task")
	c.store(first)
	equalSlice(t, "the second, past the arbiter",
		codes(c.try(&plumbing.Operation{Kind: &plumbing.Operation_Place{Place: second}}).Refusals), noRoom)

	dependent := waiting(c.service("web", 1, rules(&messages.Placement{With: []string{"db"}})))
	plan := dependent.onto(node)
	equal(t, "beside its partner", c.refusal(&place.InFlight{}, plan), "")
	db.act(messages.Verb_VERB_STOP)
	db.settle()
	equal(t, "once that is told to stop", c.refusal(&place.InFlight{}, plan), "n1 lacks a partner")
}

// Planners work from snapshots of any age here, and nothing but the arbiter stands between them and
// the registry, which must then never have to refuse.
func TestRacingPlannersBreakNoRuleAndLeaveNothingThatFits(t *testing.T) {
	for seed := range uint64(300) {
		random, c := rand.New(rand.NewPCG(seed, 1)), newCluster(t)
		for i := range 2 + random.IntN(4) {
			c.gpuNode(fmt.Sprint("n", i), 2000*(1+random.Int64N(3)), random.Int64N(3))
		}
		var services []*testService
		for i := range 8 {
			placement := &messages.Placement{}
			switch random.IntN(4) {
			case 0:
				placement.Conflicts = []string{fmt.Sprintf("s[%d-7]", i)}
			case 1:
				placement.With = []string{"anchor"}
			}
			options := []option{
				needs(500*(1+random.Int64N(3)), 0), gpus([]int64{0, 0, 400, 1000}[random.IntN(4)]),
				port([]uint32{0, 0, 80}[random.IntN(3)]), rules(placement),
			}
			services = append(services, waiting(c.service(fmt.Sprint("s", i), 1+random.Uint32N(4), options...)))
		}
		services = append(services, waiting(c.service("anchor", 2)))
		race(c, random, services)

		for _, s := range services {
			if len(s.candidates()) > 0 {
				equal(t, "the broker would wake "+s.spec.Name,
					place.FitsAny(s.rules(), nil, c.AllNodeResources()), false)
			}
		}
		for node := range c.AllNodeResources() {
			audit(c, node)
		}
	}
}

func race(c *cluster, random *rand.Rand, services []*testService) {
	var inFlight place.InFlight
	var judged []*plumbing.Plan
	storeOne := func() {
		c.store(judged[0])
		inFlight.Drop(judged[0])
		judged = judged[1:]
	}
	for range 100 {
		var plans []*plumbing.Plan
		for _, s := range services {
			if plan := s.plan(place.NewPlanner(random.Uint64())); plan != nil {
				plans = append(plans, plan)
			}
		}
		if len(plans) == 0 {
			return
		}
		random.Shuffle(len(plans), func(i, j int) { plans[i], plans[j] = plans[j], plans[i] })
		for _, plan := range plans {
			if accepted, _ := place.Judge(c.Snapshot, &inFlight, plan); accepted != nil {
				judged = append(judged, accepted)
			}
			if len(judged) > 0 && random.IntN(3) == 0 {
				storeOne()
			}
		}
		for len(judged) > 0 {
			storeOne()
		}
	}
	c.t.Fatalf("the planners do not come to rest")
}

// audit recounts a node from its tasks.
func audit(c *cluster, node fit.NodeResources) {
	tasks := slices.Collect(c.TasksOn(node.Provider.Id))
	cpu, cards, ports := int64(0), map[uint32]int64{}, map[uint32]bool{}
	nameOf := func(task *messages.Task) string { return c.Service(task.Service).Name }
	for _, task := range tasks {
		cpu += task.CpuMillis
		for _, device := range task.Devices {
			cards[device.Index] += device.Millis
			equal(c.t, "a device is within the node's, and not oversubscribed",
				int(device.Index) < node.DeviceCount("gpu") && cards[device.Index] <= 1000, true)
		}
		for _, port := range task.Ports {
			equal(c.t, "a port is held twice", ports[port.Number], false)
			ports[port.Number] = true
		}
		placement := c.Spec(c.Service(task.Service)).Placement
		equal(c.t, "a dependent has its partner", len(placement.With) == 0 ||
			slices.ContainsFunc(tasks, func(other *messages.Task) bool { return nameOf(other) == "anchor" }), true)
		equal(c.t, "a conflicting task is beside it",
			len(placement.Conflicts) > 0 && slices.ContainsFunc(tasks, func(other *messages.Task) bool {
				return other != task && nameOf(other) >= nameOf(task)
			}), false)
	}
	equal(c.t, "the CPU is within the node's", cpu <= node.Total.CPU, true)
}
