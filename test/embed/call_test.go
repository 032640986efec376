package embed

import (
	"strings"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

func TestCallRefusesWhatItCannotAnswerAndTheGatewayCarriesOn(t *testing.T) {
	t.Parallel()
	h := newHost(t, newSystem(), supervisor.ServerConfig{})
	for want, requests := range map[string][]proto.Message{
		"is not a request": {nil, &actor.PoisonPill{}},
		"needs a mailbox": {&messages.LogsRequest{Name: "s"}, &messages.BackupRequest{},
			&messages.UnsubscribeRequest{}},
	} {
		for _, request := range requests {
			if _, err := h.server.Call(h.ctx, request); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%T: got %v, want %q", request, err, want)
			}
		}
	}
	call[*messages.ListPoolsResponse](h, &messages.ListPoolsRequest{})
}
