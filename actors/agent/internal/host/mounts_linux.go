package host

import (
	"os"
	"strings"
)

// mountEscapes undoes what the kernel does to a path in mountinfo.
var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// MountPoints lists where something is mounted, without touching any of those places.
func MountPoints() (points []string, err error) {
	const pointField = 4
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Split(line, " "); len(fields) > pointField {
			points = append(points, mountEscapes.Replace(fields[pointField]))
		}
	}
	return points, err
}
