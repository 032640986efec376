package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

// serviceModel is the checks' own description of a service. They share no code with the product.
type serviceModel struct {
	name                              string
	job, global, gang, preempt        bool
	count, priority                   uint32
	cpus, gpuMillis                   int64
	port                              uint32
	zone, node                        string
	with, conflicts, avoid, replacing []string
}

func (w *serviceModel) part() part {
	script, declare := "lingers=200ms", service
	if w.job {
		script, declare = "takes=3s", job
	}
	options := []option{
		cpus(w.cpus), gpus(w.gpuMillis), priority(w.priority), on(w.node), with(w.with...), conflicts(w.conflicts...),
		avoid(w.avoid...), replaces(w.replacing...),
	}
	for _, extra := range []struct {
		applies bool
		option  option
	}{
		{w.global, global}, {!w.global, count(w.count)}, {w.gang, gang}, {w.preempt, preempting},
		{w.port != 0, port("p", w.port)}, {w.zone != "", where("labels.zone == z" + w.zone)},
	} {
		if extra.applies {
			options = append(options, extra.option)
		}
	}
	return declare(w.name, script, options...)
}

func (w *serviceModel) declaresConflict(other *serviceModel) bool {
	return slices.ContainsFunc(w.conflicts, func(pattern string) bool {
		matched, _ := path.Match(pattern, other.name)
		return matched
	})
}

func (w *serviceModel) conflictsWith(other *serviceModel) bool {
	return w.declaresConflict(other) || other.declaresConflict(w)
}

// randomCluster is a randomly drawn cluster, and the services that have been applied to it.
type randomCluster struct {
	*cluster
	dice   *rand.Rand
	models map[string]*serviceModel
	zones  map[string]string
	// out holds the nodes that are draining or switched off.
	out map[string]bool
	// rulesChange lets a service's rules change. They then need to hold only once the cluster has settled.
	rulesChange bool
	steps       []string
}

func oneOf[T any](x *randomCluster, choices ...T) T { return choices[x.dice.IntN(len(choices))] }

func (x *randomCluster) oneIn(n int) bool { return x.dice.IntN(n) == 0 }
func (x *randomCluster) anyName() string {
	return oneOf(x, "a1", "a2", "a3", "b1", "b2", "b3", "c1", "c2")
}

func (x *randomCluster) sometimes(n int, choose func() string) []string {
	if x.oneIn(n) {
		return []string{choose()}
	}
	return nil
}

// draw makes a random service. One that exists keeps its size, so that the checks know what each of its runs holds.
func (x *randomCluster) draw(name string) *serviceModel {
	w, old := &serviceModel{name: name}, x.models[name]
	if old != nil {
		*w = *old
	} else {
		w.job, w.global, w.preempt = x.oneIn(4), x.oneIn(10), x.oneIn(4)
		w.gang, w.priority = !w.global && x.oneIn(6), oneOf[uint32](x, 20, 50, 50, 55, 80)
		w.cpus, w.gpuMillis, w.port = oneOf[int64](x, 1, 1, 2, 3), oneOf[int64](x, 0, 0, 0, 300, 600, 1000,
			2000), oneOf[uint32](x, 0, 0, 0, 0, 80)
	}
	w.count = oneOf[uint32](x, 1, 1, 2, 3, 5)
	if old == nil || x.rulesChange {
		pattern := func() string { return oneOf(x, name, x.anyName(), "a*", "?2", "b[12]") }
		w.zone, w.node = oneOf(x, "", "", "", "1", "2"), oneOf(x, "", "", "", "", "", "", "", "n1")
		w.with, w.replacing = x.sometimes(4, x.anyName), x.sometimes(5, x.anyName)
		w.conflicts, w.avoid = x.sometimes(3, pattern), x.sometimes(5, pattern)
	}
	return w
}

func (x *randomCluster) grow() {
	zone := oneOf(x, "1", "2")
	x.zones[x.addNode(oneOf[int64](x, 2, 4, 8), withGPUs(oneOf[int64](x, 0, 1, 2, 4)),
		labelled("zone", "z"+zone)).name] = zone
	x.world.Advance(10 * time.Millisecond)
}

// submit applies several services at once, so that the planners race. Contradictions are refused.
func (x *randomCluster) submit() string {
	drawn := map[string]*serviceModel{}
	var parts []part
	var text string
	for range 1 + x.dice.IntN(5) {
		if name := x.anyName(); drawn[name] == nil {
			drawn[name] = x.draw(name)
			parts, text = append(parts, drawn[name].part()), text+fmt.Sprintf("\n  %+v", *drawn[name])
		}
	}
	// Its tasks may start before the answer comes.
	var fresh []string
	for name, w := range drawn {
		if x.models[name] == nil {
			x.models[name], fresh = w, append(fresh, name)
		}
	}
	if failure, refused := x.send(requestOf(x.requestID(), parts...)).(*messages.Failure); refused {
		expect(x.t, failure.Message, failure.Code, messages.FailureCode_FAILURE_CODE_INVALID)
		for _, name := range fresh {
			delete(x.models, name)
		}
		return ""
	}
	for name, w := range drawn {
		x.models[name] = w
	}
	return "apply" + text
}

