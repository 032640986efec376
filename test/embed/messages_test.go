package embed

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
)

// subscriberView is what a subscriber has learnt from its messages.
type subscriberView struct {
	services map[uint64]*messages.ServiceStatus
	tasks    map[uint64]messages.TaskState
	resyncs  int
}

func (p *subscriberView) follow(h *host, inbox <-chan proto.Message, complete func() bool) {
	h.Helper()
	for {
		message := next(h, inbox)
		news, ok := message.(*messages.Notification)
		if !ok || proto.Size(news) > 1<<20 {
			h.Fatalf("got %.200v", message)
		}
		if news.Resync {
			p.services, p.tasks = map[uint64]*messages.ServiceStatus{}, map[uint64]messages.TaskState{}
			p.resyncs++
		}
		for _, status := range news.Services {
			p.services[status.Id] = status
		}
		for _, task := range news.Tasks {
			p.tasks[task.Id] = task.State
		}
		for _, id := range news.DeletedServices {
			delete(p.services, id)
		}
		for _, id := range news.DeletedTasks {
			delete(p.tasks, id)
		}
		if !news.More && complete() {
			return
		}
	}
}

func (p *subscriberView) running(count int) func() bool {
	return func() bool {
		running := 0
		for _, state := range p.tasks {
			if state == messages.TaskState_TASK_STATE_RUNNING {
				running++
			}
		}
		return running == count
	}
}

func TestASubscriberFollowsAServiceFromBeforeItExistsUntilItIsGone(t *testing.T) {
	t.Parallel()
	h, known := newHost(t, newSystem(), supervisor.ServerConfig{}), &subscriberView{}
	h.node("n", idler)
	inbox := h.inbox(h.system, h.server.Gateway(), &messages.SubscribeRequest{Names: []string{"s"}, Tasks: true})
	known.follow(h, inbox, known.running(0))
	h.apply(service("other", "idler"))
	h.apply(counted(service("s", "idler"), 3))
	h.wait("other")
	known.follow(h, inbox, known.running(3))
	h.same(len(known.services), 1)
	h.act(messages.Verb_VERB_REMOVE)
	known.follow(h, inbox, func() bool { return len(known.services)+len(known.tasks) == 0 })
	h.same(known.resyncs, 1)

	h.check(h.server.Stop(h.ctx))
	h.same(next(h, inbox).(*messages.Failure).Retryable(), true)
}

func TestASlowSubscriberIsToldToResync(t *testing.T) {
	t.Parallel()
	const count = 5000
	h, slow := newHost(t, newSystem(), supervisor.ServerConfig{}), &subscriberView{}
	h.node("n", idler)
	inbox := h.inbox(h.system, h.server.Gateway(), &messages.SubscribeRequest{Tasks: true})
	slow.follow(h, inbox, slow.running(0))
	h.apply(counted(service("s", "idler"), count))
	h.wait("s")
	slow.follow(h, inbox, slow.running(count))
	h.same(slow.resyncs, 2)
}

type fixedElection bool

func (e fixedElection) Observe(notify func(bool)) func() {
	notify(bool(e))
	return func() {}
}

type dialerFunc func() link.Conn

func (dial dialerFunc) Dial(context.Context, string) (link.Conn, error) { return dial(), nil }

// newFollower starts a server that follows the host's, which must have the key "leader".
func newFollower(h *host, config supervisor.ServerConfig) *host {
	for _, key := range []string{"leader", "follower"} {
		call[*plumbing.RegisterServerResponse](h, &plumbing.RegisterServerRequest{
			Server: &plumbing.Server{Key: key, Name: key, Address: key},
		})
	}
	config.Key, config.Election, config.Dialer = "follower", fixedElection(false), dialerFunc(func() link.Conn {
		near, far := link.Pipe()
		h.server.Accept(far, link.Peer{Role: messages.Role_ROLE_SERVER, Key: "follower"})
		return near
	})
	return newHost(h.T, h.system, config)
}

func TestAFollowerTellsOfChangesWithoutResyncing(t *testing.T) {
	t.Parallel()
	store, known := memory.New(), &subscriberView{}
	leader := newHost(t, newSystem(), supervisor.ServerConfig{Key: "leader", Storage: store})
	leader.node("n", idler)
	h := newFollower(leader, supervisor.ServerConfig{Storage: store})
	h.apply(counted(service("s", "idler"), 2))
	inbox := h.inbox(h.system, h.server.Gateway(), &messages.SubscribeRequest{Tasks: true})
	known.follow(h, inbox, known.running(2))
	h.apply(counted(service("s", "idler"), 5))
	known.follow(h, inbox, known.running(5))
	h.same(known.resyncs, 1)

	// A locator moves on from a gateway that stops.
	found := leader.locate(h.server.Gateway())
	h.settled(found, func() bool { return found.Slot(4) != nil })
	h.check(h.server.Stop(h.ctx))
	leader.apply(counted(service("s", "idler"), 6))
	h.settled(found, func() bool { return found.Slot(5) != nil })
}

func TestABackupIsStreamedToAnActor(t *testing.T) {
	t.Parallel()
	h := newHost(t, newSystem(), supervisor.ServerConfig{})
	var items []string
	for i := range 100 {
		items = append(items, fmt.Sprintf("%010000d", i))
	}
	spec := service("s", "idler")
	spec.Stopped = true
	h.apply(spec, items...)
	inbox := h.inbox(h.system, h.server.Gateway(), &messages.BackupRequest{})
	var file bytes.Buffer
	for message := next(h, inbox); !proto.Equal(message, &messages.EndOfStream{}); message = next(h, inbox) {
		file.Write(message.(*messages.BackupResponse).Data)
	}
	backup, err := supervisor.ReadBackup(&file)
	h.check(err)
	store := memory.New()
	h.check(backup.Restore(h.ctx, store))
	restored := newHost(t, h.system, supervisor.ServerConfig{Storage: store})
	h.same(restored.until("s", func(*messages.ServiceStatus) bool { return true }).Desired, len(items))
}

func TestAGatewayNameOutlivesItsServer(t *testing.T) {
	t.Parallel()
	system, config := newSystem(), supervisor.ServerConfig{GatewayName: "troupe"}
	gateway := actor.NewPID(system.Address(), "troupe")
	for range 2 {
		h := newHost(t, system, config)
		if _, err := supervisor.StartServer(system, config); err == nil {
			t.Fatal("two gateways have one name")
		}
		inbox := h.inbox(system, gateway, &messages.ListPoolsRequest{})
		h.same(fmt.Sprintf("%T", next(h, inbox)), "*messages.ListPoolsResponse")
		h.check(h.server.Stop(h.ctx))
	}
}
