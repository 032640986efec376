package gateway

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// maxMessageBytes keeps a message well below the 4 MB that Proto.Actor's remote can carry.
const maxMessageBytes = 1 << 20

func getVoterState(snapshot *registry.Snapshot, request *messages.GetVoterStateRequest) proto.Message {
	const overhead = 8
	response := &messages.GetVoterStateResponse{}
	size := 0
	for entry := range snapshot.Section(plumbing.VoterSection(request.Voter)).EntriesFrom(request.From) {
		size += len(entry.Key) + len(entry.Value) + overhead
		if size > maxMessageBytes {
			response.Next = entry.Key
			break
		}
		response.Entries = append(response.Entries, entry)
	}
	return response
}

func (g *gateway) editVoterState(c call, request *messages.EditVoterStateRequest) {
	// The registry keeps the entries, so they must not be the caller's.
	request = proto.CloneOf(request)
	op := &plumbing.Operation{
		Section: []string{plumbing.VoterSection(request.Voter)},
		Kind: &plumbing.Operation_EditEntries{EditEntries: &plumbing.EditEntries{
			RequestId: request.RequestId, Retry: request.Retry, Put: request.Put, Delete: request.Delete,
		}},
	}
	g.store(c, op, func(*plumbing.Outcome) proto.Message { return &messages.EditVoterStateResponse{} })
}
