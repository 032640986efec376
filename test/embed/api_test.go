package embed

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// A call that is added to the API fails this until the gateway takes its request.
func TestEveryCallOfTheAPIIsAMessage(t *testing.T) {
	t.Parallel()
	h, calls := newHost(t, newSystem(), supervisor.ServerConfig{}), 0
	for _, name := range []protoreflect.FullName{"troupe.v1.TroupeService", "troupe.v1.ClusterService"} {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
		h.check(err)
		methods := found.(protoreflect.ServiceDescriptor).Methods()
		for i := range methods.Len() {
			method := methods.Get(i)
			request, err := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
			h.check(err)
			if method.IsStreamingClient() {
				continue
			}
			calls++
			inbox := h.inbox(h.system, h.server.Gateway(), request.New().Interface())
			reply := next(h, inbox)
			failure, refused := reply.(*messages.Failure)
			if refused && strings.Contains(failure.Message, "is not a request") ||
				!refused && reply.ProtoReflect().Descriptor() != method.Output() {
				t.Errorf("%s: %v", method.Name(), reply)
			}
		}
	}
	if calls < 19 {
		t.Errorf("only %d calls were tried", calls)
	}
}