func (x *randomCluster) step() string {
	n, name := oneOf(x, x.nodes...), x.anyName()
	switch roll := x.dice.IntN(16); {
	case roll == 0:
		x.grow()
		return "add a node"
	case roll == 1:
		x.zones[n.name] = oneOf(x, "1", "2")
		x.label(n.name, "zone", "z"+x.zones[n.name])
		return "label " + n.name + " " + x.zones[n.name]
	case roll == 2 && !x.out[n.name]:
		x.out[x.powerOff(n.name).name] = true
		return "unplug " + n.name
	case roll == 3 && !x.out[n.name]:
		x.out[n.name] = true
		call[*messages.ChangeNodeResponse](x.cluster, &messages.ChangeNodeRequest{
			Name: n.name, Verb: messages.NodeVerb_NODE_VERB_DRAIN, Deadline: durationpb.New(time.Minute),
		})
		return "drain " + n.name
	case roll == 4:
		n.driver.Crash()
		return "crash the tasks of " + n.name
	case roll == 5:
		x.restartServer()
		return "restart the server"
	case roll < 9:
		verb := oneOf(x, messages.Verb_VERB_RESTART, messages.Verb_VERB_REBALANCE, messages.Verb_VERB_RERUN,
			messages.Verb_VERB_LOAD)
		for _, verb := range []messages.Verb{verb, messages.Verb_VERB_START} {
			x.send(&messages.ActRequest{
				RequestId: x.requestID(), Actions: []*messages.Action{{Name: name, Verb: verb}},
			})
			x.world.Advance(oneOf(x, 0, time.Second))
		}
		return fmt.Sprint(verb, " ", name)
	}
	return x.submit()
}

func (x *randomCluster) runsOn(node string) []*run {
	return slices.DeleteFunc(x.runLog.runningOf(""), func(r *run) bool { return r.node() != node })
}

// spare returns the CPUs of a node, and the thousandths of each GPU, that the runs leave.
func (x *randomCluster) spare(n *node, runs []*run) (cpus int64, cards []int64) {
	cpus, cards = n.cpus, slices.Repeat([]int64{1000}, int(n.gpus))
	for _, r := range runs {
		w := x.models[r.service()]
		cpus -= w.cpus
		granted := int64(0)
		for index := range cards {
			if slices.Contains(strings.Split(r.env["CUDA_VISIBLE_DEVICES"], ","), fmt.Sprint(index)) {
				cards[index] -= min(w.gpuMillis, 1000)
				granted += min(w.gpuMillis, 1000)
			}
		}
		if granted != w.gpuMillis {
			x.t.Errorf("%s asked for %d thousandths of a GPU, and has %d", w.name, w.gpuMillis, granted)
		}
	}
	return cpus, cards
}

// checkStart checks, as each run starts, what must hold at every moment. The run log checks the ports.
func (x *randomCluster) checkStart(started *run) {
	n := x.nodes[slices.IndexFunc(x.nodes, func(n *node) bool { return n.name == started.node() })]
	runs := x.runsOn(n.name)
	cpus, cards := x.spare(n, runs)
	if cpus < 0 || slices.ContainsFunc(cards, func(left int64) bool { return left < 0 }) {
		x.t.Errorf("%s leaves %s with %d CPUs and GPUs %v", started.service(), n.name, cpus, cards)
	}
	for _, other := range runs {
		if !x.rulesChange && other != started && x.models[other.service()].conflictsWith(x.models[started.service()]) {
			x.t.Errorf("%s started beside %s on %s", started.service(), other.service(), n.name)
		}
	}
}

// qualifies reports whether the rules let a service be on a node beside these runs.
func (x *randomCluster) qualifies(w *serviceModel, n *node, others []*run) bool {
	for _, partner := range w.with {
		if !slices.ContainsFunc(others, func(r *run) bool { return r.service() == partner }) {
			return false
		}
	}
	return x.admits(w, n) && !slices.ContainsFunc(others, func(r *run) bool {
		return w.conflictsWith(x.models[r.service()])
	})
}

func (x *randomCluster) admits(w *serviceModel, n *node) bool {
	return !x.out[n.name] && (w.node == "" || w.node == n.name) && (w.zone == "" || w.zone == x.zones[n.name])
}

// roomFor counts the further tasks of a service that a node could take beside these runs.
func (x *randomCluster) roomFor(w *serviceModel, n *node, others []*run) int64 {
	if !x.qualifies(w, n, others) || w.port != 0 && slices.ContainsFunc(others, func(r *run) bool {
		return x.models[r.service()].port == w.port
	}) {
		return 0
	}
	cpus, cards := x.spare(n, others)
	room := cpus / w.cpus
	if w.gpuMillis > 0 {
		var pieces int64
		for _, left := range cards {
			pieces += left / min(w.gpuMillis, 1000)
		}
		room = min(room, pieces/max(w.gpuMillis/1000, 1))
	}
	if w.port != 0 || w.conflictsWith(w) {
		room = min(room, 1)
	}
	return room
}

