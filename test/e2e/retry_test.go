package e2e

import (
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
	line := c.tether(t, frozen)
	removal, scale := &messages.RemovePoolRequest{RequestId: "removal", Name: "p"}, scaling("scale", "dial", 0)

	c.signal(syscall.SIGSTOP, frozen.Name)
	lateRemoval, lateScale := post(t, line.RemovePool, removal), post(t, line.Act, scale)
	_, err := client.RemovePool(t.Context(), &messages.RemovePoolRequest{RequestId: removal.RequestId, Retry: true, Name: removal.Name})
	expectCode(t, err, connect.CodeNotFound)
	_, err = client.Act(t.Context(), &messages.ActRequest{RequestId: scale.RequestId, Retry: true, Actions: scale.Actions})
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

func TestLateCopyOfAnExecRunsNothing(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	leader, _ := c.leader()
	line := messagesconnect.NewClusterServiceClient(c.tether(t, leader), "https://"+leader.Address)
	start := func(id string, session uint64, retry bool) (*messages.StartExecResponse, error) {
		return line.StartExec(t.Context(), &messages.StartExecRequest{
			RequestId: id, Retry: retry, Session: session, Name: "web", Argv: []string{"sh", "-c", "echo ran >>" + c.path("ledger")},
		})
	}

	_, err := start("refused", 1, true)
	expectCode(t, err, connect.CodeNotFound)
	c.deploy("web", 1)
	c.run(0, "wait", "web")
	_, err = start("refused", 1, false)
	expectCode(t, err, connect.CodeFailedPrecondition)

	started, err := start("done", 2, true)
	c.must(err)
	c.awaitLines("ledger", 1)
	_, err = line.StepExec(t.Context(), &messages.StepExecRequest{Node: started.Node, Session: 2, Step: &messages.StepExecRequest_Close{Close: true}})
	c.must(err)
	_, err = start("done", 2, false)
	expectCode(t, err, connect.CodeNotFound)
}

func expectCode(t *testing.T, err error, want connect.Code) {
	t.Helper()
	if connect.CodeOf(err) != want {
		t.Errorf("got %v, want %v", err, want)
	}
}
