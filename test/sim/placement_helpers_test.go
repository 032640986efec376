package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// Options and helpers for the tests of placement.

func labelled(pairs ...string) func(*node) {
	return func(n *node) {
		n.labels = map[string]string{}
		for pair := range slices.Chunk(pairs, 2) {
			n.labels[pair[0]] = pair[1]
		}
	}
}

func withGPUs(gpus int64) func(*node) { return func(n *node) { n.gpus = gpus } }

func broken(n *node) { n.driver.Broken = true }

func placement(set func(*messages.Placement)) option {
	return func(d *messages.ServiceDeclaration) {
		if d.Spec.Placement == nil {
			d.Spec.Placement = &messages.Placement{}
		}
		set(d.Spec.Placement)
	}
}

func where(texts ...string) option {
	return placement(func(p *messages.Placement) {
		for _, text := range texts {
			constraint, err := validate.ParseConstraint(text)
			if err != nil {
				panic(err)
			}
			p.Constraints = append(p.Constraints, constraint)
		}
	})
}

func on(node string) option       { return placement(func(p *messages.Placement) { p.Node = node }) }
func with(names ...string) option { return placement(func(p *messages.Placement) { p.With = names }) }
func conflicts(names ...string) option {
	return placement(func(p *messages.Placement) { p.Conflicts = names })
}
func avoid(names ...string) option { return placement(func(p *messages.Placement) { p.Avoid = names }) }
func replaces(names ...string) option {
	return placement(func(p *messages.Placement) { p.Replaces = names })
}
func spreadOver(key string) option { return placement(func(p *messages.Placement) { p.Spread = key }) }

func gpus(millis int64) option {
	return func(d *messages.ServiceDeclaration) {
		d.Spec.Template.Resources.DeviceMillis = map[string]int64{"gpu": millis}
	}
}

func port(name string, number uint32) option {
	return func(d *messages.ServiceDeclaration) {
		d.Spec.Template.Ports = append(d.Spec.Template.Ports, &messages.Port{Name: name, Number: number})
	}
}

func gang(d *messages.ServiceDeclaration)       { d.Spec.Gang = true }
func preempting(d *messages.ServiceDeclaration) { d.Spec.Preempt = true }
func loaded(d *messages.ServiceDeclaration)     { d.Spec.Loaded = true }

// overSeeds runs a scenario on several seeds, each with its own order of messages and its own ties.
func overSeeds(t *testing.T, seeds uint64, scenario func(t *testing.T, c *cluster)) {
	t.Helper()
	t.Parallel()
	for seed := range seeds {
		scenario(t, newCluster(t, seed))
	}
}

// settle advances the clock by a minute, which lets pending work finish.
func (c *cluster) settle() { c.world.Advance(time.Minute) }

// runningOf lists the runs that have not ended, of the services whose names have the prefix.
func (l *runLog) runningOf(prefix string) []*run {
	return slices.DeleteFunc(slices.Clone(l.runs), func(r *run) bool {
		return r.result != "running" || !strings.HasPrefix(r.service(), prefix)
	})
}

// hosts lists, in order, the nodes on which services with the prefix really run, once for each task.
func (c *cluster) hosts(prefix string) string {
	var nodes []string
	for _, r := range c.runLog.runningOf(prefix) {
		nodes = append(nodes, r.node())
	}
	slices.Sort(nodes)
	return strings.Join(nodes, " ")
}

// nodesOfRuns lists the nodes of all a service's runs, in the order of their starts.
func (c *cluster) nodesOfRuns(service string) string {
	var nodes []string
	for _, r := range c.runLog.runs {
		if r.service() == service {
			nodes = append(nodes, r.node())
		}
	}
	return strings.Join(nodes, " ")
}

func (c *cluster) label(node, name, value string) {
	c.t.Helper()
	call[*messages.ChangeNodeResponse](c, &messages.ChangeNodeRequest{
		Name: node, Verb: messages.NodeVerb_NODE_VERB_LABEL, SetLabels: map[string]string{name: value},
	})
}

// powerOff stops a node's agent and ends its processes.
func (c *cluster) powerOff(name string) *node {
	n := c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == name })]
	n.stop()
	n.driver.Reboot()
	return n
}

// history lists the messages of the events of one kind.
func (c *cluster) history(kind string) string {
	c.t.Helper()
	var lines []string
	for _, event := range call[*messages.ListEventsResponse](c, &messages.ListEventsRequest{}).Events {
		if event.Kind == kind {
			lines = append(lines, event.Name+": "+event.Message)
		}
	}
	return strings.Join(lines, "\n")
}

func (c *cluster) why(name string) *messages.WhyResponse {
	c.t.Helper()
	return call[*messages.WhyResponse](c, &messages.WhyRequest{Name: name})
}

func (c *cluster) version() uint64 {
	c.t.Helper()
	return call[*messages.ListServicesResponse](c, &messages.ListServicesRequest{}).Version
}
