package pack

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/messages"
)

func TestAShareLeavesARemainderThatOthersFill(t *testing.T) {
	// With 0.5 and 0.7 free, the tightest fit for 0.3 leaves 0.2.
	for other, want := range map[int64]uint32{400: 1, 200: 0} {
		c := newCluster(t)
		node := using(c.node(resources(64, 64, gpu(2000)), ""), 0, 0, 500, 300)
		c.seen(20, job(resources(1, 1, gpu(other))))
		grants := c.scorer(c.seen(1, job(resources(1, 1, gpu(300))))).Devices(node)
		if len(grants) != 1 || grants[0].Index != want || grants[0].Millis != 300 {
			t.Errorf("among shares of %d it got %v, want device %d", other, grants, want)
		}
	}
}

func TestWorkWeighsAsMuchAsItHasTasks(t *testing.T) {
	for _, tc := range []struct{ large, small, want uint32 }{{500, 1, 1}, {1, 500, 0}} {
		c := newCluster(t)
		node := using(c.node(resources(64, 64, gpu(2000)), ""), 0, 0, 420, 250)
		c.seen(tc.large, job(resources(1, 1, gpu(450))))
		c.seen(tc.small, job(resources(1, 1, gpu(280))))
		if got := c.scorer(job(resources(1, 1, gpu(300)))).Devices(node)[0].Index; got != tc.want {
			t.Errorf("%+v: got device %d", tc, got)
		}
	}
}

func TestDemandingTasksGoWhereTheyStarveNoDevice(t *testing.T) {
	for name, demanding := range map[string]*messages.Resources{
		"CPU": resources(24, 1, gpu(1000)), "memory": resources(1, 24, gpu(1000)), "no device": resources(24, 1, nil),
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.seen(20, job(resources(8, 8, gpu(1000))))
			c.prefers(job(demanding), c.node(resources(64, 64, gpu(4000)), ""),
				c.node(resources(32, 32, gpu(4000)), ""))
		})
	}
}

func TestWholeNodesAreKeptForRareLargeTasks(t *testing.T) {
	c := newCluster(t)
	c.seen(1, job(resources(8, 8, gpu(8000))))
	small := c.seen(1000, job(resources(1, 1, gpu(1000))))
	c.prefers(small, c.node(resources(64, 64, gpu(4000)), ""), c.node(resources(64, 64, gpu(8000)), ""))
}

func TestNodesThatOthersAreConstrainedToComeLast(t *testing.T) {
	c := newCluster(t)
	rare, plain := c.node(resources(64, 64, gpu(4000)), "rare"), c.node(resources(64, 64, gpu(4000)), "plain")
	c.seen(5, job(resources(1, 1, gpu(1000)), "rare"))
	c.prefers(c.seen(5, job(resources(1, 1, gpu(1000)))), plain, rare)
}

func TestTasksKeepOffDevicesThatTheyDoNotAskFor(t *testing.T) {
	c := newCluster(t)
	plain, gpus := c.node(resources(8, 8, nil), ""), using(c.node(resources(64, 64, gpu(1000)), ""), 32, 32)
	c.prefers(job(resources(1, 1, nil)), plain, gpus)
	c.prefers(job(resources(1, 1, gpu(500))), gpus, c.node(resources(64, 64, devices{"gpu": 1000, "fpga": 1000}), ""))
}

func TestADeviceIsStrandedWithoutTheKindThatGoesWithIt(t *testing.T) {
	c := newCluster(t)
	c.seen(20, job(resources(1, 1, devices{"fpga": 1000, "nic": 1000})))
	c.prefers(job(resources(1, 1, devices{"nic": 1000})),
		c.node(resources(64, 64, devices{"fpga": 1000, "nic": 2000}), ""),
		c.node(resources(64, 64, devices{"fpga": 1000, "nic": 1000}), ""))
}

func TestCPUAndMemoryDoNotStrandEachOther(t *testing.T) {
	c := newCluster(t)
	lean, rich := c.seen(10, job(resources(4, 1, nil))), c.seen(10, job(resources(1, 4, nil)))
	spareMemory, spareCPU := using(c.node(resources(16, 16, nil), ""), 12,
		3), using(c.node(resources(16, 16, nil), ""), 3, 12)
	c.prefers(lean, spareCPU, spareMemory)
	c.prefers(rich, spareMemory, spareCPU)
}

func TestNodesTieWhereNothingIsStranded(t *testing.T) {
	for name, work := range map[string][]*messages.Resources{
		"one shape":        {resources(3, 7, nil)},
		"no memory":        {resources(1, 0, nil), resources(3, 0, nil)},
		"memory to spare":  {resources(3, 1, nil), resources(7, 3, nil)},
		"between the ends": {resources(3, 1, nil), resources(1, 9, nil)},
	} {
		c := newCluster(t)
		for _, r := range work {
			c.seen(7, job(r))
		}
		empty := c.node(resources(100, 300, nil), "")
		for used := range int64(50) {
			node := *empty
			if s := c.scorer(job(work[0])); s.Cost(using(&node, used, used)) != s.Cost(empty) {
				t.Errorf("%s: with %d used it costs %v, and empty %v", name, used, s.Cost(&node), s.Cost(empty))
			}
		}
	}
}

func TestLearningWaitsUntilEnoughIsNew(t *testing.T) {
	c, times := newCluster(t), 0
	for range 1000 {
		c.seen(1, job(resources(1, 1, nil)))
		before := c.learned
		c.Learn(c.snapshot())
		if c.learned != before {
			times++
		}
	}
	if times > 40 || c.services < 750 {
		t.Errorf("it learned %d times, the last of %d services", times, c.services)
	}
}

