package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/internal/etcdtest"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

func TestJobOutlivesThreeLeaders(t *testing.T) {
	jobOutlivesThreeLeaders(t, newCluster(t))
}

func TestJobOutlivesThreeLeadersOnOutsideEtcd(t *testing.T) {
	t.Parallel()
	endpoint, files := etcdtest.Start(t)
	jobOutlivesThreeLeaders(t, clusterFor(t, "--etcd", endpoint, "--etcd-prefix", "/tenants/a/",
		"--etcd-ca", files.CAFile, "--etcd-cert", files.CertFile, "--etcd-key", files.KeyFile))
}

func jobOutlivesThreeLeaders(t *testing.T, c *cluster) {
	const slots, quarter = 2000, 500
	c.addServers("s2", "s3")
	c.addAgents("a1", "a2")
	web := c.deploy("web", 4)

	// Each quarter of the job waits for a gate, so that it cannot end before the last leader does.
	c.write("count.yaml", fmt.Sprintf(`troupe: 1
jobs:
  count:
    completions: %d
    concurrency: 32
    command: |
      until [ -e %s/gate$((TROUPE_SLOT / %d)) ]; do sleep 0.2; done
      echo $TROUPE_SLOT >>%[2]s/runs
`, slots, c.dir, quarter))
	c.write("gate0", "")
	run, events := c.start("run", "count.yaml"), c.start("events", "-f", "-o", "json")
	stopWriting := c.keepWriting(t)

	for round := range 3 {
		leader, followers := c.leader()
		c.awaitLines("runs", round*quarter+quarter/2)
		c.kill(leader.Name)
		c.write(fmt.Sprint("gate", round+1), "")
		c.awaitServing(followers...)
		c.restart(leader.Name)
		c.awaitServing(leader)
	}
	c.awaitLines("runs", slots-quarter/2)
	run.exits(0)
	acknowledged := stopWriting()

	runs := map[string]int{}
	for _, slot := range c.lines("runs") {
		runs[slot]++
	}
	for slot := range slots {
		if n := runs[strconv.Itoa(slot)]; n != 1 {
			t.Errorf("slot %d ran %d times", slot, n)
		}
	}
	c.expectStatus(status{Name: "count", State: "succeeded", Desired: slots, Succeeded: slots})
	c.expectUndisturbed("web", web)
	leader, followers := c.leader()
	for _, s := range append(followers, leader) {
		if pools := look[[]struct{ Name string }](c.world, "pools", c.via(s)); len(pools) != acknowledged {
			t.Errorf("%s has %d pools, and %d were acknowledged", s.Name, len(pools), acknowledged)
		}
	}

	c.deploy("last", 1)
	lines := strings.Split(events.prints(`"name":"last"`).stdout.String(), "\n")
	if len(slices.Compact(slices.Sorted(slices.Values(lines)))) != len(lines) {
		t.Errorf("an event was printed twice:\n%s", events)
	}
}

func declarePool(name string) *messages.ApplyRequest {
	return &messages.ApplyRequest{
		Pools: []*messages.PoolDeclaration{{Name: name, Pool: &messages.Pool{Kind: &messages.Pool_Count{Count: 1}}}},
	}
}

// keepWriting declares one new pool after another, until stop says how many were acknowledged.
func (c *cluster) keepWriting(t *testing.T) (stop func() int) {
	client, finish, acknowledged := c.client(), make(chan struct{}), 0
	var writer sync.WaitGroup
	writer.Go(func() {
		for pace := time.Tick(50 * time.Millisecond); acknowledged < 5000; acknowledged++ {
			select {
			case <-finish:
				return
			case <-pace:
			}
			reply, err := client.Apply(t.Context(), declarePool(fmt.Sprint("p", acknowledged)))
			if err != nil || reply.Changes[0].Action != "created" {
				if t.Context().Err() == nil {
					t.Errorf("write %d got %v, %v", acknowledged, reply, err)
				}
				return
			}
		}
	})
	stop = sync.OnceValue(func() int {
		close(finish)
		writer.Wait()
		client.Close()
		return acknowledged
	})
	t.Cleanup(func() { stop() })
	return stop
}

func TestOutputIsFollowedThroughFailover(t *testing.T) {
	c := newCluster(t)
	c.addServers("s2", "s3")
	c.addAgents("a1", "a2")
	c.write("talk.yaml", fmt.Sprintf(`troupe: 1
jobs:
  talk:
    completions: 2
    resources: {cpu: 3}
    command: |
      n=0
      until [ -e %s/gate ]; do n=$((n + 1)); echo "$TROUPE_NODE line $n"; echo >>%[1]s/$TROUPE_NODE.said; sleep 0.05; done
      echo "$TROUPE_NODE done" >&2
`, c.dir))
	leader, followers := c.leader()
	leaderFirst := c.via(leader, followers[0], followers[1])
	run := c.start("run", "talk.yaml", "--line-buffer", leaderFirst).prints("a1 line", "a2 line")
	wait := c.start("wait", "talk", leaderFirst)
	atLeader := c.start("logs", "talk", "-f", "--no-prefix", leaderFirst).prints("a1 line", "a2 line")
	atFollower := c.start("logs", "talk", "-f", "--no-prefix", c.via(followers[0])).prints("a1 line", "a2 line")

	c.kill(leader.Name)
	next := fmt.Sprintf("a1 line %d\n", len(c.lines("a1.said"))+10)
	atLeader.prints(next)
	atFollower.prints(next)
	c.write("gate", "")
	wait.exits(0)

	_, followers = c.leader()
	followers = slices.DeleteFunc(followers, func(s server) bool { return s.Name == leader.Name })
	afterwards := c.run(0, "logs", "talk", "--no-prefix", c.via(followers[0]))
	for _, p := range []*process{run, atLeader, atFollower, afterwards} {
		output := p.exits(0).stdout.String() + p.stderr.String()
		for _, name := range []string{"a1", "a2"} {
			var got, want []string
			for n := range c.lines(name + ".said") {
				want = append(want, fmt.Sprintf("%s line %d\n", name, n+1))
			}
			for line := range strings.Lines(output) {
				if strings.HasPrefix(line, name+" ") {
					got = append(got, line)
				}
			}
			if !slices.Equal(got, append(want, name+" done\n")) {
				t.Errorf("want the %d lines of %s once, in order:\n%s", len(want)+1, name, p)
			}
		}
	}
}

