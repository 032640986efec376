package keeper

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/layout"
)

// A stray is a descendant of a task that lost its parent, and was adopted by the keeper. The kernel does not say whose
// it is, so that is worked out from its tag. One that has reset its resource limits is known by its process group, or
// by a mark in its environment. One that has shed all three belongs to the last to end of the tasks that are old
// enough to be its ancestor.

const (
	markVariable = "TROUPE_KEEPER_MARK"
	// blankLimit is how long a stray's environment is taken to be missing because of an exec.
	blankLimit = 100 * time.Millisecond
	// scanPause is the least time between two scans of all processes, on a kernel that needs them.
	scanPause = time.Second
	// maxRounds bounds the search for the members of a family that keeps forking.
	maxRounds = 4
)

func markOf(instance string, key layout.Key) string {
	return fmt.Sprintf("%s.%d.%d.%d", instance, key.Service, key.Slot, key.ID)
}

func parseMark(instance, mark string) (key layout.Key, ok bool) {
	_, err := fmt.Sscanf(mark, instance+".%d.%d.%d", &key.Service, &key.Slot, &key.ID)
	return key, err == nil
}

// tagPrefix is the upper half of a keeper's tags. The lower half is a serial number.
func tagPrefix(instance string) uint64 {
	return 1<<62 | uint64(crc32.ChecksumIEEE([]byte(instance))>>2)<<32
}

func isTagOf(instance string, tag uint64) bool { return tag&^math.MaxUint32 == tagPrefix(instance) }

type strays struct {
	// known are unreaped children, so their PIDs cannot be reused.
	known map[int]*stray
	// scanned is when all processes were last scanned, and scanDue is set while a timer waits to.
	scanned time.Time
	scanDue bool
}

type stray struct {
	start         uint64
	found, killed time.Time
	// identified is set once there is no more to learn. Its family, or even its task, may still be unknown.
	identified bool
	family     *family
	task       *task
	// elders are two active tasks that it may belong to, while its own is unknown.
	elders []*task
}

// endedTask owns the strays of tasks and families that are no longer held.
var endedTask = &task{exited: time.Unix(1, 0)}

// owner returns the family that a stray is stopped with, if there is one.
func (s *stray) owner() *family {
	if s.family == nil && s.task != nil && s.task.main != nil && !closed(s.task.main.gone) {
		return s.task.main
	}
	return s.family
}

// doomed reports whether a stray has had all the grace that it gets.
func (s *stray) doomed() bool {
	f := s.owner()
	return s.task != nil && !s.task.active() || f != nil && (!f.killed.IsZero() || closed(f.gone))
}

// leftovers says whose strays are not dead yet.
type leftovers struct {
	families map[*family]bool
	tasks    map[*task]bool
	// unidentified is set if one may turn out to be anybody's in a moment.
	unidentified bool
}

// sweepStrays kills those that are doomed. Their own children become strays in turn.
func (k *keeper) sweepStrays() leftovers {
	left := leftovers{families: map[*family]bool{}, tasks: map[*task]bool{}}
	for _, pid := range k.adopted() {
		if k.leaders[pid] != nil {
			continue
		}
		s := k.identify(pid)
		if s.doomed() && !s.kill(pid) {
			continue
		}
		left.families[s.owner()], left.tasks[s.task] = true, true
		left.unidentified = left.unidentified || !s.identified
	}
	return left
}

// kill reports whether the stray is worth waiting for. One that will not die must not hold up every later end.
func (s *stray) kill(pid int) bool {
	if s.killed.IsZero() {
		s.killed = time.Now()
		_ = syscall.Kill(-pid, syscall.SIGKILL) // the group that it may lead
	}
	return syscall.Kill(pid, syscall.SIGKILL) == nil && time.Since(s.killed) < lingerLimit
}

