package agent

import (
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestAnItemGoesIntoArgumentsAndNeverIntoAScript(t *testing.T) {
	const item = "$(boom) ${TROUPE_SLOT}"
	for command, want := range map[string]string{
		"render|${TROUPE_ITEM}|-${TROUPE_SLOT}-":             "render|" + item + "|-7-",
		"echo|$TROUPE_ITEM|${TROUPE_NOPE}|${HOME}|${TROUPE_": "echo|$TROUPE_ITEM|${TROUPE_NOPE}|${HOME}|${TROUPE_",
		"sh|-c|echo ${TROUPE_ITEM}|name|${TROUPE_ITEM}":      "sh|-c|echo ${TROUPE_ITEM}|name|" + item,
		"nice|/bin/bash|-euo|pipefail|-c|${TROUPE_ITEM}":     "nice|/bin/bash|-euo|pipefail|-c|${TROUPE_ITEM}",
		"bash|--norc|-ec|--|${TROUPE_ITEM}":                  "bash|--norc|-ec|--|${TROUPE_ITEM}",
		"sh|script.sh|-c|${TROUPE_ITEM}":                     "sh|script.sh|-c|" + item,
	} {
		launch := launchOf(&plumbing.Assign{
			Task: &messages.Task{Slot: 7, Item: item},
			Revision: &messages.Revision{
				Spec: &messages.ServiceSpec{Template: &messages.TaskTemplate{Argv: strings.Split(command, "|")}},
			},
		}, 0, Config{Node: "n1"})
		if got := strings.Join(launch.Argv, "|"); got != want {
			t.Errorf("%s became %s, want %s", command, got, want)
		}
		if !slices.Contains(launch.Env, "TROUPE_ITEM="+item) {
			t.Errorf("%s: the item is not in %q", command, launch.Env)
		}
	}
}

func TestATaskGetsTheCardsThatItsAgentWasLeft(t *testing.T) {
	for _, c := range []struct {
		visible []string
		granted []uint32
		want    string
	}{
		{nil, []uint32{0, 1}, "0,1"},
		{[]string{"2", "3"}, []uint32{0, 1}, "2,3"},
		{[]string{"GPU-aa", "GPU-bb"}, []uint32{1}, "GPU-bb"},
		{[]string{"2"}, []uint32{1}, "-1"},
	} {
		task := &messages.Task{}
		for _, index := range c.granted {
			task.Devices = append(task.Devices, &messages.DeviceGrant{Kind: "gpu", Index: index})
		}
		spec := &messages.ServiceSpec{Template: &messages.TaskTemplate{Argv: []string{"train"}}}
		assign := &plumbing.Assign{Task: task, Revision: &messages.Revision{Spec: spec}}
		env := launchOf(assign, 0, Config{GPUs: c.visible}).Env
		for _, want := range []string{
			"CUDA_VISIBLE_DEVICES=" + c.want, "TROUPE_DEVICES_GPU=" + c.want, "CUDA_DEVICE_ORDER=PCI_BUS_ID",
		} {
			if !slices.Contains(env, want) {
				t.Errorf("with %v of %v the task lacks %s: %v", c.granted, c.visible, want, env)
			}
		}
	}
}
