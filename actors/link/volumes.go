package link

import (
	"slices"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

// volumesPerFrame keeps a frame to about 4 MiB even if every volume belongs to the longest item.
const volumesPerFrame = 256

// listVolumes tells a server that was restored from a backup which volumes the node has.
func (a *agentEnd) listVolumes(c *kit.Context) {
	tell := func(list *plumbing.VolumeList) {
		a.flow.send(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Volumes{Volumes: list}})
	}
	all := slices.Collect(a.Journal.Snapshot().JournaledVolumes())
	for part := range slices.Chunk(all, volumesPerFrame) {
		tell(&plumbing.VolumeList{Volumes: part})
	}
	tell(&plumbing.VolumeList{Last: true})
}
