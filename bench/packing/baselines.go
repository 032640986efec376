package main

import (
	"cmp"
	"math"
	"slices"
)

// placement is an element of what `troupe simulate -o json` prints.
type placement struct {
	Name    string           `json:"name"`
	Node    string           `json:"node"`
	Devices map[string][]int `json:"devices"`
}

// freeResources is what is free on a node.
type freeResources struct {
	cpu, memory int
	gpus        []int
	model       string
}

func (v freeResources) fits(s shape) bool {
	large := 0
	for _, free := range v.gpus {
		if free >= s.each {
			large++
		}
	}
	return large >= s.gpus && v.cpu >= s.cpu && v.memory >= s.memory && s.allows(v.model)
}

func (v freeResources) millis() (total int) {
	for _, free := range v.gpus {
		total += free
	}
	return total
}

func (v freeResources) without(s shape, gpus []int) freeResources {
	v.cpu, v.memory, v.gpus = v.cpu-s.cpu, v.memory-s.memory, slices.Clone(v.gpus)
	for _, gpu := range gpus {
		v.gpus[gpu] -= s.each
	}
	return v
}

// choices lists the different sets of GPUs that a shape could take, the tightest first.
func (v freeResources) choices(s shape) [][]int {
	var large []int
	for gpu, free := range v.gpus {
		if free >= s.each {
			large = append(large, gpu)
		}
	}
	slices.SortStableFunc(large, func(a, b int) int { return cmp.Compare(v.gpus[a], v.gpus[b]) })
	if s.gpus != 1 {
		return [][]int{large[:s.gpus]}
	}
	large = slices.CompactFunc(large, func(a, b int) bool { return v.gpus[a] == v.gpus[b] })
	return slices.Collect(slices.Chunk(large, 1))
}

// policy prices a change to a node. The lowest price wins, and then the first node.
type policy func(before, after freeResources) float64

type offer struct {
	price float64
	gpus  []int
}

func (price policy) offer(v freeResources, s shape) offer {
	best := offer{price: math.Inf(1)}
	if v.fits(s) {
		for _, gpus := range v.choices(s) {
			if p := price(v, v.without(s, gpus)); p < best.price {
				best = offer{p, gpus}
			}
		}
	}
	return best
}

// place places the pods in order. A node's price for a shape is cached until the node changes.
func (price policy) place(nodes []node, pods []pod) []placement {
	type standing struct {
		offer
		version int
	}
	free, versions := make([]freeResources, len(nodes)), slices.Repeat([]int{1}, len(nodes))
	for i, n := range nodes {
		free[i] = freeResources{n.cpu, n.memory, slices.Repeat([]int{whole}, n.gpus), n.model}
	}
	offers, placements := map[shape][]standing{}, make([]placement, len(pods))
	for i, p := range pods {
		if offers[p.shape] == nil {
			offers[p.shape] = make([]standing, len(nodes))
		}
		known, best := offers[p.shape], 0
		for n := range known {
			if known[n].version != versions[n] {
				known[n] = standing{price.offer(free[n], p.shape), versions[n]}
			}
			if known[n].price < known[best].price {
				best = n
			}
		}
		placements[i].Name = p.name
		if won := known[best]; !math.IsInf(won.price, 1) {
			placements[i].Node, placements[i].Devices = nodes[best].name, map[string][]int{"gpu": won.gpus}
			free[best] = free[best].without(p.shape, won.gpus)
			versions[best]++
		}
	}
	return placements
}

// bestFit takes the node that is left with the least CPU and GPU, each as a part of the largest node's.
func bestFit(nodes []node) policy {
	var cpu, gpus int
	for _, n := range nodes {
		cpu, gpus = max(cpu, n.cpu), max(gpus, n.gpus)
	}
	return func(_, after freeResources) float64 {
		return float64(after.cpu)/float64(cpu) + float64(after.millis())/float64(gpus*whole)
	}
}

// fgd is fragmentation gradient descent. It is told in advance the shapes that make up 95% of the pods.
// As in its authors' simulator, shapes leave out memory, and a rise in fragmentation is squashed into a
// whole score from 0 to 100. Without those two it falls a point short of their published figure.
func fgd(pods []pod) policy {
	counts := map[shape]int{}
	var common []shape
	for _, p := range pods {
		p.memory = 0
		counts[p.shape]++
		if counts[p.shape] == 1 {
			common = append(common, p.shape)
		}
	}
	slices.SortStableFunc(common, func(a, b shape) int { return cmp.Compare(counts[b], counts[a]) })
	var weights []int
	covered := 0
	for ; covered*100 < len(pods)*95; covered += weights[len(weights)-1] {
		weights = append(weights, counts[common[len(weights)]])
	}
	fragmentation := func(v freeResources) (total int) {
		for i, weight := range weights {
			s := common[i]
			unusable := s.gpus == 0 || !v.fits(s)
			for _, free := range v.gpus {
				if unusable || free < s.each {
					total += weight * free
				}
			}
		}
		return total
	}
	return func(before, after freeResources) float64 {
		rise := float64(fragmentation(after)-fragmentation(before)) / float64(covered*whole)
		return -math.Floor(100 / (1 + math.Exp(rise)))
	}
}
