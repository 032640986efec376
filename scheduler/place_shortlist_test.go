package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/place"
)

// A batch is planned from a ranking of all nodes, and a single task from a shortlist.
func TestATaskAloneGoesWhereTheFirstOfABatchWould(t *testing.T) {
	for seed := range uint64(5) {
		c, random := newCluster(t), rand.New(rand.NewPCG(seed, 0))
		resources := func(cpus, mibs, gpuMillis int64) *messages.Resources {
			return &messages.Resources{
				CpuMillis: cpus * 1000, MemoryBytes: mibs * mib, DeviceMillis: map[string]int64{"gpu": gpuMillis},
			}
		}
		hints := &plumbing.PlacementHints{StartFailures: map[uint64]uint32{}}
		for i := range 30 {
			node := &plumbing.Node{
				Key: fmt.Sprint("n", i), Resources: resources(8<<random.IntN(2), 16, 2000*random.Int64N(3)),
			}
			provider := &plumbing.Provider{Name: node.Key, Kind: &plumbing.Provider_Node{Node: node}}
			id := c.do(&plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{RegisterNode: provider}}).Provider
			hints.StartFailures[id] = random.Uint32N(5) / 3
			if i%10 == 0 {
				hints.ExcludedNodes = append(hints.ExcludedNodes, id)
			}
		}
		planner := place.NewPlanner(seed)
		for i := range 80 {
			job := waiting(c.job(fmt.Sprint("j", i), 2, func(s *messages.ServiceSpec) {
				s.Template.Resources = resources(1+random.Int64N(4), random.Int64N(6),
					[]int64{0, 300, 500, 1000, 2000}[random.IntN(5)])
				patterns := []string{fmt.Sprint("j*", random.IntN(10))}
				s.Placement = []*messages.Placement{{}, {}, {Avoid: patterns}, {Conflicts: patterns}}[random.IntN(4)]
			}))
			batch := planner.Plan(job.rules(), job.candidates(), hints)
			planner.Drop(batch)
			alone := planner.Plan(job.rules(), job.candidates()[:1], hints)
			planner.Drop(alone)
			if (batch == nil) != (alone == nil) ||
				batch != nil && !proto.Equal(batch.Placements[0], alone.Placements[0]) {
				t.Fatalf("seed %d: alone %v, and in a batch %v", seed, alone, batch)
			}
			if batch != nil {
				c.store(batch)
			}
		}
	}
}
