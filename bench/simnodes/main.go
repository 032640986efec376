// Simnodes runs many simulated nodes in one process, for the benchmarks. Each joins with a token, dials its
// own TLS link, sends heartbeats, and reports the tasks that it is assigned as running. It runs none.
//
// It reads commands from standard input, a line each, and answers each with its counts as a line of JSON:
//
//	count       does nothing else
//	silence N   cuts the first N nodes off, and ends their tasks
//	resume      lets them dial again
//	redial      drops every link at once
//
// A task with the variable TAKES, a duration, succeeds after that long.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/join"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

// counts is what the nodes have observed. It comes from the frames that they received, and not from the server's own
// figures.
type counts struct {
	// Connected counts the nodes that have had all their assignments on their present link.
	connected, running atomic.Int64
	// started and links only rise. Overcommitted counts the starts that took a node beyond its resources.
	started, links, overcommitted atomic.Int64
}

func main() {
	nodes, dir := flag.Int("nodes", 1, "how many nodes"), flag.String("dir", "", "where their keys go")
	cpu, memory := flag.Int64("cpu-millis", 64_000, "each node's CPU"), flag.Int64("memory", 256<<30,
		"each node's memory, in bytes")
	flag.Parse()
	// Collect garbage less often, since this process shares the cores with the server that is being measured.
	debug.SetGCPercent(400)
	if err := run(*nodes, *dir, &messages.Resources{CpuMillis: *cpu, MemoryBytes: *memory}); err != nil {
		fmt.Fprintln(os.Stderr, "simnodes:", err)
		os.Exit(1)
	}
}

func run(count int, dir string, resources *messages.Resources) error {
	token, err := pki.ParseToken(os.Getenv("TROUPE_JOIN"))
	if err != nil {
		return fmt.Errorf("TROUPE_JOIN: %w", err)
	}
	var totals counts
	nodes := make([]*node, count)
	for i := range nodes {
		const zones = 10
		nodes[i] = &node{
			hello: &plumbing.Hello{
				Protocol: 1, Name: "n" + strconv.Itoa(i), Resources: resources,
				Labels: map[string]string{"zone": "z" + strconv.Itoa(i%zones)},
			},
			totals: &totals, tasks: make(map[uint64]task), orders: make(chan order, 4), wake: make(chan struct{}, 1),
		}
	}
	if err := joinAll(nodes, token, dir); err != nil {
		return err
	}
	for _, n := range nodes {
		go n.live()
	}

	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if err := obey(nodes, input.Text()); err != nil {
			return err
		}
		err := json.NewEncoder(os.Stdout).Encode(map[string]int64{
			"connected": totals.connected.Load(), "running": totals.running.Load(), "started": totals.started.Load(),
			"links": totals.links.Load(), "overcommitted": totals.overcommitted.Load(),
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func joinAll(nodes []*node, token pki.Token, dir string) error {
	const atOnce = 32
	var next atomic.Int64
	var joiners sync.WaitGroup
	errs := make([]error, atOnce)
	for joiner := range atOnce {
		joiners.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(nodes) && errs[joiner] == nil; i = int(next.Add(1)) - 1 {
				errs[joiner] = nodes[i].join(token, dir)
			}
		})
	}
	joiners.Wait()
	return errors.Join(errs...)
}

func (n *node) join(token pki.Token, dir string) (err error) {
	if n.member, err = pki.OpenMember(dir, n.hello.Name); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), joinTime)
	defer cancel()
	return retry.Do(ctx, nil, func() (err error) {
		n.servers, err = join.WithToken(token).JoinAgent(ctx, n.member, n.hello.Name)
		return err
	})
}

func obey(nodes []*node, line string) error {
	verb, argument, _ := strings.Cut(line, " ")
	given, known := map[string]order{"silence": silence, "resume": resume, "redial": redial}[verb]
	switch n, err := strconv.Atoi(argument); {
	case verb == "count":
		return nil
	case !known, given == silence && (err != nil || n < 0 || n > len(nodes)):
		return fmt.Errorf("%q is not a command", line)
	case given == silence:
		nodes = nodes[:n]
	}
	for _, n := range nodes {
		n.orders <- given
	}
	return nil
}
