package docker

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// cgroup is the directory of a running container's cgroup, through which any user can look at it. It is empty
// where the agent cannot see that, as when the agent is in a container itself or the engine is in a virtual machine.
type cgroup string

const cgroupRoot = "/sys/fs/cgroup"

var (
	fileCache   = regexp.MustCompile(`(?m)^(?:in)?active_file (\d+)$`)
	memoryKills = regexp.MustCompile(`(?m)^oom_kill [1-9]`)
	// The last number is the one in the innermost namespace.
	innerPID = regexp.MustCompile(`(?m)^NSpid:.*\s(\d+)$`)
)

// cgroupOf trusts the engine's number for a process only if the process here is in that container.
func cgroupOf(pid int, container string) cgroup {
	memberships, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	var found string
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || !strings.Contains(fields[2], container) {
			continue
		}
		// Version 1 has a hierarchy for memory, and version 2 a single one without a name.
		if fields[1] == "memory" || fields[1] == "" && found == "" {
			found = filepath.Join(cgroupRoot, fields[1], fields[2])
		}
	}
	if _, err := os.Stat(found); err != nil {
		return ""
	}
	return cgroup(found)
}

func (g cgroup) read(name string) []byte {
	if g == "" {
		return nil
	}
	content, _ := os.ReadFile(filepath.Join(string(g), name)) // It goes with the container.
	return content
}

// killedForMemory reports whether the kernel has killed any of the container's processes.
func (g cgroup) killedForMemory() bool {
	return memoryKills.Match(g.read("memory.events")) || memoryKills.Match(g.read("memory.oom_control"))
}

// reclaimable returns the size of the container's cache of files.
func (g cgroup) reclaimable() (size int64) {
	for _, match := range fileCache.FindAllSubmatch(g.read("memory.stat"), -1) {
		part, _ := strconv.ParseInt(string(match[1]), 10, 64)
		size += part
	}
	return size
}

// process is one of a container's, with the numbers that it has outside.
type process struct{ pid, parent, session int }

func (g cgroup) processes() []process {
	var all []process
	for pid := range strings.FieldsSeq(string(g.read("cgroup.procs"))) {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		if err != nil {
			continue
		}
		var p process
		var state string
		var group int
		p.pid, _ = strconv.Atoi(pid)
		afterName := string(stat[bytes.LastIndexByte(stat, ')')+1:])
		if _, err := fmt.Sscan(afterName, &state, &p.parent, &group, &p.session); err == nil && state != "Z" {
			all = append(all, p)
		}
	}
	return all
}

// inside returns the number that the process has in its container, or nothing if it has ended.
func (p process) inside() string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
	if match := innerPID.FindSubmatch(status); match != nil {
		return string(match[1])
	}
	return ""
}

// hasMark reports whether the process's environment has the text, if the agent may read it.
func (p process) hasMark(mark string) bool {
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.pid))
	return bytes.Contains(environment, []byte(mark))
}

// family returns the processes that are chosen, with their descendants.
func family(all []process, chosen func(process) bool) []process {
	var members []process
	others := slices.Clone(all)
	for in := map[int]bool{}; ; {
		before := len(members)
		others = slices.DeleteFunc(others, func(p process) bool {
			if !in[p.parent] && !in[p.session] && !chosen(p) {
				return false
			}
			in[p.pid] = true
			members = append(members, p)
			return true
		})
		if len(members) == before {
			return members
		}
		chosen = func(process) bool { return false }
	}
}

// mayHold is false only if the process is known not to be in the container.
func (g cgroup) mayHold(pid int) bool {
	return g == "" || slices.Contains(strings.Fields(string(g.read("cgroup.procs"))), strconv.Itoa(pid))
}
