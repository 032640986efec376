//go:build system

package system

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/anishathalye/porcupine"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/program"
)

// The clients work on pools, each a register that holds its size or nothing, and on services with no
// replicas, each a counter of its restarts. A write that is applied twice shows in a counter.
const keys = 4

type verb string

const (
	put, remove, get verb = "put", "remove", "get"
	restart, count   verb = "restart", "count"
)

type request struct {
	verb  verb
	key   string
	value uint32
}

type reply struct {
	// value is what a read saw, or for a put or a removal 1 if the pool existed.
	value uint32
	// unknown marks a write that may take effect at any later time, or never.
	unknown bool
}

var model = porcupine.Model{
	Init: func() any { return uint32(0) },
	Step: func(before, input, output any) (bool, any) {
		state, in, out := before.(uint32), input.(request), output.(reply)
		switch in.verb {
		case put, remove:
			return out.unknown || out.value == min(state, 1), in.value
		case restart:
			return true, state + 1
		}
		return out.value == state, state
	},
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range history {
			key := op.Input.(request).key
			byKey[key] = append(byKey[key], op)
		}
		for _, part := range byKey {
			parts = append(parts, part)
		}
		return parts
	},
}

// history is concurrent clients, and what they have seen.
type history struct {
	l       *lab.Lab
	began   time.Time
	stopped context.CancelFunc
	clients sync.WaitGroup
	// writes counts those acknowledged, and failures the calls that were given up.
	writes, failures atomic.Int64
	values           atomic.Uint32

	mu  sync.Mutex
	ops []porcupine.Operation
}

// startClients gives each server two clients. One tries every server until it is answered. The other
// knows that server alone and soon gives up, so a server that is cut off goes on being asked.
func startClients(l *lab.Lab, servers []*lab.Machine) *history {
	text := "troupe: 1\nservices:\n"
	for key := range keys {
		text += fmt.Sprintf("  counter%d: {replicas: 0, command: 'true'}\n", key)
	}
	l.Apply(text)
	ctx, cancel := context.WithCancel(context.Background())
	h := &history{l: l, began: time.Now(), stopped: cancel}
	l.T.Cleanup(h.stop)
	for i, server := range servers {
		hasty, err := api.NewClient(api.ClientConfig{
			Servers: []string{server.Address + ":" + lab.Port}, Token: server.Token(), Patience: time.Second,
			LeaderPatience: time.Second,
		})
		l.Must(err)
		l.T.Cleanup(hasty.Close)
		patient := l.Client(append([]*lab.Machine{server}, servers...)...)
		h.clients.Go(func() { h.work(ctx, 2*i, hasty) })
		h.clients.Go(func() { h.work(ctx, 2*i+1, patient) })
	}
	return h
}

func (h *history) stop() {
	h.stopped()
	h.clients.Wait()
}

func (h *history) work(ctx context.Context, id int, client *api.Client) {
	const maxCalls = 20_000
	verbs := []verb{put, put, remove, get, get, restart, count, count}
	for calls, pace := 0, time.Tick(50*time.Millisecond); ctx.Err() == nil && calls < maxCalls; calls++ {
		<-pace
		h.call(ctx, id, client, verbs[rand.N(len(verbs))], rand.N(keys))
	}
}

func (h *history) call(ctx context.Context, id int, client *api.Client, verb verb, key int) {
	in := request{verb: verb, key: fmt.Sprint("register", key)}
	switch verb {
	case put:
		in.value = h.values.Add(1)
	case restart, count:
		in.key = fmt.Sprint("counter", key)
	}
	op := porcupine.Operation{ClientId: id, Input: in, Call: int64(time.Since(h.began))}
	value, err := send(ctx, client, in)
	op.Output, op.Return = reply{value: value}, int64(time.Since(h.began))
	write := verb != get && verb != count
	switch {
	case err == nil && write:
		h.writes.Add(1)
	case err == nil:
	case connect.CodeOf(err) != connect.CodeUnavailable && ctx.Err() == nil:
		h.l.T.Errorf("%+v: %v", in, err)
		return
	case write && (ctx.Err() != nil || strings.Contains(err.Error(), "may have been stored")):
		h.failures.Add(1)
		op.Output, op.Return = reply{unknown: true}, math.MaxInt64
	default:
		// The client has said that nothing was stored, so the history must make sense without it.
		h.failures.Add(1)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, op)
}