func (x *randomCluster) checkRules() {
	for _, n := range x.nodes {
		runs := x.runsOn(n.name)
		for i, r := range runs {
			w, others := x.models[r.service()], slices.Concat(runs[:i], runs[i+1:])
			if !x.qualifies(w, n, others) {
				x.t.Errorf("%s breaks a rule on %s", w.name, n.name)
			}
			if !w.global && !w.gang && x.replacedAmong(w, others) && !x.followedAmong(w, others) && x.hasOtherNode(w) {
				x.t.Errorf("%s is replaced on %s, and could have moved", w.name, n.name)
			}
		}
	}
}

func (x *randomCluster) replacedAmong(w *serviceModel, runs []*run) bool {
	return slices.ContainsFunc(runs, func(r *run) bool {
		return slices.Contains(x.models[r.service()].replacing, w.name)
	})
}

func (x *randomCluster) followedAmong(w *serviceModel, runs []*run) bool {
	return slices.ContainsFunc(runs, func(r *run) bool { return slices.Contains(x.models[r.service()].with, w.name) })
}

func (x *randomCluster) hasOtherNode(w *serviceModel) bool {
	return slices.ContainsFunc(x.nodes, func(n *node) bool {
		runs := x.runsOn(n.name)
		drivesOut := slices.ContainsFunc(runs, func(r *run) bool { return slices.Contains(w.replacing, r.service()) })
		return x.roomFor(w, n, runs) > 0 && !x.replacedAmong(w, runs) && !drivesOut
	})
}

func (x *randomCluster) checkNothingThatFitsWaits(w *serviceModel) {
	status, running := x.status(w.name), uint32(x.runLog.running[w.name])
	expect(x.t, "running tasks of "+w.name, status.Running, uint64(running))
	if w.gang && running != 0 && running != w.count {
		x.t.Errorf("%d of the gang of %s run", running, w.name)
	}
	if w.job && status.Waiting == 0 || !w.job && !w.global && running == w.count {
		return
	}
	var room int64
	for _, n := range x.nodes {
		runs := x.runsOn(n.name)
		done := slices.ContainsFunc(x.tasks(w.name), func(task *messages.TaskInfo) bool {
			return task.Node == n.name && task.Iteration == status.Iteration && (w.job || !task.State.Ended())
		})
		runs = slices.DeleteFunc(runs, func(r *run) bool {
			return w.preempt && x.models[r.service()].priority+10 <= w.priority && !slices.Contains(w.with, r.service())
		})
		if !w.global || !done {
			room += x.roomFor(w, n, runs)
		}
	}
	if room > 0 && (!w.gang || room >= int64(w.count)) {
		x.t.Errorf("%s has room for %d, and says: %v", w.name, room, status)
	}
	reason := status.Reason
	if status.Rollout.RolledBack() && len(status.Waits) > 0 {
		// The summary tells of the rollback instead.
		reason = status.Waits[0].Reason
	}
	if status.Waiting > 0 && !strings.Contains(reason, " fit") && !strings.Contains(reason, "does not exist") {
		x.t.Errorf("%s waits without a reason that names what it lacks: %v", w.name, status)
	}
}

func TestRandomClustersSettleWithinTheirRules(t *testing.T) {
	for seed := range uint64(6 * seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			x := &randomCluster{
				cluster: newCluster(t, seed), dice: rand.New(rand.NewPCG(seed, 0)), rulesChange: seed%2 == 1,
				models: map[string]*serviceModel{}, zones: map[string]string{}, out: map[string]bool{},
			}
			defer func() {
				if t.Failed() {
					t.Log(strings.Join(slices.DeleteFunc(x.steps, func(step string) bool { return step == "" }), "\n"))
				}
			}()
			x.runLog.check = x.checkStart
			for range 2 + x.dice.IntN(4) {
				x.grow()
			}
			for range 24 {
				x.steps = append(x.steps, x.step())
				x.world.Advance(oneOf(x, 0, 0, 20*time.Millisecond, time.Second, 20*time.Second))
			}

			// Start failures count against a node for ten minutes, and may hold up a move for that long.
			x.world.Advance(12 * time.Minute)
			x.checkRules()
			for _, name := range slices.Sorted(maps.Keys(x.models)) {
				x.checkNothingThatFitsWaits(x.models[name])
				expect(t, name+" is still rebalancing", x.status(name).Rebalancing, false)
			}
			settled := x.version()
			x.world.Advance(2 * time.Minute)
			expect(t, "the version of a settled cluster", x.version(), settled)
		})
	}
}
