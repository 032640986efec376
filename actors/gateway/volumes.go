package gateway

import (
	"cmp"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func (g *gateway) listVolumes(c call, request *messages.ListVolumesRequest) {
	namespace := cmp.Or(request.Namespace, messages.DefaultNamespace)
	if request.AllNamespaces {
		namespace = ""
	}
	g.read(c, request.Stale, func(snapshot *registry.Snapshot) {
		response := &messages.ListVolumesResponse{}
		var last *messages.VolumeInfo
		for volume := range snapshot.Volumes(namespace) {
			info := &messages.VolumeInfo{Volume: volume}
			resources := snapshot.NodeResources(volume.Node)
			if resources.Provider != nil && !resources.Provider.GetNode().Removed {
				info.NodeState = stateOf(resources)
			}
			if last != nil && last.Volume.Namespace == volume.Namespace && last.Volume.Name == volume.Name {
				info.Services = last.Services
			} else {
				for service := range snapshot.ServicesMounting(volume.Namespace, volume.Name) {
					info.Services = append(info.Services, service.Name)
				}
			}
			response.Volumes = append(response.Volumes, info)
			last = info
		}
		c.answer(response)
	})
}
