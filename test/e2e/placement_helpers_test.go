package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// newThreeNodes starts `troupe dev` as n1, with two GPUs, and the agents n2 and n3. Each has four CPUs, and only n3 is
// in zone b.
func newThreeNodes(t *testing.T) *cluster {
	t.Parallel()
	c := emptyCluster(t)
	c.launch(append(slices.Clone(devArgs), "--device", "gpu=2", "--label", "zone=a")...).says("4 CPU, 1 GiB and 2 gpu")
	token := c.token("agent")
	c.launch(agentArgs("n2", "--join", token, "--device", "gpu=0", "--label", "zone=a", "--advertise", "127.0.0.2")...)
	c.launch(agentArgs("n3", "--join", token, "--device", "gpu=0", "--label", "zone=b", "--advertise", "127.0.0.3")...)
	c.awaitNodes("ready", "n1", "n2", "n3")
	return c
}

// serve applies services, each given as "NAME: KEYS", whose processes note their starts as those of
// deploy do.
func (c *cluster) serve(services ...string) {
	text := "troupe: 1\nservices:\n"
	for _, service := range services {
		name, keys, _ := strings.Cut(service, ":")
		text += fmt.Sprintf(
			`  %s: {command: 'echo "$$ $TROUPE_TASK $TROUPE_NODE" >>$WORLD/%[1]s.lives; exec sleep 600', %s}`+"\n",
			name, keys)
	}
	c.applyFile(text)
}

// nodesOf returns, in order, the node of each task that is in a state.
func nodesOf(tasks []task, state string) []string {
	var nodes []string
	for _, t := range tasks {
		if t.State == state {
			nodes = append(nodes, t.Node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// awaitRunning waits until a service has this many running tasks, and returns their nodes.
func (c *cluster) awaitRunning(name string, count int) []string {
	tasks := awaitLook(c, fmt.Sprint(count, " running tasks of ", name), func(tasks []task) bool {
		return len(nodesOf(tasks, "running")) == count
	}, "tasks", name)
	return nodesOf(tasks, "running")
}

// awaitOn waits until a service runs on just these nodes.
func (c *cluster) awaitOn(name string, nodes ...string) {
	awaitLook(c, fmt.Sprint(name, " to run on ", nodes), func(tasks []task) bool {
		return slices.Equal(nodesOf(tasks, "running"), nodes)
	}, "tasks", name)
}

type explanation struct {
	Summary  string
	Remedies []string
	Waits    []struct{ Stage, Reason string }
	Nodes    []struct {
		Node    string
		Fits    bool
		Reasons []string
	}
}

// awaitUnplaced waits until a service has slots for which the planner has found no node.
func (c *cluster) awaitUnplaced(name, reason string) explanation {
	return awaitLook(c, name+" to wait because of "+reason, func(why explanation) bool {
		return len(why.Waits) == 1 && why.Waits[0].Stage == "placement" && strings.Contains(why.Waits[0].Reason, reason)
	}, "why", name)
}
