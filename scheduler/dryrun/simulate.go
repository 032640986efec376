package dryrun

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Tasks that have one name may ask for different things, which one job cannot. So every job's name
// gets a serial number, and every pattern an ending that matches any such number and nothing else.
const (
	serialFormat = "@%08d"
	anySerial    = "@????????"
)

var serials = regexp.MustCompile(`@[0-9?]{8}`)

// Simulation places tasks on imagined nodes, one at a time. Nothing ends or moves, and a task that does not fit
// when it comes is skipped for good.
type Simulation struct {
	cluster *cluster
	jobs    map[jobKey]*job
	// partners has, for each name, the first job that had a task placed.
	partners map[string]*job
}

// job has a slot for each of the tasks that are alike in name, resources and placement.
type job struct {
	spec   *messages.ServiceSpec
	placed uint32
}

type jobKey struct{ name, spec string }

// Simulate starts a simulation. It fails only on a node that a cluster would refuse to store.
func Simulate(nodes []*plumbing.Hello) (*Simulation, error) {
	c := newCluster(registry.NewWriter(), time.Unix(0, 0), math.MaxInt32)
	c.endBatch = (*registry.Writer).EndBatchInPlace
	for _, hello := range nodes {
		node := &plumbing.Node{Key: hello.Name, Resources: hello.Resources, Labels: hello.Labels}
		provider := &plumbing.Provider{Name: hello.Name, Kind: &plumbing.Provider_Node{Node: node}}
		outcome := c.commit(&plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{RegisterNode: provider}})
		if outcome.Failure != nil {
			return nil, fmt.Errorf("node %s: %s", hello.Name, outcome.Failure.Message)
		}
	}
	return &Simulation{cluster: c, jobs: map[jobKey]*job{}, partners: map[string]*job{}}, nil
}

// Place places one task of a job's spec, and returns the name of its node and its devices. The name is empty if
// it does not fit. It fails only on what a cluster would refuse to store.
func (s *Simulation) Place(name string, spec *messages.ServiceSpec) (string, []*messages.DeviceGrant, error) {
	c := s.cluster
	job := s.jobOf(name, spec)
	if job == nil {
		return "", nil, nil
	}
	// The job has one slot more than are placed. A slot that did not fit serves its next task.
	slot := uint64(job.placed)
	job.spec.Count = proto.Uint32(job.placed + 1)
	outcome := c.apply(&messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: job.spec}}})
	if outcome.Failure != nil {
		return "", nil, errors.New(serials.ReplaceAllString(outcome.Failure.Message, ""))
	}
	// A reconciler would examine every slot each time, so the one task is created here.
	id := outcome.Changes[0].Id
	if c.snapshot.LastTask(id, slot) == nil {
		generation := c.snapshot.Service(id).Generation
		c.commitPass(&plumbing.Reconcile{Service: id, Generation: generation, Create: []uint64{slot}})
	}
	c.placeTasks(id, slot)
	task := c.snapshot.LastTask(id, slot)
	if task.GetNode() == 0 {
		return "", nil, nil
	}
	job.placed++
	s.partners[name] = cmp.Or(s.partners[name], job)
	return c.snapshot.Provider(task.Node).Name, task.Devices, nil
}

// jobOf returns the job of a task, or nil if it must be with a task that has not been placed.
func (s *Simulation) jobOf(name string, spec *messages.ServiceSpec) *job {
	key := jobKey{name, fingerprint(spec)}
	if known := s.jobs[key]; known != nil {
		return known
	}
	spec = proto.CloneOf(spec)
	spec.Name += fmt.Sprintf(serialFormat, len(s.jobs))
	for i, partner := range spec.Placement.GetWith() {
		if s.partners[partner] == nil {
			return nil
		}
		spec.Placement.With[i] = s.partners[partner].spec.Name
	}
	for _, patterns := range [][]string{spec.Placement.GetConflicts(), spec.Placement.GetAvoid()} {
		for i := range patterns {
			patterns[i] += anySerial
		}
	}
	s.jobs[key] = &job{spec: spec}
	return s.jobs[key]
}

// fingerprint is the same for equal messages.
func fingerprint(message proto.Message) string {
	// Only text that is not UTF-8 fails, and the reader of the files refuses that.
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	return string(encoded)
}

// Usage is what became of one resource. Free capacity is stranded if some tasks ask for that resource, but none of
// them could use it where it is.
type Usage struct{ Total, Used, Stranded int64 }

// plus counts a node or a device.
func (u Usage) plus(total, free int64, stranded bool) Usage {
	if stranded {
		u.Stranded += free
	}
	return Usage{u.Total + total, u.Used + total - free, u.Stranded}
}

// ClusterUsage is what became of all the resources.
type ClusterUsage struct {
	// UsedNodes counts those that have tasks.
	Nodes, UsedNodes int
	CPU, Memory      Usage
	Devices          map[string]Usage
}

// smallestRequest is the least that any of some tasks asks for of each resource. Zero is none at all.
type smallestRequest struct {
	fit.Amount
	devices map[string]int64
}

func (r *smallestRequest) add(need fit.Need) {
	least := func(a, b int64) int64 { return cmp.Or(min(a, b), max(a, b)) }
	r.CPU, r.Memory = least(r.CPU, need.CPU), least(r.Memory, need.Memory)
	for _, want := range need.Devices {
		r.devices[want.Kind] = least(r.devices[want.Kind], want.Millis)
	}
}

// Usage measures the nodes against the specs of all the tasks, whether those were placed or not.
func (s *Simulation) Usage(specs []*messages.ServiceSpec) ClusterUsage {
	type request struct {
		need      fit.Need
		placement *messages.Placement
	}
	requests := map[string]request{}
	asked := smallestRequest{devices: map[string]int64{}}
	for _, spec := range specs {
		spec = spec.WithDefaults()
		need := fit.NeedOf(spec.Template)
		key := fingerprint(&messages.ServiceSpec{Template: spec.Template, Placement: spec.Placement})
		requests[key] = request{need, spec.Placement}
		asked.add(need)
	}
	use := ClusterUsage{Nodes: s.cluster.snapshot.NodeCount(), Devices: map[string]Usage{}}
	for node := range s.cluster.snapshot.AllNodeResources() {
		fitting := smallestRequest{devices: map[string]int64{}}
		for _, r := range requests {
			if node.HasRoomFor(r.need) && plumbing.MeetsPlacement(r.placement, node.Provider) {
				fitting.add(r.need)
			}
		}
		if node.Tasks > 0 {
			use.UsedNodes++
		}
		use.CPU = use.CPU.plus(node.Total.CPU, node.Free().CPU, asked.CPU > 0 && fitting.CPU == 0)
		use.Memory = use.Memory.plus(node.Total.Memory, node.Free().Memory, asked.Memory > 0 && fitting.Memory == 0)
		for kind := range node.Provider.GetNode().GetResources().GetDeviceMillis() {
			least := min(fitting.devices[kind], messages.WholeDevice)
			for _, free := range node.FreeDevices(kind, nil) {
				stranded := asked.devices[kind] > 0 && (least == 0 || free < least)
				use.Devices[kind] = use.Devices[kind].plus(messages.WholeDevice, free, stranded)
			}
		}
	}
	return use
}
