//go:build linux

// Package scale measures a server with thousands of simulated nodes.
package scale

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

const (
	mib = 1 << 20
	// A node holds 320 tasks, so 4,000 nodes hold a million and none could hold many more than its share.
	taskCPU, taskMemory = 100, 128 * mib
	nodeCPU, nodeMemory = 32_000, 64 << 30
)

// cluster is a server and its simulated nodes.
type cluster struct {
	*lab.Server
	lab      *lab.Lab
	simNodes *lab.SimNodes
	nodes    int
}

func newCluster(ctx context.Context, l *lab.Lab, name string, nodes int, flags ...string) (*cluster, error) {
	server, err := l.Server(ctx, name, flags...)
	if err != nil {
		return nil, err
	}
	return populate(ctx, l, server, nodes)
}

func populate(ctx context.Context, l *lab.Lab, server *lab.Server, nodes int) (*cluster, error) {
	simNodes, err := l.StartSimNodes(ctx, server, nodes, &messages.Resources{
		CpuMillis: nodeCPU, MemoryBytes: nodeMemory,
	})
	return &cluster{Server: server, lab: l, simNodes: simNodes, nodes: nodes}, err
}

func (c *cluster) close() {
	c.simNodes.Kill()
	c.Kill()
}

func specOf(name string, mode messages.Mode, tasks int) *messages.ServiceSpec {
	return &messages.ServiceSpec{
		Name: name, Mode: mode, Count: proto.Uint32(uint32(tasks)),
		Template: &messages.TaskTemplate{Argv: []string{"/bin/sleep", "1000000"}, Resources: &messages.Resources{
			CpuMillis: taskCPU, MemoryBytes: taskMemory,
		}},
	}
}

// jobOf returns a job whose tasks each take so long.
func jobOf(name string, tasks int, takes time.Duration) *messages.ServiceSpec {
	spec := specOf(name, messages.Mode_MODE_JOB, tasks)
	spec.Template.Env = map[string]string{"TAKES": takes.String()}
	return spec
}

func servicesOf(services, each int) []*messages.ServiceSpec {
	specs := make([]*messages.ServiceSpec, services)
	for i := range specs {
		specs[i] = specOf("s"+strconv.Itoa(i), messages.Mode_MODE_REPLICATED, each)
	}
	return specs
}

// apply sends the specs as files of a thousand.
func (c *cluster) apply(ctx context.Context, specs ...*messages.ServiceSpec) error {
	for file := range slices.Chunk(specs, 1000) {
		request := &messages.ApplyRequest{}
		for _, spec := range file {
			request.Services = append(request.Services, &messages.ServiceDeclaration{Spec: spec})
		}
		if _, err := c.Apply(ctx, request); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) queues(ctx context.Context) (*messages.Queues, error) {
	response, err := c.GetQueues(ctx, &messages.GetQueuesRequest{})
	return response.GetQueues(), err
}

func (c *cluster) status(ctx context.Context, name string) (*messages.ServiceStatus, error) {
	response, err := c.ListServices(ctx, &messages.ListServicesRequest{Names: []string{name}})
	if err != nil {
		return nil, err
	}
	return response.Services[0], nil
}

// stored adds up the running tasks that the server has stored.
func (c *cluster) stored(ctx context.Context) (running int, err error) {
	for request := (&messages.ListServicesRequest{}); ; {
		page, err := c.ListServices(ctx, request)
		if err != nil {
			return 0, err
		}
		for _, service := range page.Services {
			running += int(service.Running)
		}
		request.PageToken = page.NextPageToken
		if request.PageToken == "" {
			return running, nil
		}
	}
}

// awaitRunning returns once the nodes run so many tasks, and the server has stored that they do.
func (c *cluster) awaitRunning(ctx context.Context, tasks int) error {
	err := c.simNodes.Until(ctx, "the tasks to run", func(counts lab.Counts) bool {
		return counts.Running == tasks
	})
	if err != nil {
		return err
	}
	return lab.Until(ctx, 20*time.Millisecond, "the reports to be stored", func() (bool, error) {
		running, err := c.stored(ctx)
		return running == tasks, err
	})
}

// audit checks that the nodes have started so many tasks, no more, and that the server has overcommitted none.
func (c *cluster) audit(ctx context.Context, started int) error {
	counts, err := c.simNodes.Tell("count")
	if err != nil {
		return err
	}
	if counts.Started != started {
		return fmt.Errorf("the nodes have started %d tasks, not %d", counts.Started, started)
	}
	return c.auditRoom(ctx)
}

// auditRoom checks that every node is listed, and none is overcommitted.
func (c *cluster) auditRoom(ctx context.Context) error {
	listed := 0
	for request := (&messages.ListNodesRequest{}); ; {
		page, err := c.ListNodes(ctx, request)
		if err != nil {
			return err
		}
		for _, node := range page.Nodes {
			listed++
			if node.Used.CpuMillis > nodeCPU || node.Used.MemoryBytes > nodeMemory {
				return fmt.Errorf("%s is overcommitted: %v", node.Name, node.Used)
			}
		}
		request.PageToken = page.NextPageToken
		if request.PageToken == "" {
			break
		}
	}
	if listed != c.nodes {
		return fmt.Errorf("%d nodes are listed, not %d", listed, c.nodes)
	}
	return nil
}

// timed returns how long some work took.
func timed(work func() error) (time.Duration, error) {
	began := time.Now()
	err := work()
	return time.Since(began), err
}

// oneTask returns how long a new job of one task takes to succeed.
func (c *cluster) oneTask(ctx context.Context, name string) (time.Duration, error) {
	return timed(func() error {
		if err := c.apply(ctx, jobOf(name, 1, 0)); err != nil {
			return err
		}
		return lab.Until(ctx, 5*time.Millisecond, name, func() (bool, error) {
			status, err := c.status(ctx, name)
			return status.GetSucceeded() == 1, err
		})
	})
}

// memory returns a figure of the server's status in /proc, in MiB.
func (c *cluster) memory(field string) (float64, error) {
	kib, err := lab.ProcField(c.Process.Process.Pid, "status", field)
	return float64(kib) / 1024, err
}

// profile saves one of the server's profiles, if those were asked for.
func (c *cluster) profile(ctx context.Context, name, which string) {
	if c.lab.Profiles == "" {
		return
	}
	data, err := c.Profile(ctx, which)
	if err == nil {
		err = os.WriteFile(filepath.Join(c.lab.Profiles, name+".pprof"), data, 0o600)
	}
	if err != nil {
		c.lab.Logf("the profile %s: %v", name, err)
	}
}

// profileCPU saves a profile of each five seconds, numbered, until end is called.
func (c *cluster) profileCPU(ctx context.Context, name string) (end func()) {
	var over atomic.Bool
	var taker sync.WaitGroup
	taker.Go(func() {
		for i := 0; c.lab.Profiles != "" && ctx.Err() == nil && !over.Load(); i++ {
			c.profile(ctx, fmt.Sprintf("%s-cpu-%02d", name, i), "profile?seconds=5")
		}
	})
	return func() {
		over.Store(true)
		taker.Wait()
	}
}

func row(name, unit string, figure float64) lab.Row {
	return lab.Row{Name: name, Unit: unit, Troupe: figure}
}

func milliseconds(name string, took time.Duration) lab.Row {
	return row(name, "ms", float64(took)/float64(time.Millisecond))
}
