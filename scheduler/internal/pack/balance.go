package pack

import (
	"cmp"
	"math"
	"slices"

	"github.com/troupe/troupe/internal/fit"
)

// balance measures CPU that is left without memory, and the reverse. The work is split into a lean half
// and a rich half, by memory for each CPU. Free capacity between their two ratios can be used up by
// some mix of them, and what lies beyond is stranded.
type balance struct{ cpu, memory excess }

// excess is a linear measure of how far an amount lies beyond one ratio, in average tasks.
type excess struct{ perCPU, perByte float64 }

func (e excess) of(a fit.Amount) float64 {
	return e.perCPU*float64(a.CPU) + e.perByte*float64(a.Memory)
}

func learnBalance(shapes []shape) (b balance) {
	shapes = slices.DeleteFunc(slices.Clone(shapes), func(s shape) bool { return s.Amount == fit.Amount{} })
	slices.SortStableFunc(shapes, func(a, b shape) int {
		return cmp.Compare(float64(a.Memory)*float64(b.CPU), float64(b.Memory)*float64(a.CPU))
	})
	var tasks, counted float64
	for _, s := range shapes {
		tasks += s.tasks
	}
	var lean, rich struct{ cpu, memory float64 }
	for _, s := range shapes {
		below := min(max(tasks/2-counted, 0), s.tasks)
		lean.cpu += float64(s.CPU) * below
		lean.memory += float64(s.Memory) * below
		rich.cpu += float64(s.CPU) * (s.tasks - below)
		rich.memory += float64(s.Memory) * (s.tasks - below)
		counted += s.tasks
	}
	if lean.cpu > 0 && lean.memory > 0 {
		unit := tasks / (lean.cpu + rich.cpu)
		b.cpu = excess{unit, -unit * lean.cpu / lean.memory}
	}
	if rich.cpu > 0 && rich.memory > 0 {
		unit := tasks / (lean.memory + rich.memory)
		b.memory = excess{-unit * rich.memory / rich.cpu, unit}
	}
	return b
}

// balanceChange is what one task does to the balance.
type balanceChange struct {
	balance
	// takesCPU and takesMemory are how much of each excess the task takes away.
	takesCPU, takesMemory float64
}

func (b balance) changeBy(need fit.Amount) balanceChange {
	return balanceChange{b, round(b.cpu.of(need)), round(b.memory.of(need))}
}

// cost is exactly the same for all nodes that stay on the same side of both ratios.
func (c *balanceChange) cost(free fit.Amount) float64 {
	return increase(c.cpu.of(free), c.takesCPU) + increase(c.memory.of(free), c.takesMemory)
}

// increase is max(excess-taken, 0) - max(excess, 0), without the rounding errors of a subtraction.
func increase(excess, taken float64) float64 {
	const noise = 1e-9
	switch left := excess - taken; {
	case excess <= noise && left <= noise:
		return 0
	case excess >= -noise && left >= -noise:
		return -taken
	case left > 0:
		return left
	}
	return -excess
}

// round removes the errors of arithmetic, which would otherwise break ties.
func round(x float64) float64 {
	const steps = 1 << 24
	return math.Round(x*steps) / steps
}
