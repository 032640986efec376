package embed

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/bolt"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
)

const module = "github.com/troupe/troupe"

func goCommand(t *testing.T, dir string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Dir, command.Stderr, command.Env = dir, t.Output(), append(os.Environ(), "GOWORK=off", "GOPROXY=off")
	output, err := command.Output()
	if err != nil {
		t.Fatalf("go %v: %v", args, err)
	}
	return string(output)
}

func TestAHostLinksNeitherEtcdNorDockerNorTheCommandLine(t *testing.T) {
	t.Parallel()
	heavy := regexp.MustCompile(`(?m)^(go\.etcd\.io/(etcd|raft)|github\.com/(moby|docker|spf13)/|` + module +
		`/(cmd|actors/agent/docker)).*`)
	light := goCommand(t, "../..", "list", "-deps", "./supervisor", "./api", "./api/locator", "./troupetest",
		"./registrar/storage/memory", "./registrar/storage/bolt")
	if found := heavy.FindAllString(light, 5); found != nil || !strings.Contains(light, "go.etcd.io/bbolt") {
		t.Errorf("a host links %v", found)
	}
	if !heavy.MatchString(goCommand(t, "../..", "list", "-deps", "./registrar/storage/etcd")) {
		t.Error("the pattern would not notice etcd")
	}
}

// If this asks for updates to go.mod, run `go mod tidy` in examples/embed.
func TestTheExampleRunsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	checkout, err := filepath.Abs("../..")
	if err == nil {
		err = os.CopyFS(dir, os.DirFS("../../examples/embed"))
	}
	if err != nil {
		t.Fatal(err)
	}
	goCommand(t, dir, "mod", "edit", "-replace", module+"="+checkout)
	if got := goCommand(t, dir, "run", "."); got != "3 actors counted 20 words\n" {
		t.Errorf("it printed %q", got)
	}
}

// A synctest bubble fails if a goroutine that began in it is left. Its clock barely advances after the stop, so no
// goroutine of Troupe's can end by a timeout.
func TestAStopLeavesNoGoroutineAndNoActor(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		system := actor.NewActorSystem(quietly, actor.WithDeadLetterThrottleInterval(time.Nanosecond))
		before, reports := processes(system), make(chan string, 100)
		t.Cleanup(func() {
			// After a dead letter, Proto.Actor has a goroutine of its own for that interval.
			time.Sleep(time.Microsecond)
			left := processes(system) - before
			if left != 0 {
				t.Errorf("%d processes are left", left)
			}
			(&host{T: t, ctx: t.Context()}).same(len(reports), 2)
		})

		h := newHost(t, system, supervisor.ServerConfig{})
		h.agent(system, supervisor.AgentConfig{Kinds: []hosted.Kind{reportingKind("", reports), quick}})
		h.apply(service("s", "reporting"))
		h.apply(counted(job("quick"), 300))
		found := h.locate()
		h.settled(found, func() bool { return found.Slot(0) != nil })
		h.wait("j")
		h.reads(reports, " starts")
	})
}

func processes(system *actor.ActorSystem) (count int) {
	for _, bucket := range system.ProcessRegistry.LocalPIDs.LocalPIDs {
		count += bucket.Count()
	}
	return count
}

func TestTwoClustersShareASystem(t *testing.T) {
	t.Parallel()
	system := newSystem()
	hosts, diaries := []*host{
		newHost(t, system, supervisor.ServerConfig{}), newHost(t, system, supervisor.ServerConfig{}),
	}, []chan string{}
	for i, h := range hosts {
		diaries = append(diaries, make(chan string, 10))
		h.node("n", reportingKind("", diaries[i]))
		h.apply(service("s", "reporting"), "a")
		h.reads(diaries[i], "a starts")
	}
	one, two := hosts[0].locate(), hosts[1].locate()
	hosts[0].settled(one, func() bool { return one.Item("a") != nil })
	hosts[1].settled(two, func() bool { return two.Item("a") != nil })
	if one.Item("a").Equal(two.Item("a")) {
		t.Error("the two clusters have one actor")
	}
	_, err := supervisor.StartAgent(system, supervisor.AgentConfig{})
	if err == nil || !strings.Contains(err.Error(), "there are 2") {
		t.Errorf("an agent that could join either: %v", err)
	}

	hosts[0].check(hosts[0].server.Stop(hosts[0].ctx))
	hosts[1].act(messages.Verb_VERB_ADD_ITEMS, "b")
	hosts[1].reads(diaries[1], "b starts")
	hosts[0].same(len(diaries[0]), 0)
}

func TestAHostOnBoltGetsItsActorsBack(t *testing.T) {
	t.Parallel()
	dir, reports := t.TempDir(), make(chan string, 10)
	for _, run := range []string{"first", "second"} {
		t.Run(run, func(t *testing.T) {
			open := func(name string) *bolt.Store {
				store, err := bolt.Open(filepath.Join(dir, name))
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { store.Close() })
				return store
			}
			h := newHost(t, newSystem(), supervisor.ServerConfig{Storage: open("registry"), NodeTimeout: time.Hour})
			agent := h.agent(h.system, supervisor.AgentConfig{
				Journal: open("journal"), Kinds: []hosted.Kind{reportingKind("", reports)},
			})
			if run == "first" {
				h.apply(service("s", "reporting"), "a")
			}
			h.reads(reports, "a starts")
			h.check(agent.Stop(h.ctx))
			h.reads(reports, "a is told: its host is stopping", "a has stopped")
		})
	}
}

func TestAnAgentWithoutAJournalTakesItsOldName(t *testing.T) {
	t.Parallel()
	h := newHost(t, newSystem(), supervisor.ServerConfig{Storage: memory.New(), NodeTimeout: time.Second})
	h.check(h.node("n").Stop(h.ctx))
	h.node("n")
	h.same(len(call[*messages.ListNodesResponse](h, &messages.ListNodesRequest{}).Nodes), 1)
}
