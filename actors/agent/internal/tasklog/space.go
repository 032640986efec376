package tasklog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/units"
)

const (
	// maxReserve is the most of a disk that jobs leave free, for the node's journal and for the files of tasks.
	// On a small disk the reserve is a tenth.
	maxReserve = 256 << 20
	// measureInterval is how long a measurement holds. One that found no room holds for retryInterval.
	measureInterval = time.Second
	retryInterval   = 200 * time.Millisecond
	// maxAllowance bounds what is written between two measurements, since other programs use the disk too.
	maxAllowance = 64 << 20

	howToFreeRoom = "remove jobs that have ended, with `troupe rm`"
)

// Budget bounds the output of the jobs on a node.
type Budget struct {
	// Bytes is zero if only the disk bounds it.
	Bytes int64
	// SharedWith holds the directories of the node's other drivers, whose output counts too.
	SharedWith []string
}

// space decides whether there is room to write. It measures now and then, and counts down in between.
type space struct {
	dir layout.Dir

	mu     sync.Mutex
	budget Budget
	// patient is for the writers that can wait, and urgent for the others. Those ignore the budget, and may use half of
	// the reserve.
	patient, urgent allowance
}

// allowance is how much may be written until a time. If nothing may, shortage says why.
type allowance struct {
	bytes    int64
	until    time.Time
	shortage error
}

// take counts some bytes as written, or says why they must not be.
func (s *space) take(bytes int64, urgent bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := &s.patient
	if urgent {
		a = &s.urgent
	}
	if now := time.Now(); now.After(a.until) || a.bytes <= 0 && a.shortage == nil {
		room, shortage := s.measure(urgent)
		// Another driver may be using up the same room.
		*a = allowance{bytes: min(room/4, maxAllowance), until: now.Add(measureInterval)}
		if room <= 0 {
			*a = allowance{until: now.Add(retryInterval), shortage: shortage}
		}
	}
	a.bytes -= bytes
	return a.shortage
}

// remeasure is called when there may be more room, or less.
func (s *space) remeasure() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.patient, s.urgent = allowance{}, allowance{}
}

func (s *space) setBudget(budget Budget) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.budget, s.patient = budget, allowance{}
}

// measure returns how much room there is, and what to say if there is none.
func (s *space) measure(urgent bool) (room int64, shortage error) {
	room = 4 * maxAllowance
	var disk unix.Statfs_t
	// Some file systems tell no size. Writing then shows when they are full.
	if err := unix.Statfs(string(s.dir), &disk); err == nil && disk.Blocks > 0 {
		block := uint64(disk.Bsize)
		reserve := min(int64(disk.Blocks*block)/10, maxReserve)
		if urgent {
			return int64(disk.Bavail*block) - reserve/2, errors.New("the node's disk is full")
		}
		room = int64(disk.Bavail*block) - reserve
		shortage = fmt.Errorf("the node's disk has less than %s free; free some, or %s",
			units.Bytes(reserve), howToFreeRoom)
	}
	if urgent || s.budget.Bytes == 0 {
		return room, shortage
	}
	left := s.budget.Bytes - jobBytes(s.dir)
	for _, dir := range s.budget.SharedWith {
		left -= jobBytes(layout.Dir(dir))
	}
	if left < room {
		return left, fmt.Errorf("the output of jobs fills the node's budget of %s; "+
			"raise its agent's --output-budget, or %s", units.Bytes(s.budget.Bytes), howToFreeRoom)
	}
	return room, shortage
}

// jobBytes adds up the logs of the jobs in a directory. What cannot be read, or goes meanwhile, does not count.
func jobBytes(dir layout.Dir) (total int64) {
	services, _ := dir.Services()
	for _, service := range services {
		if !dir.IsJob(service) {
			continue
		}
		_ = filepath.WalkDir(dir.Output(service), func(path string, entry fs.DirEntry, _ error) error {
			if info, err := os.Lstat(path); err == nil && entry.Type().IsRegular() {
				total += info.Size()
			}
			return nil
		})
	}
	return total
}
