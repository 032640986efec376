package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const asProgram = "ACTOR_CLUSTER_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) == "" {
		os.Exit(m.Run())
	}
	main()
}

// lifetime is one actor's start and stop, as its process printed them. It has no end while the actor lives.
type lifetime struct {
	name, node string
	fence      int
	from, to   time.Time
}

type cluster struct {
	*testing.T
	mu        sync.Mutex
	lifetimes map[int]*lifetime
}

type process struct {
	*cluster
	name    string
	command *exec.Cmd
	input   io.WriteCloser
	// lines carries all the output except the starts and stops of actors. It is closed when the output ends.
	lines chan string
}

func (c *cluster) start(name, dir string, flags ...string) *process {
	p := &process{cluster: c, name: name, lines: make(chan string, 1000)}
	p.command = exec.CommandContext(c.Context(), os.Args[0], append(flags, "-name", name, "-dir", dir)...)
	p.command.Env, p.command.Stderr = append(os.Environ(), asProgram+"=1"), c.Output()
	output, err := p.command.StdoutPipe()
	if err == nil {
		p.input, err = p.command.StdinPipe()
	}
	if err := cmp.Or(err, p.command.Start()); err != nil {
		c.Fatal(err)
	}
	c.Cleanup(func() { _ = p.command.Wait() })
	go func() {
		defer close(p.lines)
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			if !p.record(strings.Fields(scanner.Text())) {
				p.lines <- scanner.Text()
			}
		}
	}()
	return p
}

func (p *process) record(words []string) bool {
	if len(words) != 4 || words[0] != "started" && words[0] != "stopped" {
		return false
	}
	fence, _ := strconv.Atoi(words[2])
	at, _ := time.Parse(time.RFC3339Nano, words[3])
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case words[0] == "stopped":
		p.lifetimes[fence].to = at
	case p.lifetimes[fence] != nil:
		p.Errorf("task %d started twice", fence)
	default:
		p.lifetimes[fence] = &lifetime{name: words[1], node: p.name, fence: fence, from: at}
	}
	return true
}

// until returns the lines before the given one. An empty string means the end of the output.
func (p *process) until(last string) (lines []string) {
	p.Helper()
	for deadline := time.After(2 * timeout); ; {
		select {
		case line, open := <-p.lines:
			if line == last {
				return lines
			}
			if !open || strings.HasPrefix(line, "error:") {
				p.Fatalf("%s said %q, after %d lines, and not %q", p.name, line, len(lines), last)
			}
			lines = append(lines, line)
		case <-deadline:
			p.Fatalf("%s has not said %q", p.name, last)
		}
	}
}

func (p *process) tell(words ...string) []string {
	p.Helper()
	fmt.Fprintln(p.input, strings.Join(words, " "))
	return p.until("ok")
}

// countByNode asks every tenant where it is, and returns how many each node has.
func (p *process) countByNode(tenants []string) map[string]int {
	p.Helper()
	nodes, answers := map[string]int{}, p.tell(append([]string{"ask"}, tenants...)...)
	for i, tenant := range tenants {
		node, right := strings.CutPrefix(answers[i], "answer "+tenant+" is on ")
		if !right {
			p.Fatalf("%s got the %s", tenant, answers[i])
		}
		nodes[node]++
	}
	return nodes
}

func (p *process) ticket() (number int, node string) {
	p.Helper()
	if _, err := fmt.Sscanf(p.tell("ticket")[0], "answer ticket %d is from %s", &number, &node); err != nil {
		p.Fatal(err)
	}
	return number, node
}

func (p *process) kill() {
	if err := p.command.Process.Kill(); err != nil {
		p.Fatal(err)
	}
	p.until("")
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.lifetimes {
		if s.node == p.name && s.to.IsZero() {
			s.to = time.Now()
		}
	}
}

// audit checks that each actor started after the last of its name had stopped, and returns those alive.
func (c *cluster) audit() (alive []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.lifetimes {
		for _, later := range c.lifetimes {
			if later.name == s.name && later.fence > s.fence && (s.to.IsZero() || later.from.Before(s.to)) {
				c.Errorf("two live copies: %+v and %+v", *s, *later)
			}
		}
		if s.to.IsZero() {
			alive = append(alive, s.name)
		}
	}
	return slices.Sorted(slices.Values(alive))
}

func TestActorsSurviveTheLossOfAProcess(t *testing.T) {
	c, dirs := &cluster{T: t, lifetimes: map[int]*lifetime{}}, map[string]string{
		"a": t.TempDir(), "b": t.TempDir(), "c": t.TempDir(),
	}
	all := map[string]*process{"a": c.start("a", dirs["a"])}
	token := strings.TrimPrefix(all["a"].until("ready")[0], "token ")
	for _, name := range []string{"b", "c"} {
		all[name] = c.start(name, dirs[name], "-join", token)
		all[name].until("ready")
	}

	var tenants []string
	for i := range 200 {
		tenants = append(tenants, "t"+strconv.Itoa(i))
	}
	all["b"].tell("deploy 200")
	for _, p := range all {
		if nodes := p.countByNode(tenants); len(nodes) != len(all) {
			t.Fatalf("%s finds the tenants on %v", p.name, nodes)
		}
	}
	all["c"].tell("add acme globex")
	all["a"].tell("remove t0 t1")
	tenants = append(tenants[2:], "acme", "globex")
	all["b"].countByNode(tenants)

	last, victim := all["c"].ticket()
	t.Log("killing", victim)
	all[victim].kill()
	delete(all, victim)
	var survivor *process
	for _, survivor = range all {
		if nodes := survivor.countByNode(tenants); nodes[victim] > 0 {
			t.Fatalf("%s finds the tenants on %v", survivor.name, nodes)
		}
		next, node := survivor.ticket()
		if next != last+1 || node == victim {
			t.Fatalf("after the ticket %d and the loss of %s, %s gave the ticket %d", last, victim, node, next)
		}
		last = next
	}

	// The victim comes back as itself, and takes its share from a process that leaves in good order.
	back := c.start(victim, dirs[victim])
	back.until("ready")
	survivor.input.Close()
	survivor.until("")
	if nodes := back.countByNode(tenants); nodes[survivor.name] > 0 || nodes[victim] == 0 {
		t.Fatalf("after %s has left, the tenants are on %v", survivor.name, nodes)
	}
	if next, _ := back.ticket(); next != last+1 {
		t.Fatalf("the ticket %d came after %d", next, last)
	}

	// The line in which another process reports an actor's start may be read after that actor's answer.
	want := slices.Sorted(slices.Values(append(tenants, "tickets")))
	for range 100 {
		if t.Failed() || slices.Equal(c.audit(), want) {
			return
		}
		back.countByNode(tenants)
	}
	t.Fatalf("alive are %v, and not %v", c.audit(), want)
}
