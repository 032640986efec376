package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

// shortSlots is the size of the jobs whose tasks are queued on nodes.
const shortSlots = 600

// shortJob declares the job "short", whose tasks need a CPU for 5 ms, and have one attempt.
func shortJob(options ...option) part {
	return job("short", "takes=5ms", append([]option{count(shortSlots), cpus(1)}, options...)...)
}

// slowFrom makes the tasks from a slot on take a minute.
func slowFrom(first int) option {
	return func(d *messages.ServiceDeclaration) {
		for slot := range int(d.Spec.GetCount()) {
			takes := "5ms"
			if slot >= first {
				takes = "1m"
			}
			d.Items = append(d.Items, fmt.Sprintf("%s slot=%d", takes, slot))
		}
		d.Spec.Count, d.Spec.Itemised = nil, true
		d.Spec.Template.Shell, d.Spec.Template.Argv = "", []string{"pretend", "to", "takes=${TROUPE_ITEM}"}
	}
}

// queued counts the tasks of the job "short" that hold no seat, and have not ended.
func (c *cluster) queued() int64 {
	if snapshot := c.server.Snapshot(); snapshot != nil {
		if short := snapshot.ServiceViewNamed("default", "short"); short != nil {
			return short.All.Queued
		}
	}
	return 0
}

// startQueues applies a short job, and returns once it has a long queue.
func (c *cluster) startQueues(options ...option) {
	c.t.Helper()
	c.apply(shortJob(options...))
	c.until("tasks are queued", func() bool { return c.queued() >= 30 })
}

// expectEachSlotOnce waits for the short job. Each slot must have run to its end once, and spent no other attempt.
func (c *cluster) expectEachSlotOnce() {
	c.t.Helper()
	expect(c.t, "the job", c.wait("short").State, messages.ServiceState_SERVICE_STATE_SUCCEEDED)
	var want []string
	for slot := range shortSlots {
		want = append(want, fmt.Sprint(slot, "/1:ok"))
	}
	slices.Sort(want)
	got := slices.DeleteFunc(c.runLog.of("short"), func(run string) bool { return strings.HasSuffix(run, ":stopped") })
	expect(c.t, "its runs", strings.Join(got, " "), strings.Join(want, " "))
}

func (c *cluster) shortRuns() int { return len(c.runLog.of("short")) }

func TestShortTasksShareCommitsAndKeepToTheirSeatsAndOrder(t *testing.T) {
	for name, test := range map[string]struct {
		options []option
		most    int
	}{
		"the node's CPUs":       {nil, 3},
		"the job's concurrency": {[]option{concurrency(2)}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			c.addNode(3)
			before := c.version()
			c.apply(shortJob(test.options...))
			c.expectEachSlotOnce()
			expect(t, "tasks at once", c.runLog.most["short"], test.most)
			if commits := c.version() - before; commits > shortSlots/2 {
				t.Errorf("%d tasks took %d commits", shortSlots, commits)
			}
			for i, r := range c.runLog.runs {
				if slot, _ := strconv.Atoi(r.env["TROUPE_SLOT"]); slot > i+test.most || slot < i-test.most {
					t.Fatalf("slot %d was number %d to start", slot, i)
				}
			}
		})
	}
}

func TestWithAConcurrencyOfOneShortTasksRunInOrder(t *testing.T) {
	overSeeds(t, 20, func(t *testing.T, c *cluster) {
		c.addNodes(2, 2)
		c.apply(job("short", "takes=1ms", count(50), concurrency(1)))
		c.wait("short")
		for i, r := range c.runLog.runs {
			expect(t, "the next slot", r.env["TROUPE_SLOT"], fmt.Sprint(i))
		}
	})
}

func TestLongTasksAndThoseThatNeedMoreThanASeatAreNotQueued(t *testing.T) {
	for name, declared := range map[string]part{
		"long":         job("short", "takes=1s", count(40), cpus(1)),
		"with a port":  shortJob(count(40), port("http", 0)),
		"with a claim": shortJob(count(40), claims("licences")),
		"with a lease": shortJob(count(40), leased),
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			c.addNode(2)
			c.apply(pool("licences", countOf(9)), declared)
			c.until("all have started", func() bool {
				expect(t, "queued tasks", c.queued(), 0)
				return len(c.runLog.runs) == 40
			})
		})
	}
}

func TestAnIdleNodeGetsWhatIsQueuedBehindLongTasks(t *testing.T) {
	overSeeds(t, 3, func(t *testing.T, c *cluster) {
		c.addNode(1)
		c.startQueues(slowFrom(shortSlots - 4))
		c.until("the first long task starts", func() bool { return len(c.runLog.runs) == shortSlots-3 })
		c.world.Advance(200 * time.Millisecond)
		expect(t, "tasks queued behind it", c.queued(), 3)
		expectText(t, fmt.Sprint(c.status("short").Waits), "is queued on its node")
		c.addNode(4)
		c.world.Advance(2 * time.Second)
		expect(t, "the nodes of the long tasks", c.hosts("short"), "n1 n2 n2 n2")
		c.expectEachSlotOnce()
		for _, task := range c.tasks("short") {
			expect(t, "a task that is listed", task.State, messages.TaskState_TASK_STATE_SUCCEEDED)
		}
	})
}

func TestANodeThatJoinsGetsItsShareOfShortTasks(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(1)
	c.startQueues()
	c.addNode(1)
	c.expectEachSlotOnce()
	if share := strings.Count(c.nodesOfRuns("short"), "n2"); share < shortSlots/3 {
		t.Errorf("it ran %d of %d tasks", share, shortSlots)
	}
}

