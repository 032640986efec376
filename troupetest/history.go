package troupetest

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/sim"
)

const (
	// traceVariable has every event and every delivery printed as it happens.
	traceVariable = "TROUPE_TRACE"
	// seedPrefix begins the name of each test of a search.
	seedPrefix = "seed="
	// maxEvents is how many of the last events a test that fails prints.
	maxEvents = 100
)

// history is what has happened in a run.
type history struct {
	trace   uint64
	events  []string
	verbose bool
}

// Trace returns a hash of every message that Troupe's own actors have handled, with its time. If two runs of a seed
// differ in it, the test or its actors depend on something besides the seed.
func (c *Cluster) Trace() uint64 { return c.history.trace }

// Logf adds to the events that a test prints if it fails, with the time on the cluster's clock.
func (c *Cluster) Logf(format string, args ...any) {
	if c.closed {
		return
	}
	h := &c.history
	event := fmt.Sprintf("%10.4f ", c.world.Elapsed().Seconds()) + fmt.Sprintf(format, args...)
	if h.verbose {
		_, _ = fmt.Fprintln(c.t.Output(), event)
		return
	}
	h.events = append(h.events[max(len(h.events)-maxEvents+1, 0):], event)
}

// Observe implements kit.Runtime.
func (p *process) Observe(path, label string, delivered proto.Message) {
	c := p.cluster
	c.history.trace = c.world.Trace(c.history.trace, p.name, path, label, delivered)
	if c.history.verbose {
		c.Logf("    %s %s: %s %s %v", p.name, path, label, sim.KindOf(delivered), delivered)
	}
}

// report says what a failed test has been through, and how to run it again.
func (c *Cluster) report() {
	if !c.t.Failed() {
		return
	}
	var pattern []string
	for name := range strings.SplitSeq(c.t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(name)+"$")
	}
	quoted := strings.ReplaceAll(strings.Join(pattern, "/"), "'", `'\''`)
	if events := c.history.events; len(events) > 0 {
		c.t.Logf("troupetest: the last events, in seconds on the cluster's clock:\n%s", strings.Join(events, "\n"))
	}
	replay := fmt.Sprintf("%s=%d go test -run '%s'", seedVariable, c.seed, quoted)
	c.t.Logf("troupetest: the seed was %d. Replay it with this, and add %s=1 to see every message:\n%s",
		c.seed, traceVariable, replay)
}

func (c *Cluster) newLogger(member string) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: member, Output: memberLog{c}, Level: hclog.Warn, DisableTime: true})
}

// memberLog takes what the members log.
type memberLog struct{ cluster *Cluster }

// Write fails the test if one of Troupe's own actors has panicked. A test may mean its own to.
func (l memberLog) Write(entry []byte) (int, error) {
	l.cluster.Logf("%s", bytes.TrimSpace(entry))
	if !l.cluster.closed && bytes.Contains(entry, []byte(": panic: reason=")) {
		l.cluster.t.Errorf("troupetest: Troupe has a bug: %s", entry)
	}
	return len(entry), nil
}
