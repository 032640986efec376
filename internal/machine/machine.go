// Package machine finds out what this machine is called, what it can offer, and whether it is shutting down.
package machine

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/mem"

	"github.com/troupe/troupe/messages"
)

const maxNameLength = 63

var unusable = regexp.MustCompile(`[^A-Za-z0-9_.@-]+`)

// Name returns the host name, made into a valid name.
func Name() string {
	host, _ := os.Hostname()
	return cmp.Or(ValidName(host), "local")
}

// ValidName makes a text into a name that Troupe accepts. It is empty if nothing of the text is usable.
func ValidName(text string) string {
	name := strings.Trim(unusable.ReplaceAllString(text, "-"), "-.@")
	return name[:min(len(name), maxNameLength)]
}

// Resources returns the CPUs, memory and devices that this process may use, unless amounts are given.
func Resources(cpuMillis, memoryBytes int64, deviceMillis map[string]int64) (*messages.Resources, error) {
	root := os.DirFS("/")
	limits := cgroupLimits(root)
	if memoryBytes == 0 {
		memory, err := mem.VirtualMemory()
		if err != nil {
			return nil, fmt.Errorf("cannot tell how much memory this machine has, "+
				"so say how much its node offers (--memory): %w", err)
		}
		memoryBytes = min(int64(memory.Total), limits.memoryBytes)
	}
	// A job asks for one CPU by default, and should run under a smaller quota too.
	detected := min(int64(runtime.NumCPU())*1000, max(limits.cpuMillis, 1000))
	offered, err := devices(findGPUs(root, os.LookupEnv), deviceMillis)
	if err != nil {
		return nil, err
	}
	cpuMillis = cmp.Or(cpuMillis, detected)
	return &messages.Resources{CpuMillis: cpuMillis, MemoryBytes: memoryBytes, DeviceMillis: offered}, nil
}

// ShuttingDown reports whether systemd is stopping the machine. It runs a program, which takes some milliseconds.
func ShuttingDown(ctx context.Context) bool {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// Its exit status is not zero for any state but "running".
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output()
	return strings.TrimSpace(string(state)) == "stopping"
}
