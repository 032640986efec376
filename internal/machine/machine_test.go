package machine

import (
	"fmt"
	"maps"
	"math"
	"slices"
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
	for _, name := range []string{
		"nvidia0", "nvidia1", "nvidia12", "nvidiactl", "nvidia-uvm", "nvidia0.bak", "nvidia-caps/nvidia-cap1", "null",
	} {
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
		got, err := devices(findGPUs(test.root, visible(nil)), test.given)
		if err != nil || !maps.Equal(got, test.want) {
			t.Errorf("%s: got %v and %v, want %v", name, got, err, test.want)
		}
	}
}

// visible is an environment with CUDA_VISIBLE_DEVICES, or without it for nil.
func visible(list *string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		if list == nil || name != "CUDA_VISIBLE_DEVICES" {
			return "", false
		}
		return *list, true
	}
}

// justBooted has four usable cards, none of which has a file in /dev yet.
func justBooted() fstest.MapFS {
	root := fstest.MapFS{"proc/self/mounts": {Data: []byte("udev /dev devtmpfs rw 0 0\n")}}
	for i, excluded := range []string{"No", "No", "No", "No", "Yes"} {
		text := fmt.Sprintf("Model: \t\t X\nGPU UUID: \t GPU-a%d00-ff\nGPU Excluded:\t %s\n", i, excluded)
		root[fmt.Sprintf("proc/driver/nvidia/gpus/0000:0%d:00.0/information", i)] = &fstest.MapFile{Data: []byte(text)}
	}
	return root
}

func TestCardsAreFoundBeforeTheirFilesExist(t *testing.T) {
	root := justBooted()
	root["dev/nvidia1"] = &fstest.MapFile{}
	if count := findGPUs(root, visible(nil)).count; count != 4 {
		t.Errorf("a host has %d cards, want 4", count)
	}
	root["proc/self/mounts"].Data = []byte("tmpfs /dev tmpfs rw 0 0\n")
	if count := findGPUs(root, visible(nil)).count; count != 1 {
		t.Errorf("a container that was given one card has %d", count)
	}
}

func TestANodeOffersOnlyTheVisibleCards(t *testing.T) {
	for list, want := range map[string][]string{
		"2,3": {"2", "3"}, "3, 0,3": {"3", "0"}, "0,2,-1,1": {"0", "2"}, "1,4,2": {"1"}, "": {}, "NoDevFiles": {},
		"GPU-a300-ff,GPU-a1": {"GPU-a300-ff", "GPU-a100-ff"}, "GPU-a": {}, "GPU-b": {},
		"MIG-12,MIG-34": {"MIG-12", "MIG-34"},
	} {
		cards := findGPUs(justBooted(), visible(&list))
		offered, err := devices(cards, nil)
		if err != nil || !slices.Equal(cards.visible, want) || offered["gpu"] != int64(len(want))*1000 {
			t.Errorf("%q: got %q, %v and %v, want %q", list, cards.visible, offered, err, want)
		}
	}
}

func TestVisibleCardsThatWereNotFoundAreOfferedOnlyIfAskedFor(t *testing.T) {
	cards := findGPUs(fstest.MapFS{}, visible(new("2,3")))
	if offered, err := devices(cards, nil); err != nil || len(offered) > 0 {
		t.Errorf("a machine without cards offers %v: %v", offered, err)
	}
	_, err := devices(cards, map[string]int64{"gpu": 2000})
	if err != nil || !slices.Equal(cards.visible, []string{"2", "3"}) {
		t.Errorf("two cards are %v: %v", cards.visible, err)
	}
	if _, err := devices(cards, map[string]int64{"gpu": 3000}); err == nil {
		t.Error("three cards were offered of two")
	}
}

func TestValidName(t *testing.T) {
	for text, want := range map[string]string{
		"Zoë’s laptop.local": "Zo-s-laptop.local", ".hidden": "hidden", "[": "",
		strings.Repeat("a", 200): strings.Repeat("a", 63),
	} {
		if got := ValidName(text); got != want {
			t.Errorf("ValidName(%q) = %q, want %q", text, got, want)
		}
	}
}
