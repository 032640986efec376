package scheduler

import (
	"fmt"
	"iter"
	"strings"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// eligible narrows rooms to those that a waiting task of the service could go to, if it fitted.
func eligible(snapshot *registry.Snapshot, service *registry.Standing, rooms iter.Seq[registry.Room]) iter.Seq[registry.Room] {
	if !service.Spec.IsGlobal() {
		return rooms
	}
	return func(yield func(registry.Room) bool) {
		for room := range rooms {
			if task := snapshot.LastTask(service.Id, room.Node.GetId()); task != nil && task.Placeable() && !yield(room) {
				return
			}
		}
	}
}

// FitsAny reports whether a waiting task of the service fits one of the rooms.
func FitsAny(snapshot *registry.Snapshot, service *registry.Standing, rooms iter.Seq[registry.Room]) bool {
	need := service.Needs()
	for room := range eligible(snapshot, service, rooms) {
		if room.Fits(need) {
			return true
		}
	}
	return false
}

// shortage gathers the nodes that lack one resource.
type shortage struct {
	resource string
	format   func(int64) string
	need     int64
	nodes    int
	// The most that any of them has free, which one that is, and its total.
	free, total int64
	where       string
}

func (s *shortage) note(node string, free, total int64) {
	if s.need == 0 || s.need <= free {
		return
	}
	if s.nodes == 0 || free > s.free {
		s.free, s.total, s.where = free, total, node
	}
	s.nodes++
}

func (s *shortage) String() string {
	return fmt.Sprintf("%d %s %s (needs %s, the most free is %s of %s on %s)", s.nodes, agree(s.nodes, "lacks", "lack"),
		s.resource, s.format(s.need), s.format(max(s.free, 0)), s.format(s.total), s.where)
}

func agree(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// WhyNoRoom accounts for every node that a waiting task of the service could go to.
func WhyNoRoom(snapshot *registry.Snapshot, service *registry.Standing) *messages.Wait {
	need := service.Needs()
	cpu := &shortage{resource: "CPU", format: units.CPU, need: need.CPU}
	memory := &shortage{resource: "memory", format: units.Bytes, need: need.Memory}
	var nodes, fit, away, draining, largeEnough int
	for room := range eligible(snapshot, service, snapshot.Rooms()) {
		nodes++
		if room.Total.Covers(need) {
			largeEnough++
		}
		switch {
		case room.Fits(need):
			fit++
		case !room.Present:
			away++
		case !room.Ready:
			draining++
		default:
			cpu.note(room.Node.Name, room.Free().CPU, room.Total.CPU)
			memory.note(room.Node.Name, room.Free().Memory, room.Total.Memory)
		}
	}

	wait := &messages.Wait{Stage: "placement", NeverFits: nodes > 0 && largeEnough == 0}
	var causes []string
	for _, lack := range []*shortage{cpu, memory} {
		if lack.nodes > 0 {
			causes = append(causes, lack.String())
		}
	}
	if away > 0 {
		causes = append(causes, fmt.Sprintf("%d %s unreachable", away, agree(away, "is", "are")))
	}
	if draining > 0 {
		causes = append(causes, fmt.Sprintf("%d %s draining", draining, agree(draining, "is", "are")))
	}
	switch {
	case nodes == 0:
		wait.Reason = "the cluster has no node to run it on"
	case fit > 0:
		wait.Reason = fmt.Sprintf("is being placed: %d of %s fit", fit, units.Count(nodes, "node"))
	default:
		wait.Reason = fmt.Sprintf("0 of %s fit: %s", units.Count(nodes, "node"), strings.Join(causes, ", "))
	}
	if wait.NeverFits {
		wait.Reason += "; no node is large enough even when empty"
	}
	return wait
}
