package machine

import (
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

// limits are the tightest of this process's cgroups and their ancestors.
type limits struct {
	cpuMillis, memoryBytes int64
}

// cgroupLimits reads either version of cgroups, where they are usually mounted. What it cannot read
// is no limit.
func cgroupLimits(root fs.FS) limits {
	found := limits{math.MaxInt64, math.MaxInt64}
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		controllers := strings.Split(fields[1], ",")
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			dir := path.Join("sys/fs/cgroup", fields[1], group)
			switch {
			case fields[1] == "":
				found.capMemory(numbers(root, dir, "memory.max"))
				found.capCPU(numbers(root, dir, "cpu.max"))
			case slices.Contains(controllers, "memory"):
				found.capMemory(numbers(root, dir, "memory.limit_in_bytes"))
			case slices.Contains(controllers, "cpu"):
				found.capCPU(numbers(root, dir, "cpu.cfs_quota_us", "cpu.cfs_period_us"))
			}
			if group == "/" {
				break
			}
		}
	}
	return found
}

func (l *limits) capMemory(bytes []int64) {
	if len(bytes) == 1 {
		l.memoryBytes = min(l.memoryBytes, bytes[0])
	}
}

func (l *limits) capCPU(quotaAndPeriod []int64) {
	if len(quotaAndPeriod) == 2 {
		l.cpuMillis = min(l.cpuMillis, quotaAndPeriod[0]*1000/quotaAndPeriod[1])
	}
}

// numbers returns the positive numbers in some files, which leaves out "max" and -1.
func numbers(root fs.FS, dir string, names ...string) []int64 {
	var found []int64
	for _, name := range names {
		text, _ := fs.ReadFile(root, path.Join(dir, name))
		for field := range strings.FieldsSeq(string(text)) {
			if n, err := strconv.ParseInt(field, 10, 64); err == nil && n > 0 {
				found = append(found, n)
			}
		}
	}
	return found
}
