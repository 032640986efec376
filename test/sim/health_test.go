package sim

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

func keptWhenSick(d *messages.ServiceDeclaration) { d.Spec.Template.Health.KeepUnhealthy = true }

func TestAKeptTaskOnlyLosesItsTrafficUntilItRecovers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("web", "", checked("sick=10s", "well=2m"), keptWhenSick))
	c.wait("web")
	c.world.Advance(100 * time.Second)
	expect(t, "its health", c.tasks("web")[0].Health, messages.Health_HEALTH_UNHEALTHY)
	expect(t, "tasks that serve", len(c.serving()), 0)
	c.world.Advance(30 * time.Second)
	expect(t, "tasks that serve once it has recovered", len(c.serving()), 1)
	expect(t, "runs", len(c.runLog.runs), 1)
}

func TestAnUpdateToAKeptTaskThatDoesNotStayHealthyFails(t *testing.T) {
	t.Parallel()
	policy := updated(&messages.UpdatePolicy{
		Deadline: durationpb.New(time.Minute), MinHealthy: durationpb.New(20 * time.Second),
	})
	for _, check := range []string{"ready=1h", "sick=1s"} {
		c := newCluster(t, 1)
		c.addNodes(1, 4)
		c.apply(service("web", "", count(2), checked(), keptWhenSick, policy))
		c.wait("web")
		c.apply(service("web", "", count(2), checked(check, "says=refused"), keptWhenSick, policy))
		expect(t, "the fewest that served", c.fewestServing(90*time.Second), 2)
		status := c.status("web")
		expect(t, "the rollout", status.Rollout.GetState(), messages.RolloutState_ROLLOUT_STATE_ROLLED_BACK)
		expectText(t, status.Reason,
			"was not healthy within 1m: its health check fails: its command exited with code 1: refused at")
	}
}

func TestOutputThatVariesIsNotStoredAtEachCheck(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("web", "", checked("sick=1s", "says=refused"), keptWhenSick))
	c.world.Advance(time.Minute)
	reasons := map[string]bool{}
	for range 120 {
		c.world.Advance(5 * time.Second)
		reason := c.tasks("web")[0].Reason
		expectText(t, reason, "refused at")
		reasons[reason] = true
	}
	if len(reasons) < 2 || len(reasons) > 6 {
		t.Errorf("120 checks gave these reasons: %v", reasons)
	}
}
