package keeper

import (
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/process/internal/host"
)

// A stray is a descendant of a task that lost its parent, and was adopted by the keeper. It lives
// for as long as its task does. The kernel does not say whose it is, so that is worked out from its
// process group, or else from a mark in its environment. One that has shed both lives until every
// task that is old enough to be its ancestor has ended.

const (
	markVariable = "TROUPE_KEEPER_MARK"
	// blankLimit is how long a stray's environment is taken to be missing because of an exec.
	blankLimit = 100 * time.Millisecond
	// scanPause is the least time between two scans of all processes, on a kernel that needs them.
	scanPause = time.Second
)

func markOf(instance string, key layout.Key) string {
	return fmt.Sprintf("%s.%d.%d.%d", instance, key.Service, key.Slot, key.ID)
}

func parseMark(instance, mark string) (key layout.Key, ok bool) {
	_, err := fmt.Sscanf(mark, instance+".%d.%d.%d", &key.Service, &key.Slot, &key.ID)
	return key, err == nil
}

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
	// identified is set once there is no more to learn. Its owner may still be unknown.
	identified bool
	owner      *task
	// elder is an active task that may be the owner.
	elder *task
}

// lingering says whose strays are not dead yet. The nil task stands for any.
type lingering map[*task]bool

func (l lingering) includes(t *task) bool { return l[t] || l[nil] }

// killStrays kills those whose task has ended. Their own children become strays in turn.
func (k *keeper) killStrays() lingering {
	waits := lingering{}
	for _, pid := range k.adopted() {
		if k.running[pid] != nil || k.aides[pid] != nil {
			continue
		}
		s := k.identify(pid)
		if k.protected(s) {
			if !s.identified && time.Since(s.found) < blankLimit {
				waits[nil] = true
			}
			continue
		}
		if s.killed.IsZero() {
			s.killed = time.Now()
			_ = syscall.Kill(-pid, syscall.SIGKILL) // the group that it may lead
		}
		// One that will not die must not hold up every later end.
		if syscall.Kill(pid, syscall.SIGKILL) == nil && time.Since(s.killed) < lingerLimit {
			waits[s.owner] = true
		}
	}
	return waits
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
		process, _ := host.Find(pid)
		s = &stray{start: process.Start, found: time.Now(), owner: k.groupOwner(process.Group)}
		s.identified = s.owner != nil
		if k.strays.known == nil {
			k.strays.known = map[int]*stray{}
		}
		k.strays.known[pid] = s
	}
	if !s.identified {
		var mark string
		mark, s.identified = host.Variable(pid, markVariable)
		if key, ok := parseMark(k.instance, mark); ok {
			if s.owner = k.held[key]; s.owner == nil {
				s.owner = &task{key: key, exited: s.found} // forgotten, so it has ended
			}
		}
	}
	return s
}

func (k *keeper) groupOwner(group int) *task {
	for _, t := range k.ending {
		if t.pid == group && t.ensemble == nil {
			return t
		}
	}
	if a := k.aides[group]; a != nil {
		return a.task
	}
	return k.running[group]
}

// protected reports whether a stray may belong to a task that still runs.
func (k *keeper) protected(s *stray) bool {
	if s.owner != nil {
		return s.owner.active()
	}
	if s.elder != nil && s.elder.active() {
		return true
	}
	s.elder = nil
	consider := func(t *task) {
		if (s.start == 0 || t.born <= s.start) && (s.elder == nil || t.born < s.elder.born) {
			s.elder = t
		}
	}
	for _, t := range k.running {
		consider(t)
	}
	for t := range k.starting {
		consider(t)
	}
	for _, a := range k.aides {
		if a.task.active() {
			consider(a.task)
		}
	}
	return s.elder != nil
}
