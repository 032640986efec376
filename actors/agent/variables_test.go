package agent

import (
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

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
