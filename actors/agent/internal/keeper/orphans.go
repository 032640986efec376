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

// An orphan is a descendant of a task that lost its parent, and was adopted by the keeper. The kernel does not say
// which task it belongs to, so that is worked out from its tag. One that has reset its resource limits has no tag, and
// is known by its process group or by a marker in its environment. One that has none of the three is killed with the
// last to end of the tasks that are old enough to be its ancestor.

const (
	markerVariable = "TROUPE_KEEPER_MARK"
	// execWindow is how long an orphan's environment may be unreadable merely because it is in the middle of an exec.
	execWindow = 100 * time.Millisecond
	// scanInterval is the least time between two scans of all processes, on a kernel that does not list children.
	scanInterval = time.Second
	// maxRounds bounds the search for the members of a tree that keeps forking.
	maxRounds = 4
)

// marker returns the variable that every process of a task starts with, as NAME=value.
func marker(instance string, key layout.Key) string {
	return fmt.Sprintf("%s=%s.%d.%d.%d", markerVariable, instance, key.Service, key.Slot, key.ID)
}

// parseMarker reads the value of the variable, if it is one of the named keeper's.
func parseMarker(instance, value string) (key layout.Key, ok bool) {
	_, err := fmt.Sscanf(value, instance+".%d.%d.%d", &key.Service, &key.Slot, &key.ID)
	return key, err == nil
}

// tagPrefix is the upper half of a keeper's tags. The lower half is a serial number.
func tagPrefix(instance string) uint64 {
	return 1<<62 | uint64(crc32.ChecksumIEEE([]byte(instance))>>2)<<32
}

func isTagOf(instance string, tag uint64) bool { return tag&^math.MaxUint32 == tagPrefix(instance) }

type orphanTable struct {
	// known has children that are not reaped yet, so their PIDs cannot have been reused.
	known map[int]*orphan
	// scannedAt is when all processes were last scanned. scanScheduled is set while a timer waits for the next scan.
	scannedAt     time.Time
	scanScheduled bool
}

type orphan struct {
	start             uint64
	foundAt, killedAt time.Time
	// identified is set once there is no more to learn. Its tree, or even its task, may still be unknown.
	identified bool
	tree       *procTree
	task       *task
	// candidates are two active tasks that it may belong to, while its task is unknown.
	candidates []*task
}

// endedTask owns the orphans of tasks and trees that are no longer held.
var endedTask = &task{finishedAt: time.Unix(1, 0)}

// owner returns the tree that the orphan is stopped with, if there is one.
func (o *orphan) owner() *procTree {
	if o.tree == nil && o.task != nil && o.task.main != nil && !closed(o.task.main.gone) {
		return o.task.main
	}
	return o.tree
}

// graceOver reports whether it is time to kill the orphan.
func (o *orphan) graceOver() bool {
	tree := o.owner()
	return o.task != nil && !o.task.active() || tree != nil && (!tree.killedAt.IsZero() || closed(tree.gone))
}

// kill reports whether the orphan is worth waiting for. One that will not die must not delay the end of every task.
func (o *orphan) kill(pid int) bool {
	if o.killedAt.IsZero() {
		o.killedAt = time.Now()
		_ = syscall.Kill(-pid, syscall.SIGKILL) // it may lead a process group
	}
	err := syscall.Kill(pid, syscall.SIGKILL)
	return err == nil && time.Since(o.killedAt) < lingerLimit
}

// orphanOwners says which trees and tasks have orphans that are not dead yet.
type orphanOwners struct {
	trees map[*procTree]bool
	tasks map[*task]bool
	// unidentified is set if an orphan may turn out to belong to any of them in a moment.
	unidentified bool
}

// sweepOrphans kills the orphans whose grace is over. Their own children become orphans in turn.
func (k *keeper) sweepOrphans() orphanOwners {
	alive := orphanOwners{trees: map[*procTree]bool{}, tasks: map[*task]bool{}}
	for _, pid := range k.listOrphans() {
		if k.leaders[pid] != nil {
			continue
		}
		o := k.identify(pid)
		if o.graceOver() {
			worthWaiting := o.kill(pid)
			if !worthWaiting {
				continue
			}
		}
		alive.trees[o.owner()] = true
		alive.tasks[o.task] = true
		alive.unidentified = alive.unidentified || !o.identified
	}
	return alive
}

