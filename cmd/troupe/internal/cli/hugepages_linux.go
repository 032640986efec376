package cli

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// hugePages is how much of the heap has been moved to huge pages.
var hugePages struct {
	sync.Mutex
	upTo uintptr
}

// useHugePages moves what the heap has gained to huge pages, on a system that gives them only to those
// who ask. Walking a large registry otherwise costs more in address translation than in anything else.
// Each part is moved once, so what Go later gives back to the system stays given.
func useHugePages() {
	const hugePage = 2 << 20
	if !hugePages.TryLock() {
		return
	}
	defer hugePages.Unlock()
	if policy, _ := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled"); !strings.Contains(string(policy), "[madvise]") {
		return
	}
	start, end := heapMapping()
	for at := max(start, hugePages.upTo) &^ (hugePage - 1); at+hugePage <= end; at += hugePage {
		// This fails before Linux 6.1, or without a free huge page, and then changes nothing.
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, at, hugePage, unix.MADV_COLLAPSE)
		hugePages.upTo = at + hugePage
	}
}

// heapMapping returns the addresses that Go has mapped for its heap, which grows upwards in one piece.
func heapMapping() (start, end uintptr) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return 0, 0
	}
	within := reflect.ValueOf(maps).Pointer()
	for line := range strings.Lines(string(maps)) {
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil && start <= within && within < end {
			return start, end
		}
	}
	return 0, 0
}