// directConn is a connection to one server. Unlike the client's, it waits for that server however long it is frozen.
type directConn struct {
	messagesconnect.TroupeServiceClient
	transport *http.Transport
	token     string
}

func (c *cluster) dialDirect(t *testing.T, to server) *directConn {
	line := &directConn{token: c.adminOf("s1").Token}
	token, err := pki.ParseToken(line.token)
	c.must(err)
	line.transport = &http.Transport{TLSClientConfig: pki.ClientTLS(token.CA), ForceAttemptHTTP2: true}
	t.Cleanup(line.transport.CloseIdleConnections)
	line.TroupeServiceClient = messagesconnect.NewTroupeServiceClient(line, "https://"+to.Address)
	c.await("a connection to "+to.Name, func() bool {
		_, err := line.ListNodes(t.Context(), &messages.ListNodesRequest{})
		return err == nil
	})
	return line
}

func (l *directConn) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set("Authorization", "Bearer "+l.token)
	return l.transport.RoundTrip(request)
}

// post returns once a call's request is on its way, and outcome waits for the answer.
func post[Request, Response any](
	t *testing.T, method func(context.Context, Request) (Response, error), request Request,
) (outcome func() (Response, error)) {
	sent, answered := make(chan struct{}), make(chan struct{})
	markSent := sync.OnceFunc(func() { close(sent) })
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { markSent() },
	})
	var response Response
	var err error
	go func() {
		defer close(answered)
		defer cancel()
		defer markSent()
		response, err = method(ctx, request)
	}()
	<-sent
	return func() (Response, error) {
		<-answered
		return response, err
	}
}

func scaling(id, name string, count uint32) *messages.ActRequest {
	return &messages.ActRequest{
		RequestId: id, Actions: []*messages.Action{{Name: name, Verb: messages.Verb_VERB_SCALE, Count: count}},
	}
}

func TestFrozenLeaderDoesNothingWhenItWakes(t *testing.T) {
	c := newCluster(t)
	c.addServers("s2", "s3")
	c.addAgents("a1")
	web := c.deploy("web", 2)
	c.deploy("dial", 0)
	c.applyFile(`troupe: 1
jobs:
  relay:
    completions: 4
    concurrency: 1
    command: echo $TROUPE_SLOT >>$WORLD/runs; until [ -e $WORLD/gate ]; do sleep 0.05; done
`)
	c.awaitLines("runs", 1)

	old, others := c.leader()
	line := c.dialDirect(t, old)
	c.signal(syscall.SIGSTOP, old.Name)
	c.awaitServing(others...)
	c.run(0, "scale", "dial=1", c.via(old, others[0], others[1]))
	c.write("gate", "")
	c.run(0, "wait", "relay", "dial", c.via(others...))
	dial := c.awaitStarts("dial", 1)

	// The others are frozen now, so the old leader could acknowledge a write only on its own authority.
	c.signal(syscall.SIGSTOP, others[0].Name, others[1].Name)
	noChange := post(t, line.Apply, &messages.ApplyRequest{RequestId: "nothing"})
	sameCount := post(t, line.Act, scaling("same", "web", 2))
	change := post(t, line.Apply, declarePool("late"))
	read := post(t, line.ListServices, &messages.ListServicesRequest{Names: []string{"dial"}})
	c.signal(syscall.SIGCONT, old.Name)
	expectUnavailable(t, noChange)
	expectUnavailable(t, sameCount)
	expectUnavailable(t, change)
	expectUnavailable(t, read)
	c.signal(syscall.SIGCONT, others[0].Name, others[1].Name)
	c.awaitServing(append(others, old)...)
	c.expectUndisturbed("dial", dial)

	// Once it can reach its successor, it may forward a write, but must not answer from its own stale state.
	old, others = c.leader()
	line = c.dialDirect(t, old)
	c.signal(syscall.SIGSTOP, old.Name)
	c.awaitServing(others...)
	c.run(0, "scale", "dial=0", c.via(others...))
	undo := post(t, line.Act, scaling("undo", "dial", 1))
	c.signal(syscall.SIGCONT, old.Name)
	reply, err := undo()
	if err == nil && (reply.Changes[0].Action != "scaled" || look[status](c.world, "status", "dial").Desired != 1) {
		t.Errorf("the old leader acknowledged %v, which the cluster does not have", reply)
	}

	c.awaitServing(append(others, old)...)
	c.expectUndisturbed("web", web)
	c.expectRunning("s1", "s2", "s3")
	if runs := c.lines("runs"); !slices.Equal(runs, []string{"0", "1", "2", "3"}) {
		t.Errorf("the slots that ran are %v", runs)
	}
}

func expectUnavailable[Response any](t *testing.T, outcome func() (Response, error)) {
	t.Helper()
	if response, err := outcome(); connect.CodeOf(err) != connect.CodeUnavailable {
		t.Errorf("a deposed leader answered %v, %v", response, err)
	}
}
