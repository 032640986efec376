package chaos

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/audit"
)

const maxNodes = 6

// workload is what the users have in their files.
type workload struct {
	odds       map[string]int
	files      map[string]*messages.ServiceDeclaration
	nodesAsked int
	// containers is set if the nodes have a second driver, for services with volumes.
	containers bool
	// pipeline is set if the first services are jobs that depend on each other.
	pipeline bool
	// output is set if the tasks of jobs write, and users follow them.
	output bool
}

func nodeName(index int) string { return fmt.Sprint("n", index+1) }

func (c *cluster) drawWorkload() {
	c.workload.odds, c.workload.files = map[string]int{}, map[string]*messages.ServiceDeclaration{}
	pools := &messages.ApplyRequest{RequestId: c.requestID()}
	for _, name := range poolNames {
		pools.Pools = append(pools.Pools, c.drawPool(name))
	}
	c.await("declare the pools", pools)
	for _, name := range names {
		c.workload.files[name] = c.drawService(name)
		c.favourStreaming(c.workload.files[name].Spec)
	}
	if c.oneIn(5) {
		c.drawPipeline()
	}
}

// startClients starts several users who write without waiting for each other, and one who only reads.
func (c *cluster) startClients() {
	c.apply(names[:2+c.random.IntN(len(names)-1)]...)
	c.every(oneOf(c, 2*time.Second, 4*time.Second, 8*time.Second), c.change)
	c.every(4*time.Second, c.read)
	if c.workload.output {
		c.followJobs()
	}
	if c.workload.containers {
		c.forgetVolumes()
	}
	if c.workload.pipeline {
		c.startPipeline()
	}
	if c.workload.odds["secrets"] > 0 {
		c.changeSecret()
		c.every(8*time.Second, c.changeSecret)
	}
}

// every acts at random times, up to so long apart, for as long as the fault phase lasts.
func (c *cluster) every(limit time.Duration, act func()) {
	pause := c.upTo(limit)
	if c.oneIn(5) {
		pause = c.upTo(10 * time.Millisecond)
	}
	c.world.AfterFunc(pause, func() {
		if !c.injector.over {
			act()
			c.every(limit, act)
		}
	})
}

func (c *cluster) read() {
	request := &messages.ListServicesRequest{Stale: c.oneIn(6)}
	if c.oneIn(6) {
		request.Watch = &messages.Watch{AfterVersion: c.audit.Version(), Timeout: durationpb.New(2 * time.Second)}
	}
	c.send("look", request, func(message) {})
}

// write sends a request, and reads as soon as that is answered, which is when a read is most likely to be stale.
func (c *cluster) write(what string, request message) {
	c.send(what, request, func(message) {
		if !c.injector.over && c.oneIn(2) {
			c.read()
		}
	})
}

func (c *cluster) apply(names ...string) {
	request := &messages.ApplyRequest{RequestId: c.requestID(), RerunStale: c.workload.pipeline && c.oneIn(2)}
	for _, name := range names {
		request.Services = append(request.Services, proto.CloneOf(c.workload.files[name]))
	}
	c.write("apply", request)
}

func (c *cluster) change() {
	name := oneOf(c, names...)
	template := c.workload.files[name].Spec.Template
	switch roll := c.random.IntN(20); {
	case (template.Leased || template.WritesData()) && c.oneIn(4):
		c.redeclare(name)
	case roll < 5:
		c.revise(c.workload.files[name])
		c.apply(name)
	case roll < 7:
		c.apply(names...)
	case roll < 14:
		c.act(name)
	case roll < 16:
		c.write("resize a pool", &messages.ApplyRequest{
			RequestId: c.requestID(), Pools: []*messages.PoolDeclaration{c.drawPool(oneOf(c, poolNames...))},
		})
	case roll == 16 && c.workload.nodesAsked < maxNodes:
		c.addNode()
	default:
		c.changeNode()
	}
}

// redeclare removes a service or some of its items and then brings them back, often before they have stopped.
func (c *cluster) redeclare(name string) {
	if declared := proto.CloneOf(c.workload.files[name]); declared.Spec.Itemised && c.oneIn(2) {
		c.drawSize(declared)
		c.write("apply", &messages.ApplyRequest{
			RequestId: c.requestID(), Services: []*messages.ServiceDeclaration{declared},
		})
	} else {
		c.write("act", &messages.ActRequest{
			RequestId: c.requestID(), Actions: []*messages.Action{{Name: name, Verb: messages.Verb_VERB_REMOVE}},
		})
	}
	c.soon(func() { c.apply(name) })
}

func (c *cluster) act(name string) {
	verbs := []messages.Verb{
		messages.Verb_VERB_RESTART, messages.Verb_VERB_REBALANCE, messages.Verb_VERB_REBALANCE,
		messages.Verb_VERB_ROLLBACK,
	}
	if c.workload.files[name].Spec.IsJob() {
		verbs = []messages.Verb{messages.Verb_VERB_RERUN, messages.Verb_VERB_RERUN, messages.Verb_VERB_RERUN_FAILED}
	}
	verb := oneOf(c, append(verbs, messages.Verb_VERB_SCALE, messages.Verb_VERB_SCALE, messages.Verb_VERB_START,
		messages.Verb_VERB_STOP, messages.Verb_VERB_LOAD, messages.Verb_VERB_REMOVE)...)
	act := func(verb messages.Verb) {
		c.write("act", &messages.ActRequest{RequestId: c.requestID(), Actions: []*messages.Action{
			{Name: name, Verb: verb, Count: uint32(c.random.IntN(6))},
		}})
	}
	act(verb)
	if verb == messages.Verb_VERB_STOP || verb == messages.Verb_VERB_LOAD {
		c.soon(func() { act(messages.Verb_VERB_START) })
	}
}

// soon follows one change with another, unless the fault phase ends first.
func (c *cluster) soon(act func()) {
	c.world.AfterFunc(c.upTo(oneOf(c, 20*time.Millisecond, 2*time.Second, 15*time.Second)), func() {
		if !c.injector.over {
			act()
		}
	})
}

func (c *cluster) changeSecret() {
	if name := oneOf(c, secretNames...); c.oneIn(5) {
		c.write("remove a secret", &messages.RemoveSecretRequest{RequestId: c.requestID(), Name: name})
	} else {
		c.write("set a secret", &messages.SetSecretRequest{
			RequestId: c.requestID(), Name: name, Value: audit.SecretValue(name, oneOf(c, "1", "2", "3")),
		})
	}
}

func (c *cluster) changeNode() {
	name := nodeName(c.random.IntN(c.workload.nodesAsked))
	request := &messages.ChangeNodeRequest{RequestId: c.requestID(), Name: name}
	switch roll := c.random.IntN(7); {
	case roll < 3:
		request.Verb, request.SetLabels = messages.NodeVerb_NODE_VERB_LABEL, map[string]string{
			"zone": oneOf(c, zones...),
		}
	case roll < 6 || name == nodeName(0):
		request.Verb, request.Deadline = messages.NodeVerb_NODE_VERB_DRAIN, durationpb.New(oneOf(c, 0, time.Second,
			10*time.Second, 20*time.Second))
		c.soon(func() {
			c.write("resume", &messages.ChangeNodeRequest{
				RequestId: c.requestID(), Name: name, Verb: messages.NodeVerb_NODE_VERB_RESUME,
			})
		})
	default:
		request.Verb = messages.NodeVerb_NODE_VERB_REMOVE
	}
	c.write("change a node", request)
}
