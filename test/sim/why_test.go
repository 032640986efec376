package sim

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestWhyAccountsForEveryNodeAndVoter(t *testing.T) {
	c := newCluster(t, 1)
	for range 5 {
		c.addNodes(1, 4)
	}
	c.apply(service("db", "", count(2), conflicts("db"), where("node.name in (n4, n5)")),
		service("big", "", count(2), conflicts("big"), memoryOf(3*gib), where("node.name in (n1, n2)")),
		service("small", "", on("n3"), memoryOf(3*gib/2)))
	c.settle()
	c.apply(service("web", "", memoryOf(4*gib), conflicts("db")))
	c.settle()

	why := c.why("web")
	expect(t, "the summary", why.Summary,
		"0 of 5 nodes fit: 3 lack memory (needs 4 GiB, the most free is 2.5 GiB on n3), 2 run db (conflicts)")
	expect(t, "the status", why.Status.Reason, why.Summary)
	var lines []string
	for _, node := range why.Nodes {
		lines = append(lines, node.Node+" "+strings.Join(node.Reasons, ", "))
	}
	for _, voter := range why.Voters {
		lines = append(lines, fmt.Sprint(voter.Voter, " ", voter.HeldBack))
	}
	expect(t, "the account", strings.Join(append(lines, why.Remedies...), "\n"), `n1 lacks memory (needs 4 GiB, has 1 GiB free)
n2 lacks memory (needs 4 GiB, has 1 GiB free)
n3 lacks memory (needs 4 GiB, has 2.5 GiB free)
n4 runs db (conflicts)
n5 runs db (conflicts)
after 0
restore 0
pools 0
ports 0
secrets 0
add a node with 4 GiB of memory free, or free 1.5 GiB more on n3, or ask for at most 2.5 GiB
add a node, or free n4 of db`)

	c.apply(service("proxy", "", after("web")))
	c.settle()
	why = c.why("proxy")
	expect(t, "a voter", why.Voters[0].Reason, "waits for web to be healthy (0 of 1 running)")
	expect(t, "the nodes meanwhile", why.Summary, "5 of 5 nodes fit")
}

func TestPreviewSaysWhatWouldHappenAndWritesNothing(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(2, 2)
	c.apply(service("web", "", count(2), cpus(1)), service("idle", "", priority(10), cpus(1), on("n2")))
	c.settle()
	before := c.version()
	request := requestOf("", pool("ids", countOf(1)), service("web", "v=2", count(2), cpus(1), stopFirst),
		service("urgent", "", on("n2"), cpus(1), priority(45), preempting),
		service("claimer", "", count(3), claims("ids"), on("n1")), service("huge", "", cpus(9)))
	preview := call[*messages.PreviewResponse](c, &messages.PreviewRequest{Apply: request})

	var lines []string
	for _, forecast := range preview.Forecasts {
		line := fmt.Sprintf("%s %s, stops %d", forecast.Change.Name, forecast.Change.Action, forecast.Stopped)
		for _, landing := range forecast.Landings {
			line += fmt.Sprintf(", %d on %s", landing.Tasks, landing.Node)
		}
		for _, wait := range forecast.Waits {
			line += fmt.Sprintf(", %d wait for %s", wait.Count, wait.Stage)
		}
		lines = append(lines, line)
	}
	for _, event := range preview.Consequences {
		lines = append(lines, event.Kind+" "+event.Name)
	}
	expect(t, "the preview", strings.Join(lines, "\n"), `ids created, stops 0
web updated, stops 2, 1 on n1, 1 on n2
urgent created, stops 0, 1 on n2
claimer created, stops 0, 1 on n1, 2 wait for pools
huge created, stops 0, 1 wait for placement
task.preempted idle`)
	c.settle()
	expect(t, "the version", c.version(), before)

	call[*messages.ApplyResponse](c, request)
	c.settle()
	expect(t, "what happened", c.hosts("urgent")+", "+c.hosts("claimer"), "n2, n1")
}
