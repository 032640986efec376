package gateway

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func listVolumes(snapshot *registry.Snapshot, request *messages.ListVolumesRequest) proto.Message {
	namespace := cmp.Or(request.Namespace, messages.DefaultNamespace)
	if request.AllNamespaces {
		namespace = ""
	}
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
	return response
}