func send(ctx context.Context, client *api.Client, in request) (uint32, error) {
	switch in.verb {
	case put:
		response, err := client.Apply(ctx, &messages.ApplyRequest{Pools: []*messages.PoolDeclaration{
			{Name: in.key, Pool: &messages.Pool{Kind: &messages.Pool_Count{Count: in.value}}},
		}})
		if err != nil || response.Changes[0].Action == "created" {
			return 0, err
		}
		return 1, nil
	case remove:
		_, err := client.RemovePool(ctx, &messages.RemovePoolRequest{Name: in.key})
		if connect.CodeOf(err) == connect.CodeNotFound {
			return 0, nil
		}
		return 1, err
	case get:
		response, err := client.ListPools(ctx, &messages.ListPoolsRequest{})
		for _, pool := range response.GetPools() {
			if pool.Name == in.key {
				return uint32(pool.Size), nil
			}
		}
		return 0, err
	case restart:
		_, err := client.Act(ctx, &messages.ActRequest{
			Actions: []*messages.Action{{Name: in.key, Verb: messages.Verb_VERB_RESTART}},
		})
		return 0, err
	}
	response, err := client.ListServices(ctx, &messages.ListServicesRequest{Names: []string{in.key}})
	if err != nil {
		return 0, err
	}
	return response.Services[0].Iteration, nil
}

// awaitWrites waits until the cluster has acknowledged a good many more.
func (h *history) awaitWrites() {
	enough := h.writes.Load() + 25
	h.l.Await("writes to be acknowledged", func() bool { return h.writes.Load() >= enough })
}

// awaitFailure waits until a client's call has failed.
func (h *history) awaitFailure() {
	before := h.failures.Load()
	h.l.Await("a client to give up", func() bool { return h.failures.Load() > before })
}

// check ends the history with a read of every key from every server, so that no lost write goes unseen.
func (h *history) check(servers []*lab.Machine) {
	h.stop()
	t, failures := h.l.T, h.failures.Load()
	for _, server := range servers {
		client := h.l.Client(server)
		for key := range keys {
			h.call(t.Context(), 0, client, get, key)
			h.call(t.Context(), 0, client, count, key)
		}
	}
	if h.failures.Load() > failures {
		t.Fatal("a server did not answer after the faults")
	}
	unknown := 0
	for _, op := range h.ops {
		if op.Output.(reply).unknown {
			unknown++
		}
	}
	t.Logf("%d calls, of which %d writes were acknowledged and %d are in doubt; %d more failed", len(h.ops),
		h.writes.Load(), unknown, int(failures)-unknown)
	if verdict, info := porcupine.CheckOperationsVerbose(model, h.ops, program.Deadline); verdict != porcupine.Ok {
		page, err := os.CreateTemp("", "history-*.html")
		h.l.Must(err)
		h.l.Must(errors.Join(porcupine.Visualize(model, info, page), page.Close()))
		t.Fatalf("the history is not shown to be linearizable (%s): see %s", verdict, page.Name())
	}
}

func TestModelTellsGoodHistoriesFromBad(t *testing.T) {
	type step struct {
		in  request
		out reply
	}
	doubt := reply{unknown: true}
	for name, c := range map[string]struct {
		steps []step
		ok    bool
	}{
		"a lost write": {[]step{{request{put, "k", 5}, reply{}}, {request{get, "k", 0}, reply{}}}, false},
		"a write applied twice": {[]step{
			{request{restart, "k", 0}, doubt}, {request{count, "k", 0}, reply{value: 2}},
		}, false},
		"a pool created twice":     {[]step{{request{put, "k", 5}, reply{}}, {request{put, "k", 6}, reply{}}}, false},
		"a doubt that never lands": {[]step{{request{put, "k", 5}, doubt}, {request{get, "k", 0}, reply{}}}, true},
		"a doubt that lands late": {[]step{
			{request{put, "k", 5}, doubt}, {request{get, "k", 0}, reply{}}, {request{get, "k", 0}, reply{value: 5}},
		}, true},
		"a doubt that is undone": {[]step{
			{request{put, "k", 5}, doubt}, {request{get, "k", 0}, reply{value: 5}}, {request{get, "k", 0}, reply{}},
		}, false},
	} {
		var ops []porcupine.Operation
		for i, s := range c.steps {
			ops = append(ops, porcupine.Operation{
				Input: s.in, Output: s.out, Call: int64(2 * i), Return: int64(2*i + 1),
			})
			if s.out.unknown {
				ops[i].Return = math.MaxInt64
			}
		}
		if porcupine.CheckOperations(model, ops) != c.ok {
			t.Errorf("%s: want linearizable to be %v", name, c.ok)
		}
	}
}
