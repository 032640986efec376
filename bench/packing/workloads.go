package main

import (
	"math/rand/v2"
	"slices"
	"strings"
)

// workload derives a list of pods from the trace's.
type workload struct {
	name   string
	derive func(trace, *rand.Rand) []pod
	// floor is the percentage that Troupe must reach, besides FGD's.
	floor float64
	// timed is set if the time limit applies. Some derived lists are much longer than the trace.
	timed bool
}

var workloads = []workload{
	{name: "trace", floor: 95.6, timed: true, derive: func(t trace, _ *rand.Rand) []pod { return t.pods }},
	{name: "shares", derive: heavyIn(func(s shape) bool { return s.gpus == 1 && s.each < whole }, shape.millis, 0.8)},
	{name: "multi-gpu", derive: heavyIn(func(s shape) bool { return s.gpus > 1 }, shape.millis, 0.5)},
	{name: "cpu-only", derive: heavyIn(func(s shape) bool { return s.gpus == 0 }, func(shape) int { return 1 }, 0.25)},
	{name: "models", derive: constrain},
}

// heavyIn draws as many pods as the trace has, weighted so that the favoured ones are expected to make up the given
// part of the total, by the given measure.
func heavyIn(favoured func(shape) bool, measure func(shape) int, part float64) func(trace, *rand.Rand) []pod {
	return func(t trace, random *rand.Rand) []pod {
		var in, out []pod
		var inTotal, outTotal float64
		for _, p := range t.pods {
			if favoured(p.shape) {
				in, inTotal = append(in, p), inTotal+float64(measure(p.shape))
			} else {
				out, outTotal = append(out, p), outTotal+float64(measure(p.shape))
			}
		}
		if inTotal == 0 || outTotal == 0 {
			return t.pods
		}
		inDraws, outDraws := part/inTotal*float64(len(in)), (1-part)/outTotal*float64(len(out))
		pods := make([]pod, len(t.pods))
		for i := range pods {
			from := out
			if random.Float64()*(inDraws+outDraws) < inDraws {
				from = in
			}
			pods[i] = from[random.IntN(len(from))]
		}
		return pods
	}
}

// constrain ties a third of the pods that ask for GPUs to the models of one or two nodes that could
// hold them. Drawing nodes and not GPUs makes the models of small nodes scarce.
func constrain(t trace, random *rand.Rand) []pod {
	pods := slices.Clone(t.pods)
	for i, p := range pods {
		if p.gpus == 0 || random.IntN(3) > 0 {
			continue
		}
		var offered, models []string
		for _, n := range t.nodes {
			if n.cpu >= p.cpu && n.memory >= p.memory && n.gpus >= p.gpus {
				offered = append(offered, n.model)
			}
		}
		for range min(1+random.IntN(2), len(offered)) {
			models = append(models, offered[random.IntN(len(offered))])
		}
		slices.Sort(models)
		pods[i].models = strings.Join(slices.Compact(models), "|")
	}
	return pods
}

// arrivals shuffles the workload's pods, and appends random ones until they ask for 130% of the GPUs.
func (w workload) arrivals(t trace, seed uint64) []pod {
	random := rand.New(rand.NewPCG(seed, 0))
	pool := w.derive(t, random)
	pods := slices.Clone(pool)
	random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	var arrivals []pod
	for missing := t.capacity() * 13 / 10; missing > 0; {
		next := pool[random.IntN(len(pool))]
		if len(arrivals) < len(pods) {
			next = pods[len(arrivals)]
		}
		arrivals, missing = append(arrivals, next), missing-next.millis()
	}
	return arrivals
}
