package machine

import (
	"maps"
	"math"
	"strings"
	"testing"
	"testing/fstest"
)

func TestCgroupLimits(t *testing.T) {
	for name, test := range map[string]struct {
		files map[string]string
		want  limits
	}{
		"none": {nil, limits{math.MaxInt64, math.MaxInt64}},
		"version 2, with limits at two levels": {map[string]string{
			"proc/self/cgroup":             "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max": "max\n",
			"sys/fs/cgroup/a/b/cpu.max":    "150000 100000\n",
			"sys/fs/cgroup/a/memory.max":   "4096\n",
			"sys/fs/cgroup/a/cpu.max":      "max 100000\n",
		}, limits{1500, 4096}},
		"version 1, in a container that sees only its own group": {map[string]string{
			"proc/self/cgroup":                            "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes":  "8192\n",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":  "-1\n",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
		}, limits{math.MaxInt64, 8192}},
	} {
		root := fstest.MapFS{}
		for path, text := range test.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := cgroupLimits(root); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestDevices(t *testing.T) {
	cards := fstest.MapFS{}
	for _, name := range []string{"nvidia0", "nvidia1", "nvidia12", "nvidiactl", "nvidia-uvm", "nvidia0.bak", "nvidia-caps/nvidia-cap1", "null"} {
		cards["dev/"+name] = &fstest.MapFile{}
	}
	for name, test := range map[string]struct {
		root        fstest.MapFS
		given, want map[string]int64
	}{
		"none":       {fstest.MapFS{}, nil, nil},
		"detected":   {cards, nil, map[string]int64{"gpu": 3000}},
		"overridden": {cards, map[string]int64{"gpu": 1000}, map[string]int64{"gpu": 1000}},
		"hidden":     {cards, map[string]int64{"gpu": 0}, nil},
		"added to":   {cards, map[string]int64{"fpga": 2000}, map[string]int64{"fpga": 2000, "gpu": 3000}},
	} {
		if got := devices(test.root, test.given); !maps.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestValidName(t *testing.T) {
	for text, want := range map[string]string{
		"Zoë’s laptop.local": "Zo-s-laptop.local", ".hidden": "hidden", "[": "", strings.Repeat("a", 200): strings.Repeat("a", 63),
	} {
		if got := ValidName(text); got != want {
			t.Errorf("ValidName(%q) = %q, want %q", text, got, want)
		}
	}
}
