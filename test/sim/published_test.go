package sim

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

// publishing gives a service a port for each publication.
func publishing(publications ...*messages.Publication) option {
	return func(d *messages.ServiceDeclaration) {
		for i, publication := range publications {
			d.Spec.Template.Ports = append(d.Spec.Template.Ports, &messages.Port{
				Name: fmt.Sprint("p", i), Publications: []*messages.Publication{publication},
			})
		}
	}
}

func overTCP(number uint32) *messages.Publication { return &messages.Publication{Number: number} }

func overUDP(number uint32) *messages.Publication {
	return &messages.Publication{Number: number, Protocol: messages.Protocol_PROTOCOL_UDP}
}

func (c *cluster) publishedPorts() (ports []*messages.PublishedPort, text string) {
	var words []string
	for _, service := range call[*messages.ListEndpointsResponse](c, &messages.ListEndpointsRequest{}).Services {
		for _, port := range service.Published {
			ports, words = append(ports, port), append(words, service.Name+" "+port.Text())
		}
	}
	return ports, strings.Join(words, ", ")
}

func TestASecondServiceWaitsForAPublishedPortUntilTheFirstIsRemoved(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(2, 4)
	c.apply(service("first", "", publishing(overTCP(8080))))
	c.settle()
	c.apply(service("second", "", publishing(overTCP(8080))))
	c.settle()
	c.restartServer()
	c.settle()
	waiting := c.tasks("second")[0]
	expect(t, "its task", fmt.Sprint(waiting.State, waiting.Node, c.nodesOfRuns("second")), "TASK_STATE_NEW")
	expectText(t, c.status("second").Reason, "port 8080/tcp is published by first")

	c.act(messages.Verb_VERB_REMOVE, "first")
	c.settle()
	_, published := c.publishedPorts()
	expect(t, "the port", published, "second 8080/tcp")
	now := c.tasks("second")[0]
	expect(t, "the same task", fmt.Sprint(now.Id, now.State),
		fmt.Sprint(waiting.Id, messages.TaskState_TASK_STATE_RUNNING))
}

func TestPortsAreGrantedForEachProtocolAndAutomaticOnesAreKept(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	asks := func() option { return publishing(overTCP(8001), overUDP(8001), overTCP(0), overTCP(0)) }
	c.apply(service("web", "", asks()))
	c.settle()
	ports, before := c.publishedPorts()
	expect(t, "the ports", len(ports), 4)
	expectText(t, before, "web 8001/tcp, web 8001/udp")
	a, b := ports[2].Number, ports[3].Number
	if a == b || min(a, b) < 30000 || max(a, b) > 32767 {
		t.Errorf("the automatic ports are %d and %d", a, b)
	}

	c.restartServer()
	c.apply(service("web", "v=2", asks()))
	c.settle()
	_, after := c.publishedPorts()
	expect(t, "the ports after an update", after, before)
}

func TestAServiceThatListsAPortTwiceGetsNoneUntilThatIsMended(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	refusal, _ := c.try(requestOf("", service("web", "", publishing(overTCP(1234), overTCP(1234))))).(*messages.Failure)
	expectText(t, refusal.GetMessage(), "1234/tcp is published by p0 already")
	c.settle()
	_, published := c.publishedPorts()
	expect(t, "the ports before", published, "")

	c.apply(service("web", "", publishing(overTCP(1234), overTCP(1235))))
	c.settle()
	_, published = c.publishedPorts()
	expect(t, "the ports after", published, "web 1234/tcp, web 1235/tcp")
}
