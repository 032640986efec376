package sim

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// engine is a driver of containers that can be switched off. It pulls the image "slow" for ever.
type engine struct {
	*fakedriver.Driver
	off bool
	// mounted has the volumes of each launch.
	mounted []string
}

func (e *engine) Probe(context.Context) error {
	if e.off {
		return errors.New("it is off")
	}
	return nil
}

func (e *engine) Run(ctx context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	if launch.Spec.GetTemplate().GetContainer().GetImage() == "slow" {
		for _, progress := range []string{"pulling", "pulling: half way"} {
			report(&messages.TaskStatus{
				Task: launch.Task, State: messages.TaskState_TASK_STATE_STARTING, Reason: progress,
			})
		}
		return nil
	}
	for _, volume := range launch.Volumes {
		e.mounted = append(e.mounted, fmt.Sprint(volume.Name, "/", volume.Owner, " used=", volume.Used))
	}
	return e.Driver.Run(ctx, launch, report)
}

func withEngine(n *node) {
	n.drivers = map[string]driver.Driver{
		messages.DockerDriver: &engine{Driver: fakedriver.New(n.cluster.world, n.cluster.runLog.begin)},
	}
}

func (n *node) engine() *engine { return n.drivers[messages.DockerDriver].(*engine) }

func image(name string, volumes ...string) option {
	return func(d *messages.ServiceDeclaration) {
		container := &messages.Container{Image: name}
		for _, volume := range volumes {
			container.Mounts = append(container.Mounts, &messages.Mount{
				Source: &messages.Mount_Volume{Volume: volume}, Target: "/" + volume,
			})
		}
		d.Spec.Template.Container = container
	}
}

func (c *cluster) volumes() string {
	var all []string
	for _, info := range call[*messages.ListVolumesResponse](c, &messages.ListVolumesRequest{}).Volumes {
		all = append(all, fmt.Sprint(info.Volume.Name, "/", info.Volume.Owner, "@", info.Volume.NodeName))
	}
	return strings.Join(all, " ")
}

func (c *cluster) refusal(request *messages.ForgetVolumeRequest) string {
	failure, _ := c.try(request).(*messages.Failure)
	return failure.GetMessage()
}

func TestContainersGoOnlyWhereAnEngineAnswers(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.addNodes(1, 4, withEngine)
	docker := c.nodes[1].engine()
	docker.off = true
	c.settle()
	c.apply(service("web", "", count(2), image("a")), service("every", "", global, image("a")),
		service("plain", "", on("n2")))
	c.settle()
	expect(t, "the reason", c.why("web").Summary,
		"0 of 2 nodes fit: 1 has no docker driver (its agent was started without it), 1 has no docker driver (it "+
			"is off)")

	docker.off = false
	c.settle()
	expect(t, "the nodes", c.hosts("web")+" "+c.hosts("every"), "n2 n2 n2")
	expect(t, "a global service", summary(c.status("every")), "running: 1 running, 0 waiting, 0 succeeded, 0 failed")

	docker.off = true
	c.settle()
	for name, tasks := range map[string]int{"web": 2, "every": 1, "plain": 1} {
		expect(t, "the tasks of "+name+" while the engine is away", fmt.Sprint(len(c.tasks(name)),
			c.tasks(name)[0].State), fmt.Sprint(tasks, messages.TaskState_TASK_STATE_RUNNING))
	}
}

func TestAPullShowsItsProgress(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4, withEngine)
	c.apply(service("web", "", image("slow")))
	c.settle()
	expect(t, "the task", c.tasks("web")[0].Reason, "pulling: half way")
	expectText(t, c.status("web").Reason, "pulling: half way")
}

