package sim

import (
	"context"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

func TestARestartedAgentHoldsATaskToWhatWasChangedInPlace(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	n := c.addNode(1)
	c.apply(job("long", "takes=10m", timeout(time.Minute)))
	c.world.Advance(time.Second)
	c.apply(job("long", "takes=10m", timeout(time.Hour)))
	c.world.Advance(2 * time.Minute)

	n.stop()
	n.cut = true
	n.start()
	c.world.Advance(time.Second)
	n.cut = false
	c.wait("long")
	expect(t, "its runs", c.runLog.text("long"), "0/1:ok")
}

func TestATaskThatIsAdoptedWithoutAJournalIsStillChecked(t *testing.T) {
	t.Parallel()
	c := newThreeServers(t, 1)
	n := c.addNode(1)
	c.apply(service("web", "", checked("sick=1m")))
	c.wait("web")

	n.stop()
	n.journal, n.cut = memory.New(), true
	n.start()
	c.world.Advance(time.Second)
	n.cut = false
	c.world.Advance(100 * time.Second)
	first := c.tasks("web")[0]
	expect(t, "its state", first.State, messages.TaskState_TASK_STATE_FAILED)
	expectText(t, first.Reason, "health checks in a row")
}

// limiter is a driver that notes the limit on memory that it was last given.
type limiter struct {
	*fakedriver.Driver
	memory int64
}

func (l *limiter) Run(ctx context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	l.memory = launch.Spec.Template.Limits().MemoryBytes
	return l.Driver.Run(ctx, launch, report)
}

func TestALimitThatChangesWhileTheDriverIsBeingCalledReachesIt(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	engine := &limiter{Driver: fakedriver.New(c.world, c.runLog.begin)}
	n := c.addNode(1, func(n *node) { n.drivers = map[string]driver.Driver{messages.DockerDriver: engine} })
	boxed := func(d *messages.ServiceDeclaration) { d.Spec.Template.Container = &messages.Container{Image: "web"} }
	c.apply(service("web", "", boxed, memoryOf(gib)))
	c.wait("web")

	n.stop()
	c.world.Stalled = func(label string) bool { return label == "run" }
	n.start()
	c.world.Advance(time.Second)
	c.apply(service("web", "", boxed, memoryOf(2*gib)))
	c.world.Advance(time.Second)
	c.world.Unstall()
	c.world.Advance(time.Second)
	expect(t, "its runs", c.runLog.text("web"), "0/1:running")
	expect(t, "its limit", engine.memory, 2*gib)
}