// members lists the processes of a tree.
func (k *keeper) members(tree *procTree) (found []host.Process) {
	children := host.Children()
	visited := map[int]bool{}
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
	if !tree.exited() {
		visit(tree.pid)
	}
	for pid, start := range tree.escaped {
		if host.Alive(pid, start) {
			visit(pid)
		}
	}
	// Orphans come last, so that a member whose parent exits meanwhile is among them. The same can happen to their own
	// children, as it does when a daemon starts, so the list is read until it has nothing new.
	for range maxRounds {
		before := len(visited)
		orphans, listed := host.Orphans()
		if !listed {
			orphans = children(k.self.PID)
		}
		for _, pid := range orphans {
			if k.leaders[pid] == nil && k.identify(pid).owner() == tree {
				visit(pid)
			}
		}
		if len(visited) == before {
			break
		}
	}
	return found
}

// listOrphans lists the orphans, and perhaps other children.
func (k *keeper) listOrphans() []int {
	pids, listed := host.Orphans()
	if listed {
		return pids
	}
	if wait := scanInterval - time.Since(k.orphans.scannedAt); wait > 0 && !k.exiting {
		k.checkEndingAfter(wait, &k.orphans.scanScheduled)
		return nil
	}
	k.orphans.scannedAt = time.Now()
	pids = host.Children()(k.self.PID)
	// A scan also finds leaders that are starting. Not all of those are reaped by reap, so they are forgotten here.
	maps.DeleteFunc(k.orphans.known, func(pid int, _ *orphan) bool { return !slices.Contains(pids, pid) })
	return pids
}

// identify returns what is known of an orphan, after trying to learn more.
func (k *keeper) identify(pid int) *orphan {
	o := k.orphans.known[pid]
	if o == nil {
		o = k.newOrphan(pid)
		k.orphans.known[pid] = o
	}
	if !o.identified {
		value, visible := host.Getenv(pid, markerVariable)
		o.identified = visible || time.Since(o.foundAt) > execWindow
		if key, ok := parseMarker(k.instance, value); ok {
			o.task = cmp.Or(k.held[key], endedTask)
		}
	}
	if o.identified && o.task == nil {
		k.assignByAge(o)
	}
	return o
}

func (k *keeper) newOrphan(pid int) *orphan {
	process, _ := host.Find(pid)
	o := &orphan{start: process.Start, foundAt: time.Now()}
	if tag := host.Tag(pid); isTagOf(k.instance, tag) {
		o.tree = k.trees[tag]
		o.task = endedTask // unless the tree still exists
	} else {
		o.tree = k.treeOfUntagged(process)
	}
	if o.tree != nil {
		o.task = o.tree.task
	}
	o.identified = o.task != nil
	return o
}

// treeOfUntagged finds the tree of a process by its process group, or because it was seen when the tree was signalled.
func (k *keeper) treeOfUntagged(p host.Process) *procTree {
	if tree := k.leaders[p.Group]; tree != nil {
		return tree
	}
	for _, tree := range k.trees {
		start, escaped := tree.escaped[p.PID]
		if escaped && start == p.Start || tree.pid != 0 && tree.pid == p.Group && !tree.groupEmpty {
			return tree
		}
	}
	return nil
}

// assignByAge gives an orphan its task, once at most one is left that is old enough to be its ancestor.
func (k *keeper) assignByAge(o *orphan) {
	if len(o.candidates) > 0 && o.candidates[0].active() && o.candidates[1].active() {
		return
	}
	o.candidates = nil
	for _, t := range k.held {
		if t.active() && t.dequeuedAt != 0 && (o.start == 0 || t.dequeuedAt <= o.start) {
			o.candidates = append(o.candidates, t)
		}
		if len(o.candidates) == 2 {
			return
		}
	}
	o.task = endedTask
	if len(o.candidates) == 1 {
		o.task = o.candidates[0]
	}
}
