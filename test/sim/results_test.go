package sim

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

// listed spells the slots and items of a listing, and what it says of the rest.
func listed(response *messages.ListResultsResponse) string {
	text := ""
	for _, result := range response.Results {
		text += fmt.Sprintf("%d:%s ", result.Slot, result.Item)
	}
	return fmt.Sprintf("%smore=%t ended=%t", text, response.More, response.Ended)
}

func TestResultsAreListedAsTheyComeAndThroughARestartUntilTheyExpire(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(1)
	c.apply(job("j", "takes=2s", each("x", "y", "z"), concurrency(1), func(d *messages.ServiceDeclaration) {
		d.Spec.Keep = durationpb.New(time.Hour)
	}))
	id := c.status("j").Id
	list := func(request *messages.ListResultsRequest) *messages.ListResultsResponse {
		request.Service, request.KnownNodes = id, []uint64{1}
		return call[*messages.ListResultsResponse](c, request)
	}
	first := list(&messages.ListResultsRequest{Wait: true})
	expect(t, "the first to finish", listed(first), "0:x more=false ended=false")
	next := list(&messages.ListResultsRequest{Wait: true, After: first.Results[0].Serial})
	expect(t, "the next", listed(next), "1:y more=false ended=false")

	c.wait("j")
	c.restartServer()
	expect(t, "a page", listed(list(&messages.ListResultsRequest{PageSize: 2})), "0:x 1:y more=true ended=true")
	expect(t, "from a slot", listed(list(&messages.ListResultsRequest{FromSlot: new(uint64(2))})), "2:z more=false ended=true")
	expect(t, "an item", listed(list(&messages.ListResultsRequest{Item: "y"})), "1:y more=false ended=true")
	refusal := func(item string) string {
		failure, _ := c.send(&messages.ListResultsRequest{Service: id, Item: item}).(*messages.Failure)
		return failure.GetMessage()
	}
	expect(t, "another item", refusal("w"), `j has no item "w"`)

	c.world.Advance(59 * time.Minute)
	expect(t, "before keep has passed", refusal(""), "")
	c.world.Advance(2 * time.Minute)
	expectText(t, refusal(""), "the output and results of j have expired")
	c.act(messages.Verb_VERB_REMOVE, "j")
	expectText(t, refusal(""), "removed")
}

func TestAListingSaysFromWhichSlotResultsAreHiddenByScalingDown(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(4)
	c.apply(job("j", "takes=1s", count(3)))
	id := c.wait("j").Id
	for _, step := range []struct{ count, hiddenFrom uint32 }{{1, 1}, {2, 2}, {3, 0}} {
		c.apply(job("j", "takes=1s", count(step.count)))
		response := call[*messages.ListResultsResponse](c, &messages.ListResultsRequest{Service: id})
		expect(t, "the results", len(response.Results), int(step.count))
		expect(t, "the first hidden slot", response.GetHiddenFrom(), uint64(step.hiddenFrom))
	}
}