func TestASlotStaysWithItsVolumeUntilThatIsForgotten(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4, withEngine)
	c.apply(service("db", "", image("a", "data")))
	c.settle()
	c.addNodes(1, 4, withEngine)
	c.apply(service("db", "", image("b", "data"), count(2)))
	c.settle()
	expect(t, "the volumes", c.volumes(), "data/0@n1 data/1@n2")
	expect(t, "what n1 mounted", fmt.Sprint(c.nodes[0].engine().mounted), "[data/0 used=false data/0 used=true]")
	expectText(t, c.refusal(&messages.ForgetVolumeRequest{Name: "data"}), "slots 0 and 1 each have a volume data")
	expectText(t, c.refusal(&messages.ForgetVolumeRequest{Name: "data", Owner: "7"}),
		"the slots that have one are 0, 1")
	expectText(t, c.refusal(&messages.ForgetVolumeRequest{Name: "data", All: true}), "is in use on n1 by slot 0 of db")

	c.changeNode(&messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_DRAIN})
	c.settle()
	expect(t, "the reason in a drain", c.status("db").Reason, "slot 0 has volume data on n1, which is draining")
	c.changeNode(&messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_RESUME})
	c.settle()
	expect(t, "the nodes after it", c.hosts("db"), "n1 n2")

	c.powerOff("n1").engine().Reboot()
	c.settle()
	c.act(messages.Verb_VERB_REMOVE, "db")
	c.settle()
	c.apply(service("db", "", image("b", "data"), count(2), preempting))
	c.settle()
	why := c.why("db")
	expect(t, "the reason", why.Status.Reason, "slot 0 has volume data on n1, which is unreachable")
	expectText(t, why.Remedies[0], "bring n1 back, or give the data up with `troupe volume forget data --slot 0`")
	expect(t, "the nodes meanwhile", c.hosts("db"), "n2")

	call[*messages.ForgetVolumeResponse](c, &messages.ForgetVolumeRequest{Name: "data", Owner: "0"})
	c.settle()
	expect(t, "the nodes afterwards", c.hosts("db"), "n2 n2")
	expect(t, "the volumes afterwards", c.volumes(), "data/0@n2 data/1@n2")
}

func TestWhoeverNamesAVolumeSharesItsNode(t *testing.T) {
	for seed := range uint64(5) {
		c := newCluster(t, seed)
		c.addNodes(3, 4, withEngine)
		c.settle()
		c.apply(service("a", "", image("a", "data")), service("b", "", image("a", "data")),
			service("c", "", image("a", "data")))
		c.settle()
		home := c.hosts("a")
		expect(t, "the nodes", c.hosts("b")+c.hosts("c"), home+home)

		c.apply(service("far", "", image("a", "logs"), where("node.name != "+home)))
		c.settle()
		c.apply(service("a", "", image("a", "logs")), service("torn", "", image("a", "data", "logs")))
		c.settle()
		expect(t, "an update to another volume", c.hosts("a"), c.hosts("far"))
		expect(t, "the reason", c.status("torn").Reason,
			"slot 0 has volume data on "+home+", but volume logs on "+c.hosts("far"))
	}
}

func TestAnItemKeepsItsVolumeWhateverItsSlot(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(2, 4, withEngine)
	c.settle()
	c.apply(service("tenant", "", each("x", "y"), image("a", "data")))
	c.settle()
	before := c.volumes()
	c.act(messages.Verb_VERB_REMOVE, "tenant")
	c.settle()
	c.apply(service("tenant", "", each("y", "x"), image("a", "data")))
	c.settle()
	tasks := c.tasks("tenant")
	expect(t, "the tasks", fmt.Sprintf("data/x@%s data/y@%s", tasks[1].Node, tasks[0].Node), before)
}

func TestASlotIsNotKeptFromItsVolumeByItsFailuresThere(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(2, 4, withEngine)
	began := c.world.Now()
	c.apply(job("migrate", "takes=1ms fails=1 until=5", attempts(5), image("a", "data")))
	expect(t, "the job", c.wait("migrate").Succeeded, 1)
	expect(t, "it waited out no bar", c.world.Now().Sub(began) < 30*time.Second, true)
}
