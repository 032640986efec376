package pack

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const gib = 1 << 30

type devices = map[string]int64

func gpu(millis int64) devices { return devices{"gpu": millis} }

func resources(cpus, gibs int64, d devices) *messages.Resources {
	return &messages.Resources{CpuMillis: cpus * 1000, MemoryBytes: gibs * gib, DeviceMillis: d}
}

// job asks for resources, on nodes of the given models if there are any.
func job(r *messages.Resources, models ...string) *messages.ServiceSpec {
	spec := &messages.ServiceSpec{
		Mode: messages.Mode_MODE_JOB, Concurrency: 1 << 20, Placement: &messages.Placement{},
		Template: &messages.TaskTemplate{Shell: "work", Resources: r},
	}
	if len(models) > 0 {
		spec.Placement.Constraints = []*messages.Constraint{{Key: "labels.model", Values: models}}
	}
	return spec
}

// cluster is a registry to learn from, and nodes that are filled apart from it, as a plan's are.
type cluster struct {
	testing.TB
	Model
	writer *registry.Writer
	serial uint64
}

func newCluster(t testing.TB) *cluster { return &cluster{TB: t, writer: registry.NewWriter()} }

func (c *cluster) do(op *plumbing.Operation) *plumbing.Outcome {
	c.Helper()
	outcome := c.writer.Apply(op, time.Unix(1e9, 0))
	if outcome.Failure != nil || len(outcome.Refusals) > 0 {
		c.Fatalf("%v was refused: %v", op, outcome)
	}
	return outcome
}

func (c *cluster) snapshot() *registry.Snapshot {
	c.serial++
	_, snapshot := c.writer.EndBatch(c.serial)
	return snapshot
}

func (c *cluster) node(r *messages.Resources, model string) *fit.NodeResources {
	c.Helper()
	name := fmt.Sprint("n", c.serial)
	node := &plumbing.Node{Key: name, Resources: r, Labels: map[string]string{"model": model}}
	provider := &plumbing.Provider{Name: name, Kind: &plumbing.Provider_Node{Node: node}}
	id := c.do(&plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{RegisterNode: provider}}).Provider
	stored := c.snapshot().NodeResources(id)
	return &stored
}

// seen declares a job with so many waiting tasks.
func (c *cluster) seen(tasks uint32, spec *messages.ServiceSpec) *messages.ServiceSpec {
	c.Helper()
	spec = proto.CloneOf(spec)
	spec.Name, spec.Count = fmt.Sprint("j", c.serial), &tasks
	request := &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: spec}}}
	id := c.do(&plumbing.Operation{Kind: &plumbing.Operation_Apply{Apply: request}}).Changes[0].Id
	reconcile := &plumbing.Reconcile{Service: id, Generation: c.snapshot().Service(id).Generation}
	for slot := range uint64(tasks) {
		reconcile.Create = append(reconcile.Create, slot)
	}
	c.do(&plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: reconcile}})
	return spec
}

func (c *cluster) scorer(spec *messages.ServiceSpec) *Scorer {
	c.Learn(c.snapshot())
	return c.For(spec)
}

func (c *cluster) prefers(spec *messages.ServiceSpec, better, worse *fit.NodeResources) {
	c.Helper()
	s := c.scorer(spec)
	if !better.HasRoomFor(s.need) || !worse.HasRoomFor(s.need) {
		c.Fatal("the task must fit both nodes")
	}
	a, b := s.Cost(better), s.Cost(worse)
	if a >= b {
		c.Errorf("the better node costs %v, and the worse %v", a, b)
	}
}

// using takes CPU and memory from a node, and so much of each GPU in turn.
func using(node *fit.NodeResources, cpus, gibs int64, gpus ...int64) *fit.NodeResources {
	var grants []*messages.DeviceGrant
	for index, millis := range gpus {
		grants = append(grants, &messages.DeviceGrant{Kind: "gpu", Index: uint32(index), Millis: millis})
	}
	node.CountTask(&messages.Task{CpuMillis: cpus * 1000, MemoryBytes: gibs * gib, Devices: grants}, 1)
	return node
}
