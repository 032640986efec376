package usage

import (
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/troupe/troupe/actors/agent/internal/host"
)

// maxSampled bounds the work of one sample, even of a task that keeps forking.
const maxSampled = 4096

// Descendants returns a process and those beneath it.
func Descendants(pid int) []int {
	children := host.Children()
	pids := []int{pid}
	for i := 0; i < len(pids) && i < maxSampled; i++ {
		pids = append(pids, children(pids[i])...)
	}
	return pids
}

// memoryOf returns the resident memory of some processes together, or the peak of one of them if that is more. It
// saves itself the exact sum where that could not be above what is known.
func memoryOf(pids []int, known int64) (peak int64) {
	var resident int64
	for _, pid := range pids {
		status := readProc(pid, "status")
		peak = max(peak, bytesIn(status, "VmHWM"))
		resident += bytesIn(status, "VmRSS")
	}
	if resident <= max(peak, known) {
		return peak
	}
	// Workers that were forked share most of their pages, which these figures divide among them.
	var shares int64
	for _, pid := range pids {
		shares += bytesIn(readProc(pid, "smaps_rollup"), "Pss")
	}
	return max(peak, shares)
}

// ownPeak is the highest resident size that this process is known to have had.
var ownPeak atomic.Int64

// peakOfReaped returns zero if the kernel's figure may be this process's own peak, which a child inherits.
func peakOfReaped(used *syscall.Rusage) int64 {
	// The two figures come from counters that each processor updates in batches.
	const slack = 2 << 20
	peak := used.Maxrss << 10
	if peak > ownPeak.Load()+slack {
		ownPeak.Store(bytesIn(readProc(os.Getpid(), "status"), "VmHWM"))
	}
	if peak > ownPeak.Load()+slack {
		return peak
	}
	return 0
}

func readProc(pid int, file string) string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + file) // the process may have ended
	return string(text)
}

// bytesIn reads a line such as "VmRSS: 1024 kB", and returns zero if there is none.
func bytesIn(text, label string) int64 {
	_, rest, _ := strings.Cut(text, "\n"+label+":")
	number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	kibibytes, _ := strconv.ParseInt(number, 10, 64)
	return kibibytes << 10
}
