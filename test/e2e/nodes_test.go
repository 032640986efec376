package e2e

import (
	"maps"
	"slices"
	"syscall"
	"testing"
)

func TestTasksOutliveAgentAndServers(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	web := c.deploy("web", 2)
	id := c.node("a1").ID
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		c.daemons["a1"].signal(signal).wait()
		c.launch(agentArgs("a1")...)
		c.run(0, "run", "--", "echo", "hello").prints("hello")
		c.expectUndisturbed("web", web)
	}
	if now := c.node("a1").ID; now != id {
		t.Errorf("the node %s came back as %s", id, now)
	}

	c.kill("s1")
	c.must(syscall.Kill(web[0].pid, syscall.SIGKILL))
	restarted := c.awaitStarts("web", 3)[2]
	c.restart("s1")
	awaitLook(c, "the restart to be reported", func(tasks []task) bool {
		return slices.ContainsFunc(tasks, func(t task) bool {
			return t.ID == web[0].task && t.Restarts == 1 && t.State == "running"
		})
	}, "tasks", "web")
	if restarted.task != web[0].task || !alive(restarted.pid) || !alive(web[1].pid) || len(c.lines("web.lives")) != 3 {
		t.Errorf("want one restart in place, of %v: %q", web[0], c.lines("web.lives"))
	}
}

func TestDrainMovesServicesAndWaitsForJobs(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	web := c.deploy("web", 2)
	c.applyFile(`troupe: 1
jobs:
  long:
    command: echo "$$ $TROUPE_TASK $TROUPE_NODE" >>$WORLD/long.lives; [ $TROUPE_NODE = a2 ] || exec sleep 600
`)
	long := c.awaitStarts("long", 1)
	c.addAgents("a2")

	c.run(0, "node", "drain", "a1").prints("node a1 draining")
	if moved := c.awaitStarts("web", 4)[2:]; moved[0].node != "a2" || moved[1].node != "a2" {
		t.Errorf("the service went from %v to %v", web, moved)
	}
	c.awaitDeaths([]int{web[0].pid, web[1].pid})
	c.run(3, "node", "drain", "a1", "--wait", "--timeout", "500ms")
	if n := c.node("a1"); n.State != "draining" || !alive(long[0].pid) {
		t.Errorf("the node is %+v, and its job should run on", n)
	}

	// The job has one attempt, which being stopped at the deadline does not spend.
	c.run(0, "node", "drain", "a1", "--deadline", "0", "--wait").prints("node a1 drained")
	if n := c.node("a1"); n.Tasks != 0 || alive(long[0].pid) {
		t.Errorf("the node is %+v, and its job should have been stopped", n)
	}
	c.run(0, "wait", "long")
	if n := c.node("a2"); n.State != "ready" || n.Tasks != 2 {
		t.Errorf("the other node is %+v, and should have the service", n)
	}

	c.run(0, "node", "resume", "a1").prints("node a1 resumed")
	if fresh := c.deploy("fresh", 1); fresh[0].node != "a1" {
		t.Errorf("a new task went to %v, and not to the empty node", fresh)
	}
	c.run(1, "node", "drain", "a9").says("a9")
}

func TestLostNodeIsReplacedAndNeverRunsLeasedWorkTwice(t *testing.T) {
	c := newCluster(t, "--node-timeout", "3s")
	c.addAgents("a1")
	c.deploy("web", 1)
	c.applyFile(`troupe: 1
services:
  sole:
    on_disconnect: stop
    stop: {grace: 1s}
    command: |
      trap '' TERM
      for pid in $(cut -d' ' -f1 $WORLD/sole.lives); do kill -0 $pid && echo $pid >>$WORLD/overlaps; done
      echo "$$ $TROUPE_TASK $TROUPE_NODE" >>$WORLD/sole.lives
      exec sleep 600
`, "--wait")
	c.awaitLines("sole.lives", 1)
	c.addAgents("a2")

	c.kill("a1")
	c.awaitNodes("unreachable", "a1")
	for _, name := range []string{"web", "sole"} {
		c.await(name+" on a2", func() bool {
			return slices.ContainsFunc(c.awaitStarts(name, 0), func(l processStart) bool { return l.node == "a2" })
		})
	}
	if overlaps := c.lines("overlaps"); len(overlaps) > 0 {
		t.Errorf("a leased task started beside the processes %v", overlaps)
	}

	c.restart("a1")
	c.awaitNodes("ready", "a1")
	c.awaitDeaths([]int{c.awaitStarts("web", 1)[0].pid})
}

func TestAgentJoinsDev(t *testing.T) {
	t.Parallel()
	c := emptyCluster(t)
	c.launch(devArgs...).says("ready at")
	c.env = append(c.env, "TROUPE_JOIN="+c.token("agent"))
	c.launch(agentArgs("a1", "--advertise", "127.0.0.1", "--label", "zone=a", "--label", "disk=ssd")...)
	c.awaitNodes("ready", "n1", "a1")
	c.applyFile("troupe: 1\njobs: {where: {global: true, command: echo on $TROUPE_NODE}}\n", "--wait")
	c.run(0, "logs", "where").prints("on n1", "on a1")

	c.run(0, "node", "label", "a1", "zone=b", "rack=7", "disk-").prints("node a1 labelled")
	c.daemons["a1"].signal(syscall.SIGTERM).exits(0)
	c.restart("a1")
	c.run(0, "rerun", "where")
	c.run(0, "wait", "where")
	n := c.node("a1")
	if !maps.Equal(n.Labels, map[string]string{"zone": "b", "rack": "7"}) || n.Address != "127.0.0.1" {
		t.Errorf("the node is %+v", n)
	}
}

func TestRelativePathIsWarnedOfExceptUnderDev(t *testing.T) {
	c := newCluster(t)
	c.launch(devArgs...).says("ready at")
	c.write("web.yaml", "troupe: 1\nservices: {web: {command: ./web, replicas: 0}}\n")
	c.run(0, "apply", "web.yaml").says("warning: web: the program ./web is relative")
	if p := c.run(0, "apply", "web.yaml", "--config", "data/admin.yaml"); p.stderr.String() != "" {
		t.Errorf("want no warning:\n%s", p)
	}
}
