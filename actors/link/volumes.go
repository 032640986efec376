package link

import (
	"slices"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

// volumesPerFrame keeps a frame to about 4 MiB even if every volume belongs to the longest item.
const volumesPerFrame = 256

// listVolumes tells a server that was restored from a backup which volumes the node has.
func (a *agentEnd) listVolumes(c *kit.Context) {
	tell := func(list *messages.VolumeList) {
		a.flow.send(c, &messages.AgentFrame{Kind: &messages.AgentFrame_Volumes{Volumes: list}})
	}
	all := slices.Collect(a.Journal.Snapshot().JournaledVolumes())
	for part := range slices.Chunk(all, volumesPerFrame) {
		tell(&messages.VolumeList{Volumes: part})
	}
	tell(&messages.VolumeList{Last: true})
}
