// Package usage measures the CPU time and the peak memory of a task.
//
// The kernel gives both when a process is reaped. Its peak is that of the largest single process, though, and on Linux
// it is never below the size of the parent that started it. So a task's processes are also sampled while they run.
package usage

import (
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/messages"
)

const (
	// The time between samples is a share of the task's age, within these bounds.
	minInterval, maxInterval = 20 * time.Millisecond, time.Minute
	shareOfAge               = 2
	// A smaller sample has caught a program that is still being loaded, and says nothing of its peak.
	minSampleBytes = 256 << 10
)

// turn has the samples of all tasks taken one at a time. Each read of /proc may take a thread, which stays for good.
var turn sync.Mutex

// Meter adds up what the processes of one task use. Its zero is ready, and it is safe for concurrent use.
type Meter struct {
	mu        sync.Mutex
	cpu       time.Duration
	peakBytes int64
	// timer is set from Sample until Stop.
	timer *time.Timer
}

// Sample measures the memory of a process and its descendants from time to time, until Stop.
func (m *Meter) Sample(pid int) {
	began := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timer = time.AfterFunc(minInterval, func() {
		turn.Lock()
		m.AddSample(Descendants(pid))
		turn.Unlock()
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.timer != nil {
			m.timer.Reset(min(max(time.Since(began)/shareOfAge, minInterval), maxInterval))
		}
	})
}

// Stop ends sampling.
func (m *Meter) Stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
}

// AddSample measures the memory that some processes have together.
func (m *Meter) AddSample(pids []int) {
	m.mu.Lock()
	known := m.peakBytes
	m.mu.Unlock()
	found := memoryOf(pids, known)
	if found < minSampleBytes {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.peakBytes = max(m.peakBytes, found)
}

// AddReaped counts a child of this process that has ended, with the descendants that it waited for.
func (m *Meter) AddReaped(used *syscall.Rusage) {
	peak := peakOfReaped(used)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cpu += time.Duration(used.Utime.Nano() + used.Stime.Nano())
	m.peakBytes = max(m.peakBytes, peak)
}

// SetCPU records a reading of a counter of all the task's CPU time.
func (m *Meter) SetCPU(total time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cpu = max(m.cpu, total)
}

// Result returns what has been counted so far.
func (m *Meter) Result() *messages.TaskResult {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &messages.TaskResult{CpuNanos: int64(m.cpu), PeakMemoryBytes: m.peakBytes}
}