func TestSamplingKeepsTheWeightOfRequestsThatNeverRepeat(t *testing.T) {
	shapes := []shape{{tasks: 1000}}
	for cpu := range int64(3000) {
		shapes = append(shapes, shape{Need: fit.Need{Amount: fit.Amount{CPU: cpu + 1}}, tasks: 1})
	}
	kept := sample(shapes, 100, func(s *shape) *float64 { return &s.tasks })
	var rest float64
	for _, s := range kept[1:] {
		rest += s.tasks
	}
	if len(kept) > 100 || kept[0].tasks != 1000 || rest != 3000 {
		t.Errorf("kept %d shapes, the common one weighing %v and the rest %v", len(kept), kept[0].tasks, rest)
	}
}

// TestRandomWork fills random clusters. The grants must fit, and a model that remembers nothing must
// give the same costs.
func TestRandomWork(t *testing.T) {
	for seed := range uint64(5) {
		c, random := newCluster(t), rand.New(rand.NewPCG(seed, 0))
		some := func(amounts ...int64) devices {
			d := devices{}
			for _, kind := range []string{"fpga", "gpu"} {
				if random.IntN(3) > 0 {
					d[kind] = amounts[random.IntN(len(amounts))]
				}
			}
			return d
		}
		var nodes []*fit.NodeResources
		for range 30 {
			nodes = append(nodes, c.node(resources(32, 64, some(0, 2000, 8000)), fmt.Sprint(random.IntN(3))))
		}
		var specs []*messages.ServiceSpec
		for i := range 2 * maxRules {
			models := []string{fmt.Sprint(random.IntN(3)), fmt.Sprint("unheard-of-", i)}[:2*min(i%3, 1)]
			r := resources(random.Int64N(4), random.Int64N(8), some(1+random.Int64N(999), 250, 1000, 3000))
			specs = append(specs, c.seen(1+random.Uint32N(9), job(r, models...)))
		}
		snapshot := c.snapshot()
		for range 150 {
			spec, fresh := specs[random.IntN(len(specs))], &Model{}
			fresh.Learn(snapshot)
			s := c.scorer(spec)
			fitting := slices.DeleteFunc(slices.Clone(nodes), func(r *fit.NodeResources) bool {
				return !r.HasRoomFor(s.need)
			})
			for _, node := range slices.Backward(nodes) {
				lacking := !node.HasRoomFor(fit.Need{Devices: s.need.Devices})
				got, want := s.Cost(node), fresh.For(spec).Cost(node)
				if got != want || math.IsInf(got, 1) != lacking {
					t.Fatalf("seed %d: the cost is %v, and %v afresh; lacks devices: %v", seed, got, want, lacking)
				}
			}
			if len(fitting) > 0 {
				node := fitting[random.IntN(len(fitting))]
				checkGrants(t, node, s.need, s.Devices(node))
				task := &messages.Task{CpuMillis: s.need.CPU, MemoryBytes: s.need.Memory, Devices: s.Devices(node)}
				node.CountTask(task, 1)
			}
		}
	}
}

func checkGrants(t *testing.T, node *fit.NodeResources, need fit.Need, grants []*messages.DeviceGrant) {
	t.Helper()
	for _, want := range need.Devices {
		free, missing := node.FreeDevices(want.Kind, nil), want.Millis
		for _, grant := range grants {
			if grant.Kind != want.Kind {
				continue
			}
			missing -= grant.Millis
			free[grant.Index] -= grant.Millis
			if free[grant.Index] < 0 || grant.Millis != min(want.Millis, messages.WholeDevice) {
				t.Fatalf("%v does not fit, or is no answer to %v", grants, want)
			}
		}
		if missing != 0 {
			t.Fatalf("%v is not %v", grants, want)
		}
	}
}

func TestWhatIsRememberedIsBounded(t *testing.T) {
	c := newCluster(t)
	node, spec := c.node(resources(1<<10, 1, gpu(1000)), ""), c.seen(1, job(resources(0, 0, gpu(1000))))
	c.Learn(c.snapshot())
	for range maxCacheBytes/entryBytes + 1 {
		node.Used.CPU++
		c.For(spec).Cost(node)
		if len(c.cache.states) > maxCacheBytes/entryBytes {
			t.Fatalf("%d states are kept", len(c.cache.states))
		}
	}
}

// BenchmarkCost finds the cost of one task on each of 5,000 nodes, as a plan does.
func BenchmarkCost(b *testing.B) {
	for name, d := range map[string][2]devices{"plain": {}, "devices": {gpu(8000), gpu(300)}} {
		b.Run(name, func(b *testing.B) {
			c := newCluster(b)
			nodes := make([]fit.NodeResources, 5000)
			for i := range nodes {
				nodes[i] = *using(c.node(resources(64, 256, d[0]), ""), int64(i%60), int64(i%250))
			}
			specs := []*messages.ServiceSpec{
				c.seen(9, job(resources(4, 1, d[1]))), c.seen(9, job(resources(1, 4, d[1]))),
			}
			snapshot := c.snapshot()
			for run := 0; b.Loop(); run++ {
				c.Learn(snapshot)
				s := c.For(specs[run%2])
				for i := range nodes {
					s.Cost(&nodes[i])
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(nodes)), "ns/node")
		})
	}
}