func TestAQueueKeepsNoRivalWaiting(t *testing.T) {
	for name, test := range map[string]struct {
		rival part
		// overtakers bounds the short tasks that may still start before it.
		overtakers int
	}{
		"a higher priority":       {job("rival", "takes=1s", cpus(1), priority(55)), 25},
		"one that preempts":       {service("rival", "", cpus(1), priority(90), preempting), 25},
		"an equal, after a queue": {job("rival", "takes=1s", cpus(1)), 200},
		// Room is reserved for it after a second.
		"one that needs the node": {job("rival", "takes=1s", cpus(2), priority(55)), 350},
	} {
		t.Run(name, func(t *testing.T) {
			overSeeds(t, 3, func(t *testing.T, c *cluster) {
				c.addNode(2)
				c.startQueues()
				c.runLog.check = func(*run) {
					if used := c.runLog.running["short"] + c.runLog.running["rival"]; used > 2 {
						t.Errorf("%d tasks run on 2 CPUs", used)
					}
				}
				c.apply(test.rival)
				before := c.shortRuns()
				c.until("the rival starts", func() bool { return c.runLog.running["rival"] > 0 })
				if overtakers := c.shortRuns() - before; overtakers > test.overtakers {
					t.Errorf("%d short tasks started before it", overtakers)
				}
				c.expectEachSlotOnce()
			})
		})
	}
}

func TestAQueueEndsWithWhatAllowedIt(t *testing.T) {
	change := func(verb messages.Verb) func(*cluster) { return func(c *cluster) { c.act(verb, "short") } }
	changeNode := func(verb messages.NodeVerb) func(*cluster) {
		return func(c *cluster) { c.changeNode(&messages.ChangeNodeRequest{Name: "n1", Verb: verb}) }
	}
	label := func(value string) func(*cluster) { return func(c *cluster) { c.label("n1", "use", value) } }
	for name, test := range map[string]struct{ halt, resume func(*cluster) }{
		"a stop":       {change(messages.Verb_VERB_STOP), change(messages.Verb_VERB_START)},
		"a load":       {change(messages.Verb_VERB_LOAD), change(messages.Verb_VERB_START)},
		"a drain":      {changeNode(messages.NodeVerb_NODE_VERB_DRAIN), changeNode(messages.NodeVerb_NODE_VERB_RESUME)},
		"a constraint": {label("web"), label("batch")},
		"a lost link":  {func(c *cluster) { c.nodes[0].isolate() }, func(c *cluster) { c.nodes[0].cut = false }},
		"a shutdown": {func(c *cluster) { c.nodes[0].interrupt() }, func(c *cluster) {
			c.nodes[0].stop()
			c.nodes[0].start()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			overSeeds(t, 3, func(t *testing.T, c *cluster) {
				c.addNode(2, labelled("use", "batch"))
				c.startQueues(where("labels.use == batch"))
				test.halt(c)
				before := c.shortRuns()
				c.world.Advance(5 * time.Second)
				if more := c.shortRuns() - before; more > 4 {
					t.Errorf("%d more tasks started", more)
				}
				test.resume(c)
				c.expectEachSlotOnce()
			})
		})
	}
}

func TestALoweredConcurrencyHoldsForQueuedTasks(t *testing.T) {
	overSeeds(t, 3, func(t *testing.T, c *cluster) {
		c.addNode(4)
		c.startQueues(concurrency(4))
		c.apply(shortJob(concurrency(1)))
		c.world.Advance(50 * time.Millisecond)
		c.runLog.most["short"] = 0
		c.expectEachSlotOnce()
		expect(t, "tasks at once", c.runLog.most["short"], 1)
	})
}

func TestAQueueSurvivesARestartOfItsAgentOrServer(t *testing.T) {
	for name, restart := range map[string]func(*cluster){
		"the server": (*cluster).restartServer,
		"the agent": func(c *cluster) {
			c.nodes[0].stop()
			c.nodes[0].start()
		},
		"the agent, after its node was given up on": func(c *cluster) { c.whileLost(c.nodes[0], func() {}) },
	} {
		t.Run(name, func(t *testing.T) {
			overSeeds(t, 5, func(t *testing.T, c *cluster) {
				c.addNode(2)
				c.startQueues()
				c.world.Advance(300 * time.Millisecond)
				restart(c)
				c.expectEachSlotOnce()
				expect(t, "tasks at once", c.runLog.most["short"], 2)
			})
		})
	}
}

func TestTheQueueOfALostNodeRunsElsewhere(t *testing.T) {
	overSeeds(t, 3, func(t *testing.T, c *cluster) {
		c.addNodes(2, 1)
		c.startQueues()
		c.powerOff("n1")
		expect(t, "the job", summary(c.wait("short")),
			fmt.Sprintf("succeeded: 0 running, 0 waiting, %d succeeded, 0 failed", shortSlots))
	})
}

func TestAQueueStopsAtMaxFailures(t *testing.T) {
	overSeeds(t, 3, func(t *testing.T, c *cluster) {
		c.addNode(1)
		limit := func(d *messages.ServiceDeclaration) { d.Spec.MaxFailures = 2 }
		c.apply(job("short", "takes=5ms fails=300", count(shortSlots), cpus(1), limit))
		c.until("tasks are queued", func() bool { return c.queued() >= 30 })
		expect(t, "failed slots", c.wait("short").Failed, 2)
		expect(t, "runs", c.shortRuns(), 301)
	})
}
