package member_test

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/cmd/troupe/internal/cli"
	"github.com/troupe/troupe/cmd/troupe/member"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
)

// talker prints two lines, and then panics if its item says so.
func talker(c actor.Context) {
	if start, ok := c.Message().(*messages.ActorStart); ok {
		c.Send(c.Parent(), &messages.ActorOutput{Text: "one\ntwo"})
		if start.Item == "panic" {
			panic("out of cheese")
		}
		c.Send(c.Parent(), &messages.ActorDone{})
	}
}

func TestLogsShowsWhatActorsPrintedAndWhereTheyPanicked(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	kind, dir := troupe.Plain{Name: "talker", Props: actor.PropsFromFunc(talker)}, t.TempDir()
	config := member.Config{DataDir: dir, Listen: "127.0.0.1:0", Kinds: troupe.Kinds(kind)}
	node, err := member.Start(ctx, logbridge.NewActorSystem(hclog.NewNullLogger()), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := node.Stop(); err != nil {
			t.Error(err)
		}
	})
	once := func(spec *messages.ServiceSpec) { spec.Restart = &messages.RestartPolicy{MaxAttempts: new(uint32(1))} }
	cluster := troupe.On(node)
	err = cluster.Apply(ctx, troupe.Job("good").Run(kind), troupe.Job("bad").Run(kind).Each("panic").With(once))
	if err != nil {
		t.Fatal(err)
	}
	if good, bad := cluster.Wait(ctx, "good"), cluster.Wait(ctx, "bad"); good != nil || bad == nil {
		t.Fatalf("the jobs end with %v and %v", good, bad)
	}

	logs := func(args string, wantStatus int) string {
		var output strings.Builder
		all := append(strings.Fields("logs "+args), "--config", filepath.Join(dir, "admin.yaml"))
		if status := cli.Main("", all, nil, &output, &output); status != wantStatus {
			t.Errorf("logs %s exits with %d: %s", args, status, &output)
		}
		return output.String()
	}
	for args, want := range map[string]string{
		"good": "one\ntwo\n", "good -f": "one\ntwo\n", "good --no-prefix": "one\ntwo\n", "good --tail 1": "two\n",
	} {
		if got := logs(args, 0); got != want {
			t.Errorf("logs %s prints %q", args, got)
		}
	}
	logs("good --keep-order", 2)
	if got := logs("bad", 0); !strings.Contains(got, "panic: out of cheese") || !strings.Contains(got, "member_test.talker") {
		t.Errorf("the logs of a panic are: %s", got)
	}
}
