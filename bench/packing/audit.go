package main

import (
	"fmt"
	"slices"
)

// score is how well one run packed, in percent.
type score struct {
	// allocated is the share of the cluster's GPUs that was allocated.
	allocated float64
	// large is the share of multi-GPU pods that were placed, among those that arrived before 90% of the GPUs had been
	// asked for. It is reported because refusing such pods is a cheap way to pack well.
	large float64
}

// audit adds up what the placements hold, and fails if any of them breaks a rule. It shares no
// bookkeeping with Troupe or with the baselines.
func audit(t trace, pods []pod, placements []placement) (score, error) {
	if len(placements) != len(pods) {
		return score{}, fmt.Errorf("%d placements for %d pods", len(placements), len(pods))
	}
	ledgers := make(map[string]*usage, len(t.nodes))
	for _, n := range t.nodes {
		ledgers[n.name] = &usage{node: n, heldGPUs: make([]int, n.gpus)}
	}
	var wanted, allocated, large, largePlaced int
	roomy := t.capacity() * 9 / 10
	for i, p := range pods {
		at := placements[i]
		wanted += p.millis()
		if p.gpus > 1 && wanted <= roomy {
			large++
			if at.Node != "" {
				largePlaced++
			}
		}
		switch {
		case at.Name != p.name:
			return score{}, fmt.Errorf("placement %d is of %s, not of %s", i, at.Name, p.name)
		case at.Node == "":
			continue
		case ledgers[at.Node] == nil:
			return score{}, fmt.Errorf("%s is on %s, which is no node", p.name, at.Node)
		}
		if err := ledgers[at.Node].charge(p.shape, at.Devices["gpu"]); err != nil {
			return score{}, fmt.Errorf("%s on %s: %w", p.name, at.Node, err)
		}
		allocated += p.millis()
	}
	return score{
		100 * float64(allocated) / float64(t.capacity()), 100 * float64(largePlaced) / float64(max(large, 1)),
	}, nil
}

type usage struct {
	node
	heldCPU, heldMemory int
	heldGPUs            []int
}

func (l *usage) charge(s shape, gpus []int) error {
	l.heldCPU, l.heldMemory = l.heldCPU+s.cpu, l.heldMemory+s.memory
	switch {
	case l.heldCPU > l.cpu:
		return fmt.Errorf("CPU is overcommitted: %d of %d", l.heldCPU, l.cpu)
	case l.heldMemory > l.memory:
		return fmt.Errorf("memory is overcommitted: %d of %d", l.heldMemory, l.memory)
	case !s.allows(l.model):
		return fmt.Errorf("the model is %s, not %s", l.model, s.models)
	case len(gpus) != s.gpus:
		return fmt.Errorf("it has %d GPUs, not %d", len(gpus), s.gpus)
	}
	for i, gpu := range gpus {
		if gpu < 0 || gpu >= l.gpus || slices.Contains(gpus[:i], gpu) {
			return fmt.Errorf("%v are not different GPUs of the node's %d", gpus, l.gpus)
		}
		l.heldGPUs[gpu] += s.each
		if l.heldGPUs[gpu] > whole {
			return fmt.Errorf("GPU %d is overcommitted: %d of %d", gpu, l.heldGPUs[gpu], whole)
		}
	}
	return nil
}
