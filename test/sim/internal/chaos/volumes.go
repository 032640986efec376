package chaos

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/audit"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// A process and a container cannot mount the same volume, so each has names of its own.
var (
	containerVolumes = []string{"data", "cache"}
	processVolumes   = []string{"files"}
)

// drawVolume may give a service one volume: a slot's own or a shared one, or that of its image.
func (c *cluster) drawVolume(spec *messages.ServiceSpec) {
	if !c.workload.containers || spec.Gang || c.oneIn(3) {
		return
	}
	named := func(names []string, target string) []*messages.Mount {
		source := &messages.Mount_Volume{Volume: oneOf(c, names...)}
		return []*messages.Mount{{Source: source, Target: target, Shared: !spec.IsGlobal() && c.oneIn(4)}}
	}
	switch template := spec.Template; {
	case template.Leased || c.oneIn(4):
		template.ProcessMounts = named(processVolumes, "db")
	case c.oneIn(2):
		template.Container = &messages.Container{Image: fakedriver.ImageWithVolume, ScratchImageVolumes: c.oneIn(6)}
	default:
		template.Container = &messages.Container{Image: "image", Mounts: named(containerVolumes, "/mnt")}
	}
}

// forgetVolumes has a user give volumes up now and then, for as long as the fault phase lasts.
func (c *cluster) forgetVolumes() {
	c.every(10*time.Second, func() {
		ofImage := messages.AnonymousVolume(oneOf(c, names...), fakedriver.ImageVolumePath)
		name := oneOf(c, oneOf(c, containerVolumes...), oneOf(c, processVolumes...), ofImage)
		c.write("forget a volume", &messages.ForgetVolumeRequest{
			RequestId: c.requestID(), Name: name, Owner: fmt.Sprint(c.random.IntN(3)),
		})
	})
}

// witnessData shows a process to the checkers of data, and returns what to call when it has ended.
func (m *machine) witnessData(launch driver.Launch) (ended func()) {
	return m.audit.Running(&audit.Process{Machine: m.name, Spec: launch.Spec, Task: launch.Record})
}
