package lab

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Descendant is a process that this one has started, directly or indirectly.
type Descendant struct {
	PID, Parent int
	// Program is the name of its file, cut to 15 bytes.
	Program string
	// Ended is set while it waits to be reaped.
	Ended bool
}

// Descendants returns the processes beneath this one, parents first.
func Descendants() ([]Descendant, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	children := map[int][]Descendant{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, err := os.ReadFile(filepath.Join("/proc", entry.Name(), "stat"))
		from, to := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
		if err != nil || to < 0 {
			continue // It has just gone.
		}
		fields := strings.Fields(string(stat[to+1:]))
		parent, err := strconv.Atoi(fields[1])
		if err != nil {
			return nil, err
		}
		children[parent] = append(children[parent], Descendant{
			PID: pid, Parent: parent, Program: string(stat[from+1 : to]), Ended: fields[0] == "Z",
		})
	}
	descendants := children[os.Getpid()]
	for i := 0; i < len(descendants); i++ {
		descendants = append(descendants, children[descendants[i].PID]...)
	}
	return descendants, nil
}
