package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func on(node string, gpus ...int) placement {
	return placement{Name: "p", Node: node, Devices: map[string][]int{"gpu": gpus}}
}

func TestAuditFindsEveryKindOfViolation(t *testing.T) {
	cluster := trace{nodes: []node{{"n", 10, 10, 2, "T4"}}}
	first := pod{"p", shape{5, 5, 1, 600, ""}}
	for want, tc := range map[string]struct {
		shape
		placement
	}{
		"CPU is overcommitted":    {shape{6, 1, 0, 0, ""}, on("n")},
		"memory is overcommitted": {shape{1, 6, 0, 0, ""}, on("n")},
		"GPU 0 is overcommitted":  {shape{1, 1, 1, 401, ""}, on("n", 0)},
		"the model is T4":         {shape{1, 1, 1, 100, "A10|T40"}, on("n", 1)},
		"has 1 GPUs, not 2":       {shape{1, 1, 2, whole, ""}, on("n", 1)},
		"[1 1] are not different": {shape{1, 1, 2, 100, ""}, on("n", 1, 1)},
		"[2] are not different":   {shape{1, 1, 1, 100, ""}, on("n", 2)},
		"is no node":              {shape{}, on("m")},
		"is of q":                 {shape{}, placement{Name: "q"}},
	} {
		_, err := audit(cluster, []pod{first, {"p", tc.shape}}, []placement{on("n", 0), tc.placement})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	pods := []pod{first, {"p", shape{5, 5, 1, 400, "A10|T4"}}, first}
	if s, err := audit(cluster, pods, []placement{on("n", 0), on("n", 0), on("")}); err != nil || s.allocated != 50 {
		t.Errorf("got %v and %v, want 50%%", s, err)
	}
}

func sample() (t trace) {
	for i := range 40 {
		t.nodes = append(t.nodes, node{fmt.Sprint("n", i), 64, 64, 2 << (i % 3), fmt.Sprint("m", i%3)})
	}
	for range 2500 {
		for _, s := range []shape{{4, 4, 0, 0, ""}, {2, 2, 1, 300, ""}, {8, 8, 1, whole, ""}, {16, 16, 4, whole, ""}} {
			t.pods = append(t.pods, pod{"p", s})
		}
	}
	return t
}

func TestWorkloadsAskFor130PercentAndBaselinesKeepTheRules(t *testing.T) {
	cluster := sample()
	for _, w := range workloads {
		pods, target := w.arrivals(cluster, 1), cluster.capacity()*13/10
		if asked(pods) < target || asked(pods[:len(pods)-1]) >= target {
			t.Errorf("%s asks for %d, want just %d", w.name, asked(pods), target)
		}
		for _, baseline := range []policy{fgd(pods), bestFit(cluster.nodes)} {
			if s, err := audit(cluster, pods, baseline.place(cluster.nodes, pods)); err != nil || s.allocated < 80 {
				t.Errorf("%s: got %v and %v", w.name, s, err)
			}
		}
	}
}

func TestResamplingReachesThePartThatIsAskedFor(t *testing.T) {
	isShare := func(s shape) bool { return s.each == 300 }
	pods, shares := heavyIn(isShare, shape.millis, 0.8)(sample(), rand.New(rand.NewPCG(1, 0))), 0
	for _, p := range pods {
		if isShare(p.shape) {
			shares += p.millis()
		}
	}
	if part := float64(shares) / float64(asked(pods)); math.Abs(part-0.8) > 0.03 {
		t.Errorf("shares are %.2f of the GPUs asked for", part)
	}
}

func TestEachTargetCanBeMissed(t *testing.T) {
	for _, tc := range []struct {
		troupe, fgd float64
		took        time.Duration
		missed      bool
	}{{96, 95, time.Second, false}, {95.5, 95, time.Second, true}, {96, 96.1, time.Second, true}, {96, 95,
		timeLimit, true}} {
		r := result{troupe: score{allocated: tc.troupe}, fgd: score{allocated: tc.fgd}, slowest: tc.took}
		if err := r.misses(workloads[0]); (err != nil) != tc.missed {
			t.Errorf("%+v: %v", tc, err)
		}
	}
}
