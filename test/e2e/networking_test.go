//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/troupe/troupe/test/internal/echo"
)

// The tasks of these tests are this program. Only Linux has more loopback addresses than one.
func init() { echo.Main() }

type endpoint struct {
	Service, Task, Node string
	Port                int
	Published           []struct {
		Port            int
		Protocol, Scope string
	}
}

// mesh is a cluster whose agents each forward on a loopback address of their own.
type mesh struct {
	*cluster
	hosts map[string]string
}

func ownLoopback() string {
	return fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(250), rand.IntN(250), 2+rand.IntN(250))
}

func newMesh(t *testing.T, names ...string) *mesh {
	m := &mesh{newCluster(t), map[string]string{}}
	token := m.token("agent")
	for _, name := range names {
		m.hosts[name] = ownLoopback()
		m.launch(agentArgs(name, "--join", token, "--advertise", m.hosts[name])...)
	}
	m.awaitNodes("ready", names...)
	return m
}

func (m *mesh) ask(network, node string) (string, error) {
	return echo.Ask(network, net.JoinHostPort(m.hosts[node], "8080"), deadline)
}

func (m *mesh) awaitAnswer(network, node string, port int, from string) {
	m.await(fmt.Sprintf("an answer over %s through %s from %s", network, node, from), func() bool {
		answer, _ := echo.Ask(network, net.JoinHostPort(m.hosts[node], strconv.Itoa(port)), deadline/20)
		return strings.HasPrefix(answer, from+" ")
	})
}

func (m *mesh) resolve(node, name string, kind uint16) []dns.RR {
	reply, _, err := (&dns.Client{Timeout: deadline}).Exchange(new(dns.Msg).SetQuestion(name, kind),
		m.hosts[node]+":4853")
	m.must(err)
	return reply.Answer
}

func echoService(more string) string {
	return fmt.Sprintf(
		"troupe: 1\nservices:\n  web:\n    command: %s\n    ports: {echo: {publish: 8080, protocol: [tcp, udp]}}\n   "+
			" update: {min_healthy: 0}\n%s", echo.Command(), more)
}

func TestNoRequestIsLostInAnUpdateOrADrain(t *testing.T) {
	m := newMesh(t, "a1", "a2")
	m.applyFile(echoService("    replicas: 2\n    env: {VERSION: 1}\n"), "--wait")
	for node := range m.hosts {
		m.awaitAnswer("tcp", node, 8080, node)
	}

	var (
		load     sync.WaitGroup
		over     atomic.Bool
		answered sync.Map
	)
	defer load.Wait()
	defer over.Store(true)
	for _, node := range []string{"a1", "a2", "a1", "a2"} {
		load.Go(func() {
			for i := 0; i < 100_000 && !over.Load(); i++ {
				answer, err := m.ask("tcp", node)
				if err != nil {
					t.Errorf("a request through %s was lost: %v", node, err)
					return
				}
				answered.Store(node+" to "+answer, true)
			}
		})
	}
	awaitTraffic := func() {
		for _, e := range look[[]endpoint](m.world, "endpoints", "web") {
			m.await("a request to task "+e.Task, func() bool {
				_, seen := answered.Load(e.Node + " to " + e.Node + " " + e.Task)
				return seen || t.Failed()
			})
		}
	}
	awaitTraffic()
	before := look[[]endpoint](m.world, "endpoints", "web")
	m.applyFile(echoService("    replicas: 2\n    env: {VERSION: 2}\n"), "--wait")
	awaitTraffic()
	m.run(0, "node", "drain", "a1", "--wait")
	m.run(0, "wait", "web")
	awaitTraffic()

	after := look[[]endpoint](m.world, "endpoints", "web")
	if len(before) != 2 || len(after) != 2 || slices.ContainsFunc(after, func(e endpoint) bool {
		return e.Node != "a2" || e.Task == before[0].Task || e.Task == before[1].Task
	}) {
		t.Errorf("the endpoints went from %+v to %+v", before, after)
	}
	m.await("a request through the drained node", func() bool {
		_, seen := answered.Load("a1 to a2 " + after[0].Task)
		return seen || t.Failed()
	})
	m.awaitAnswer("udp", "a1", 8080, "a2")
}