// members lists the processes of a family.
func (k *keeper) members(f *family) (found []host.Process) {
	children, visited := host.Children(), map[int]bool{}
	var visit func(pid int)
	visit = func(pid int) {
		if visited[pid] {
			return
		}
		visited[pid] = true
		if p, exists := host.Find(pid); exists {
			found = append(found, p)
			for _, child := range children(pid) {
				visit(child)
			}
		}
	}
	if !f.exited() {
		visit(f.pid)
	}
	for pid, start := range f.escaped {
		if host.Alive(pid, start) {
			visit(pid)
		}
	}
	// These come last, so that a member whose parent exits meanwhile is among them. The same can happen to their own
	// children, as it does when a daemon starts, so the list is read until it has nothing new.
	for before, rounds := -1, 0; before != len(visited) && rounds < maxRounds; rounds++ {
		before = len(visited)
		strays, listed := host.Adopted()
		if !listed {
			strays = children(k.self.PID)
		}
		for _, pid := range strays {
			if k.leaders[pid] == nil && k.identify(pid).owner() == f {
				visit(pid)
			}
		}
	}
	return found
}

// adopted lists the strays, and perhaps other children.
func (k *keeper) adopted() []int {
	pids, listed := host.Adopted()
	if listed {
		return pids
	}
	if wait := scanPause - time.Since(k.strays.scanned); wait > 0 && !k.exiting {
		if !k.strays.scanDue {
			k.strays.scanDue = true
			time.AfterFunc(wait, func() {
				k.locked(func() {
					k.strays.scanDue = false
					k.settle()
				})
			})
		}
		return nil
	}
	k.strays.scanned = time.Now()
	for _, p := range host.All() {
		if p.Parent == k.self.PID {
			pids = append(pids, p.PID)
		}
	}
	// This list has tasks that are starting too, and those are not all reaped by reap.
	maps.DeleteFunc(k.strays.known, func(pid int, _ *stray) bool { return !slices.Contains(pids, pid) })
	return pids
}

func (k *keeper) identify(pid int) *stray {
	s := k.strays.known[pid]
	if s == nil {
		s = k.newStray(pid)
		k.strays.known[pid] = s
	}
	if !s.identified {
		mark, visible := host.Variable(pid, markVariable)
		s.identified = visible || time.Since(s.found) > blankLimit
		if key, ok := parseMark(k.instance, mark); ok {
			s.task = cmp.Or(k.held[key], endedTask)
		}
	}
	if s.identified && s.task == nil {
		k.narrowDown(s)
	}
	return s
}

func (k *keeper) newStray(pid int) *stray {
	process, _ := host.Find(pid)
	s := &stray{start: process.Start, found: time.Now()}
	if tag := host.Tag(pid); isTagOf(k.instance, tag) {
		s.family, s.task, s.identified = k.families[tag], endedTask, true
	} else {
		s.family = k.familyOf(process)
	}
	if s.family != nil {
		s.task, s.identified = s.family.task, true
	}
	return s
}

// familyOf knows a process without a tag by its group, or from when its family was signalled.
func (k *keeper) familyOf(p host.Process) *family {
	if f := k.leaders[p.Group]; f != nil {
		return f
	}
	for _, f := range k.families {
		start, escaped := f.escaped[p.PID]
		if escaped && start == p.Start || f.pid != 0 && f.pid == p.Group && !f.groupEmpty {
			return f
		}
	}
	return nil
}

// narrowDown gives a stray its task, once at most one is left that is old enough to be its ancestor.
func (k *keeper) narrowDown(s *stray) {
	if len(s.elders) > 0 && s.elders[0].active() && s.elders[1].active() {
		return
	}
	s.elders = nil
	for _, t := range k.held {
		if t.active() && t.born != 0 && (s.start == 0 || t.born <= s.start) {
			s.elders = append(s.elders, t)
		}
		if len(s.elders) == 2 {
			return
		}
	}
	s.task = endedTask
	if len(s.elders) == 1 {
		s.task = s.elders[0]
	}
}
