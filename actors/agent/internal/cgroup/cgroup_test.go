package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

// Plain files stand in for the kernel's here. The system tests use the real ones.

func files(t *testing.T, dir string, contents map[string]string) {
	t.Helper()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	for name, content := range contents {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOwnGroupsAreFoundBeneathTheirMounts(t *testing.T) {
	dirs := mountedDirs("4:memory:/box/inner\n2:cpu,cpuacct:/elsewhere\n1:pids:/\n0::/a.scope\n", `
37 36 0:33 /box /cg/cpu rw shared:1 - cgroup cgroup rw,cpu,cpuacct
40 36 0:36 /box /cg/memory rw - cgroup cgroup rw,memory
44 36 0:40 / /cg/pids rw - cgroup cgroup rw,pids
46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw
47 36 0:43 / /tmp rw - tmpfs tmpfs rw,memory`)
	for controller, want := range map[string]Dir{
		cpu: "", memory: "/cg/memory/inner", pids: "/cg/pids", "": "/cg/unified/a.scope",
	} {
		if dirs[controller] != want {
			t.Errorf("%q: got %q, want %q", controller, dirs[controller], want)
		}
	}
}

func TestVersion2IsSubdividedOnlyWhereItIsOurs(t *testing.T) {
	for own, refusal := range map[string]string{
		"/": "", "/a.service/" + leaf: "", "/a.service": "DelegateSubgroup=" + leaf, "/session.scope": "not delegated",
	} {
		root := t.TempDir()
		files(t, root+own, nil)
		files(t, strings.TrimSuffix(root+own, leaf), map[string]string{
			"cgroup.controllers": "io memory pids\n", "cgroup.subtree_control": "",
		})
		tree, err := find("0::"+own+"\n", "1 1 0:1 / "+root+" rw - cgroup2 cgroup2 rw\n", "")
		if refusal == "" && (err != nil || !strings.HasSuffix(Caveat(tree, nil), "lacks cpu")) ||
			refusal != "" && (err == nil || !strings.Contains(err.Error(), refusal)) {
			t.Errorf("%s: got %+v, %v", own, tree, err)
		}
	}
}

func TestVersion2GetsItsLimitsAndLosesThem(t *testing.T) {
	root := t.TempDir()
	dir := root + "/task"
	files(t, root, map[string]string{"cgroup.controllers": "cpu memory pids", "cgroup.subtree_control": ""})
	files(t, dir, map[string]string{
		"cpu.max": "", "memory.max": "", "memory.swap.max": "", "pids.max": "", "memory.events": "oom 1\noom_kill 0\n",
	})
	tree, err := findUnified(root, true)
	if err != nil {
		t.Fatal(err)
	}
	group := tree.Group("task")
	for _, step := range []struct {
		limits messages.Limits
		want   string
	}{
		{messages.Limits{CPUMillis: 1500, MemoryBytes: 1 << 20, Processes: 9}, "150000 100000, 1048576, 0, 9"},
		{messages.Limits{CPUMillis: 1}, "1000 100000, max, max, max"},
		{messages.Limits{}, "max 100000, max, max, max"},
	} {
		if err := group.Limit(step.limits, nil); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, file := range []string{"cpu.max", "memory.max", "memory.swap.max", "pids.max"} {
			got = append(got, strings.Join(Dir(dir).words(file), " "))
		}
		if got := strings.Join(got, ", "); got != step.want {
			t.Errorf("%+v: got %s, want %s", step.limits, got, step.want)
		}
	}
	if got := strings.Join(Dir(root).words("cgroup.subtree_control"), " "); got != "+cpu +memory +pids" {
		t.Errorf("enabled %q", got)
	}
	before := group.OutOfMemory()
	files(t, dir, map[string]string{"memory.events": "oom 1\noom_kill 1\n"})
	if before || !group.OutOfMemory() {
		t.Error("only a kill counts as running out of memory")
	}
}

// unifiedGroup returns a group of version 2 that has a limit of 100 bytes, and the directory of its tree.
func unifiedGroup(t *testing.T) (*Group, string) {
	t.Helper()
	root := t.TempDir()
	files(t, root, map[string]string{"cgroup.controllers": "memory pids", "cgroup.subtree_control": ""})
	files(t, root+"/task", map[string]string{"memory.max": "", "pids.max": ""})
	tree, err := findUnified(root, true)
	if err != nil {
		t.Fatal(err)
	}
	group := tree.Group("task")
	if err := group.Limit(messages.Limits{MemoryBytes: 100}, nil); err != nil {
		t.Fatal(err)
	}
	return group, root
}

func TestMemoryIsNotLoweredBelowWhatCannotBeDropped(t *testing.T) {
	group, root := unifiedGroup(t)
	dir := root + "/task"
	files(t, dir, map[string]string{"memory.current": "90", "memory.stat": "anon 50\nactive_file 10\ninactive_file 30"})
	written := func() string { return Dir(dir).words("memory.max")[0] + " " + Dir(dir).words("pids.max")[0] }
	err := group.Limit(messages.Limits{MemoryBytes: 40, Processes: 7}, nil)
	if !errors.Is(err, ErrMemoryInUse) || written() != "100 7" {
		t.Errorf("got %v, and the limits %s", err, written())
	}
	if err := group.Limit(messages.Limits{MemoryBytes: 60, Processes: 7}, nil); err != nil || written() != "60 7" {
		t.Errorf("got %v, and the limits %s", err, written())
	}
}

func TestControllersThatWereTurnedOffAreTurnedOnAgain(t *testing.T) {
	group, root := unifiedGroup(t)
	files(t, root, map[string]string{"cgroup.subtree_control": "memory pids"})
	if group.tree.WasReset() {
		t.Error("controllers that are on count as reset")
	}
	files(t, root, map[string]string{"cgroup.subtree_control": ""})
	if !group.tree.WasReset() || group.Limit(messages.Limits{MemoryBytes: 100}, nil) != nil {
		t.Fatal("the reset was missed, or could not be undone")
	}
	if got := strings.Join(Dir(root).words("cgroup.subtree_control"), " "); got != "+memory +pids" {
		t.Errorf("enabled %q", got)
	}
}

func TestAGivenGroupIsUsedOrTheCaveatSaysWhyNot(t *testing.T) {
	root := t.TempDir()
	files(t, root+"/slice/tasks.service", map[string]string{
		"cgroup.controllers": "cpu memory pids", "cgroup.subtree_control": "",
	})
	caveat := func(given string) string {
		return Caveat(find("0::/slice/agent.service\n", "1 1 0:1 / "+root+" rw - cgroup2 cgroup2 rw\n", root+given))
	}
	for given, want := range map[string]string{
		"/slice/none": "is not a cgroup", "/slice/tasks.service": "/slice/cgroup.procs",
	} {
		if got := caveat(given); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", given, got, want)
		}
	}
	files(t, root+"/slice", map[string]string{"cgroup.procs": ""})
	if got := caveat("/slice/tasks.service"); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestTheCgroupOfAProcessIsFoundOnlyUnderItsName(t *testing.T) {
	dir := DirOf(os.Getpid(), "/")
	if dir == "" {
		t.Skip("no cgroups are mounted")
	}
	if !slices.Contains(dir.PIDs(), os.Getpid()) {
		t.Errorf("%s does not hold this process", dir)
	}
	if other := DirOf(os.Getpid(), "no-such-container"); other != "" || other.PIDs() != nil {
		t.Errorf("under another name, got %q", other)
	}
}

func TestAKillForMemoryIsSeenInEitherVersion(t *testing.T) {
	for _, file := range []string{"memory.events", "memory.oom_control"} {
		dir := t.TempDir()
		for content, want := range map[string]bool{"oom 1\noom_kill 0\n": false, "oom 1\noom_kill 2\n": true} {
			files(t, dir, map[string]string{file: content})
			if got := Dir(dir).OutOfMemory(); got != want {
				t.Errorf("%s with %q: got %t", file, content, got)
			}
		}
	}
}