func TestATaskLeavesDiscoveryBeforeItIsSignalled(t *testing.T) {
	m := newMesh(t, "a1", "a2")
	m.applyFile(
		echoService(
			"    placement: {node: a1}\n    replicas: 2\n    env: {ECHO_LINGER: $WORLD}\n    stop: {grace: 10m}\n"),
		"--wait")
	m.await("both tasks in the DNS of a2", func() bool {
		_, err := m.ask("tcp", "a2")
		return err == nil && len(m.resolve("a2", "web.default.troupe.", dns.TypeSRV)) == 2
	})
	records := m.resolve("a2", "web.default.troupe.", dns.TypeA)
	if len(records) != 1 || records[0].(*dns.A).A.String() != m.hosts["a2"] {
		t.Errorf("the name leads to %v, and not to the forwarder at %s", records, m.hosts["a2"])
	}
	both := look[[]endpoint](m.world, "endpoints")
	stays, goes := both[0], both[1]
	m.await("an answer of the task that is to go", func() bool {
		answer, _ := m.ask("tcp", "a1")
		return answer == "a1 "+goes.Task
	})
	watch := m.start("endpoints", "web", "-f").prints("added", goes.Task)

	m.run(0, "scale", "web=1")
	m.awaitLines(goes.Task, 1)
	for node := range m.hosts {
		records := m.resolve(node, "_echo._tcp.web.default.troupe.", dns.TypeSRV)
		if len(records) != 1 || int(records[0].(*dns.SRV).Port) != stays.Port {
			t.Errorf("after the signal %s has the records %v, want only port %d", node, records, stays.Port)
		}
		for _, network := range []string{"tcp", "tcp", "udp", "udp"} {
			if answer, err := m.ask(network, node); answer != "a1 "+stays.Task {
				t.Errorf("after the signal, %s through %s gave %q, %v", network, node, answer, err)
			}
		}
	}
	if listed := look[[]endpoint](m.world, "endpoints"); len(listed) != 1 || listed[0].Task != stays.Task {
		t.Errorf("after the signal the endpoints are %+v", listed)
	}
	watch.prints("removed web echo").signal(syscall.SIGKILL).wait()

	// Without a server the routes still hold, even in an agent that has started again.
	m.await("the routes to be in the journal of a2", func() bool {
		journal, _ := os.ReadFile(m.path("a2/journal.db"))
		return strings.Contains(string(journal), m.hosts["a1"])
	})
	m.kill("s1", "a2")
	m.restart("a2")
	m.awaitAnswer("tcp", "a2", 8080, "a1")
	m.restart("s1")
	m.start("rm", "web")
	m.awaitLines(stays.Task, 1)
	for _, e := range both {
		pid, err := strconv.Atoi(m.lines(e.Task)[0])
		m.must(errors.Join(err, syscall.Kill(pid, syscall.SIGKILL)))
	}
	m.await("the port to be closed", func() bool {
		_, err := m.ask("tcp", "a2")
		return errors.Is(err, syscall.ECONNREFUSED)
	})
}

func TestPublishedPortsOfDevSayWhyTheyWait(t *testing.T) {
	w, host := newWorld(t), ownLoopback()
	otherProgram, err := net.Listen("tcp", host+":8080")
	w.must(err)
	defer otherProgram.Close()
	w.dev("--forward-address", host)
	file := func(name, publish string) string {
		w.write(name+".yaml", fmt.Sprintf("troupe: 1\nservices:\n  %s: {command: %s, ports: {echo: {publish: %s}}}\n",
			name, echo.Command(), publish))
		return name + ".yaml"
	}
	answers := func(port int) bool {
		_, err := echo.Ask("tcp", net.JoinHostPort(host, strconv.Itoa(port)), deadline)
		return err == nil
	}

	w.run(0, "apply", file("web", "8080"), "--wait")
	problem := "node n1 cannot forward " + host + ":8080/tcp: another program listens there"
	w.awaitCommand("the reason", func() bool {
		return strings.Contains(w.run(0, "status", "web").stdout.String(), problem)
	})
	w.run(0, "wait", "web").says("warning: web: " + problem)
	w.run(0, "endpoints").prints("8080/tcp (cluster)").says(problem)
	w.must(otherProgram.Close())
	w.await("the port to be forwarded", func() bool { return answers(8080) })

	w.run(0, "plan", file("second", "8080")).prints("ports.echo", "{publish: 8080}",
		"port 8080/tcp is published by web")
	w.run(0, "apply", "second.yaml")
	w.awaitCommand("the second service to wait", func() bool {
		return strings.Contains(w.run(0, "why", "second").stdout.String(), "port 8080/tcp is published by web")
	})

	// Another number takes effect in place, and frees the old one.
	before := look[[]endpoint](w, "endpoints", "web")
	w.run(0, "apply", file("web", "auto"), "--wait")
	w.run(0, "wait", "second")
	after := look[[]endpoint](w, "endpoints", "web")
	if len(after) != 1 || after[0].Task != before[0].Task || after[0].Published[0].Port < 30000 ||
		after[0].Published[0].Port > 32767 {
		t.Fatalf("the endpoints went from %+v to %+v", before, after)
	}
	w.await("the new port to be forwarded", func() bool { return answers(after[0].Published[0].Port) })
}
