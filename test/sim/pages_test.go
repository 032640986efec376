package sim

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestAnInventedPageTokenIsRefused(t *testing.T) {
	c := newCluster(t, 1)
	c.apply(service("web", ""))
	for _, token := range []string{"invented", "other/web", "default/", ":1", "node:"} {
		for _, request := range []proto.Message{
			&messages.ListServicesRequest{PageToken: token}, &messages.ListTasksRequest{PageToken: token},
			&messages.ListEndpointsRequest{PageToken: token}, &messages.ListNodesRequest{PageToken: token},
		} {
			expectText(t, call[*messages.Failure](c, request).Message,
				"the page token is not one that this server gave")
		}
	}
}

func TestNodesArePagedByTheTokensGiven(t *testing.T) {
	c := newCluster(t, 1)
	for i := range 1001 {
		name := fmt.Sprintf("n%04d", i)
		call[*plumbing.AdmitNodeResponse](c, &plumbing.AdmitNodeRequest{Name: name, Key: name})
	}
	token := call[*messages.ListNodesResponse](c, &messages.ListNodesRequest{}).NextPageToken
	expect(t, "the next page's first",
		call[*messages.ListNodesResponse](c, &messages.ListNodesRequest{PageToken: token}).Nodes[0].Name, "n1000")
}

func TestARemovedServiceStillHasItsEvents(t *testing.T) {
	c := newCluster(t, 1)
	c.apply(service("web", ""))
	c.act(messages.Verb_VERB_REMOVE, "web")
	expect(t, "it has some",
		len(call[*messages.ListEventsResponse](c, &messages.ListEventsRequest{Name: "web"}).Events) > 0, true)
}
