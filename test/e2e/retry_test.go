package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

func TestTryInAFrozenServerDoesNothingAfterItsRetry(t *testing.T) {
	c := newCluster(t)
	c.addServers("s2", "s3")
	c.deploy("dial", 0)
	leader, followers := c.leader()
	frozen, client := followers[0], c.client()
	line := c.dialDirect(t, frozen)
	removal, scale := &messages.RemovePoolRequest{RequestId: "removal", Name: "p"}, scaling("scale", "dial", 0)

	c.signal(syscall.SIGSTOP, frozen.Name)
	lateRemoval, lateScale := post(t, line.RemovePool, removal), post(t, line.Act, scale)
	_, err := client.RemovePool(t.Context(), &messages.RemovePoolRequest{
		RequestId: removal.RequestId, Retry: true, Name: removal.Name,
	})
	expectCode(t, err, connect.CodeNotFound)
	_, err = client.Act(t.Context(), &messages.ActRequest{
		RequestId: scale.RequestId, Retry: true, Actions: scale.Actions,
	})
	c.must(err)

	// What follows would give both tries something to do.
	_, err = client.Apply(t.Context(), declarePool("p"))
	c.must(err)
	c.run(0, "scale", "dial=1", c.via(leader, followers[1]))
	c.signal(syscall.SIGCONT, frozen.Name)
	// A server that has just woken may have no leader to pass them to. They then come later still.
	_, _ = lateRemoval()
	_, _ = lateScale()
	_, err = client.RemovePool(t.Context(), removal)
	expectCode(t, err, connect.CodeNotFound)
	_, err = client.Act(t.Context(), scale)
	c.must(err)

	pools, err := client.ListPools(t.Context(), &messages.ListPoolsRequest{})
	c.must(err)
	if desired := look[status](c.world, "status", "dial").Desired; desired != 1 || len(pools.Pools) != 1 {
		t.Errorf("dial has %d replicas and there are %d pools, want 1 of each", desired, len(pools.Pools))
	}
}

// directClient returns a client that sends each request to the leader once, exactly as given.
func (c *cluster) directClient(t *testing.T) messagesconnect.ClusterServiceClient {
	leader, _ := c.leader()
	return messagesconnect.NewClusterServiceClient(c.dialDirect(t, leader), "https://"+leader.Address)
}

func TestLateCopyOfAnExecRunsNothing(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	line := c.directClient(t)
	start := func(id string, session uint64, retry bool) (*messages.StartExecResponse, error) {
		return line.StartExec(t.Context(), &messages.StartExecRequest{
			RequestId: id, Retry: retry, Session: session, Name: "web",
			Argv: []string{"sh", "-c", "echo ran >>" + c.path("runs")},
		})
	}

	_, err := start("refused", 1, true)
	expectCode(t, err, connect.CodeNotFound)
	c.deploy("web", 1)
	c.run(0, "wait", "web")
	_, err = start("refused", 1, false)
	expectCode(t, err, connect.CodeNotFound)

	started, err := start("done", 2, false)
	c.must(err)
	c.awaitLines("runs", 1)
	_, err = start("done", 3, true)
	expectCode(t, err, connect.CodeInvalidArgument)

	// Whether it is closed now or has been abandoned, it is over.
	_, _ = line.StepExec(t.Context(), &messages.StepExecRequest{
		Node: started.Node, Session: 2, Step: &messages.StepExecRequest_Close{Close: true},
	})
	_, err = start("done", 2, false)
	expectCode(t, err, connect.CodeNotFound)

	// Nor does an agent that has forgotten it run it again.
	c.kill("a1")
	c.restart("a1")
	c.awaitCommand("a1 to take commands again", func() bool {
		return c.start("exec", "web", "--", "true").wait().cmd.ProcessState.Success()
	})
	_, err = start("done", 2, false)
	expectCode(t, err, connect.CodeNotFound)
	if ran := c.lines("runs"); len(ran) != 1 {
		t.Errorf("the command ran %d times", len(ran))
	}

	// A copy goes to the node that knows that, wherever the service is now.
	c.addAgents("a2")
	c.run(0, "node", "drain", "a1", "--wait")
	c.run(0, "wait", "web")
	_, err = start("done", 2, false)
	expectCode(t, err, connect.CodeNotFound)
}

func TestExecIsNotBoundToANodeThatIsNotConnected(t *testing.T) {
	c := newCluster(t, "--node-timeout", "2m")
	c.addAgents("a1")
	c.deploy("web", 1)
	c.run(0, "wait", "web")
	line := c.directClient(t)
	start := func(id string) error {
		_, err := line.StartExec(t.Context(), &messages.StartExecRequest{
			RequestId: id, Retry: true, Session: 1, Name: "web", Argv: []string{"true"},
		})
		return err
	}
	c.must(start("bound"))
	c.kill("a1")
	c.await("the server to miss a1", func() bool {
		return strings.Contains(fmt.Sprint(start("bound")), "not connected")
	})
	expectCode(t, start("free"), connect.CodeUnavailable)

	c.addAgents("a2")
	c.run(0, "node", "rm", "a1")
	c.run(0, "wait", "web")
	c.must(start("free"))
	expectCode(t, start("bound"), connect.CodeFailedPrecondition)
}

func TestLateCopyOfARemovalSparesTheServer(t *testing.T) {
	c := newCluster(t)
	line := c.directClient(t)
	remove := func(id, name string, retry bool) error {
		_, err := line.RemoveServer(t.Context(), &messages.RemoveServerRequest{RequestId: id, Retry: retry, Name: name})
		return err
	}
	expectCode(t, remove("last", "s1", true), connect.CodeFailedPrecondition)
	expectCode(t, remove("absent", "s3", true), connect.CodeNotFound)

	c.addServers("s2", "s3")
	expectCode(t, remove("last", "s1", false), connect.CodeFailedPrecondition)
	expectCode(t, remove("absent", "s3", false), connect.CodeNotFound)

	// Only as a member of etcd can s3 make up a quorum.
	c.kill("s2")
	c.run(0, "server", "rm", "s2")
	c.expectVoters("s1", "s3")
	c.expectRunning("s1", "s3")
}

func expectCode(t *testing.T, err error, want connect.Code) {
	t.Helper()
	if connect.CodeOf(err) != want {
		t.Errorf("got %v, want %v", err, want)
	}
}
