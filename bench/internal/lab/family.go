package lab

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Relative is a process that this one has started, or that one of those has.
type Relative struct {
	PID, Parent int
	// Program is the name of its file, cut to 15 bytes.
	Program string
	// Ended is set while it waits to be reaped.
	Ended bool
}

// Descendants returns the processes beneath this one, parents first.
func Descendants() ([]Relative, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	children := map[int][]Relative{}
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
		children[parent] = append(children[parent], Relative{PID: pid, Parent: parent, Program: string(stat[from+1 : to]), Ended: fields[0] == "Z"})
	}
	family := children[os.Getpid()]
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i].PID]...)
	}
	return family, nil
}
