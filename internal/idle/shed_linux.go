package idle

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// ShedStartup unmaps the pages of the program's own file. Initialising every package, etcd's too, has
// touched most of them once. Those that the process does use come back from the page cache, and the
// kernel can drop the rest first. It is only a saving, so a failure is passed over.
func ShedStartup() {
	program, err := os.Readlink("/proc/self/exe")
	if err != nil {
		return
	}
	maps, _ := os.ReadFile("/proc/self/smaps")
	for _, m := range untouchedMappings(string(maps), program) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

type mapping struct{ start, end uintptr }

// untouchedMappings returns the read-only mappings of a file that hold nothing but its bytes. One that
// the loader or a debugger has written to would lose that.
func untouchedMappings(smaps, file string) (found []mapping) {
	var current mapping
	clean := false
	for line := range strings.Lines(smaps) {
		var access string
		var next mapping
		fields := strings.Fields(line)
		switch _, err := fmt.Sscanf(line, "%x-%x %s", &next.start, &next.end, &access); {
		case err == nil:
			current, clean = next, (access == "r--p" || access == "r-xp") && strings.HasSuffix(line, " "+file+"\n")
		case len(fields) > 1 && (fields[0] == "Anonymous:" || fields[0] == "Swap:"):
			clean = clean && fields[1] == "0"
		case clean && len(fields) > 0 && fields[0] == "VmFlags:":
			found = append(found, current)
		}
	}
	return found
}
