package lab

import (
	"os"
	"slices"
	"strings"
)

// Mount is a file system as this process sees it.
type Mount struct {
	// Root is the folder of the file system that appears at Point.
	Root, Point, Type, Options string
}

var unescapePath = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// Mounts returns them in the order in which they were made.
func Mounts() ([]Mount, error) {
	text, err := os.ReadFile("/proc/self/mountinfo")
	var mounts []Mount
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		mounts = append(mounts, Mount{
			Root: unescapePath.Replace(fields[3]), Point: unescapePath.Replace(fields[4]),
			Type: fields[slices.Index(fields, "-")+1], Options: fields[len(fields)-1],
		})
	}
	return mounts, err
}
