package usage

import "syscall"

// Descendants returns nothing, since macOS shows the memory of other processes only through cgo.
func Descendants(int) []int { return nil }

func memoryOf([]int, int64) int64 { return 0 }

func peakOfReaped(used *syscall.Rusage) int64 { return used.Maxrss }
