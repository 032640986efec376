package sim

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// databases are the ways in which a slot comes to have data.
var databases = map[string]func() []option{
	"a process's volume":   func() []option { return []option{mounting(named("data"))} },
	"a container's volume": func() []option { return []option{image("a", "data")} },
	"an image's volume":    func() []option { return []option{image(fakedriver.ImageWithVolume)} },
}

func TestAfterARestoreASlotFindsAVolumeThatTheBackupLacks(t *testing.T) {
	for kind, options := range databases {
		for _, joinsLate := range []bool{false, true} {
			t.Run(kind, func(t *testing.T) {
				c := newThreeServers(t, 1)
				c.addNodes(1, 4, withVolumeEngine)
				if !joinsLate {
					c.addNodes(1, 4, withVolumeEngine)
				}
				c.settle()
				backup := c.backup()
				if joinsLate {
					c.addNodes(1, 4, withVolumeEngine)
				}
				c.apply(service("db", "", append(options(), on("n2"))...))
				c.settle()
				before := c.volumes()

				c.nodes[1].stop()
				c.restore(backup)
				c.apply(service("db", "", options()...))
				c.world.Advance(10 * time.Second)
				c.nodes[1].start()
				c.settle()
				expect(t, "where it has run", c.nodesOfRuns("db"), "n2 n2")
				expect(t, "the volumes", c.volumes(), before)
				expect(t, "the writers at most", c.runLog.most["db"], 1)
			})
		}
	}
}

func TestAfterARestoreNoVolumeIsMadeWhileANodeThatMayHaveItIsAway(t *testing.T) {
	for kind, options := range databases {
		t.Run(kind, func(t *testing.T) {
			c := newThreeServers(t, 1)
			c.addNodes(2, 4, withVolumeEngine)
			c.settle()
			backup := c.backup()
			c.nodes[1].stop()
			c.restore(backup)
			c.apply(service("db", "", append(options(), on("n1"))...), service("web", "", on("n1")))
			c.settle()
			expectText(t, c.status("db").Reason, "its volume may be on n2, which has not been heard since the restore")
			expect(t, "what runs meanwhile", c.runLog.order(), "web")

			c.changeNode(&messages.ChangeNodeRequest{Name: "n2", Verb: messages.NodeVerb_NODE_VERB_REMOVE})
			c.settle()
			expect(t, "where it runs once that node is given up", c.hosts("db"), "n1")
		})
	}
}

func TestARestoreDoesNotBringBackAVolumeThatWasGivenUpForAnother(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 4)
	c.apply(service("db", "", mounting(named("data"))))
	c.addNodes(1, 4)
	c.settle()
	home := c.hosts("db")
	backup := c.backup()
	c.drain(home)
	call[*messages.ForgetVolumeResponse](c, &messages.ForgetVolumeRequest{Name: "data"})
	c.settle()
	moved := c.hosts("db")

	c.restore(backup)
	c.settle()
	expect(t, "where it has run", c.nodesOfRuns("db"), home+" "+moved+" "+moved)
}

func TestAfterARestoreASlotThatMovedAwayAndBackStaysWithItsLatestData(t *testing.T) {
	for late, name := range []string{"its node returns last", "the other returns last"} {
		t.Run(name, func(t *testing.T) {
			c := newThreeServers(t, 1)
			c.addNodes(2, 4)
			c.apply(service("db", "", mounting(named("data")), on("n1")))
			c.settle()
			backup := c.backup()
			for _, node := range []string{"n2", "n1"} {
				c.act(messages.Verb_VERB_REMOVE, "db")
				c.settle()
				call[*messages.ForgetVolumeResponse](c, &messages.ForgetVolumeRequest{Name: "data"})
				c.apply(service("db", "", mounting(named("data")), on(node)))
				c.settle()
			}
			before := c.volumes()

			c.nodes[late].stop()
			c.restore(backup)
			c.world.Advance(5 * time.Second)
			c.nodes[late].start()
			c.settle()
			expect(t, "the volumes", c.volumes(), before)
			expect(t, "where it runs", c.hosts("db"), "n1")
		})
	}
}

func TestAVolumeThatIsFoundAfterARestoreIsKnownToHaveData(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 4)
	c.settle()
	backup := c.backup()
	c.apply(service("db", "", mounting(named("data"))))
	c.settle()
	c.restore(backup)
	c.settle()
	expect(t, "used",
		call[*messages.ListVolumesResponse](c, &messages.ListVolumesRequest{}).Volumes[0].Volume.Used, true)
}

func TestAVolumeThatWasForgottenBeforeTheBackupStaysForgotten(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 4)
	c.apply(service("db", "", mounting(named("data"))))
	c.settle()
	c.act(messages.Verb_VERB_REMOVE, "db")
	c.settle()
	call[*messages.ForgetVolumeResponse](c, &messages.ForgetVolumeRequest{Name: "data"})
	c.restore(c.backup())
	c.settle()
	expect(t, "the volumes", c.volumes(), "")
}

// The run log fails the test if two tasks run with one value.
func TestARestoreGrantsNoValueWhileAHolderThatItDoesNotKnowIsStopping(t *testing.T) {
	slowToStop := func(d *messages.ServiceDeclaration) {
		d.Spec.Template.Stop = &messages.StopPolicy{Grace: durationpb.New(time.Minute)}
	}
	c := newThreeServers(t, 1)
	c.addNodes(1, 4)
	c.apply(pool("licences", countOf(1)), service("solver", "lingers=50s", claims("licences"), slowToStop))
	c.settle()
	c.addNodes(1, 4)
	backup := c.backup()
	c.drain("n1")
	c.settle()
	expect(t, "where it ran before the restore", c.nodesOfRuns("solver"), "n1 n2")

	c.restore(backup)
	c.world.Advance(30 * time.Second)
	expectText(t, c.status("solver").Reason, "the cluster was restored")
	c.settle()
	expect(t, "its runs", c.runLog.text("solver"), "0/1:running 0/1:stopped 0/1:stopped")
}

func TestAfterARestoreALeasedTaskThatMovesWaitsOutTheOldLeases(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 4)
	c.apply(service("only", "lingers=8s", leased))
	c.wait("only")
	c.addNodes(1, 4)
	c.settle()
	backup := c.backup()
	c.act(messages.Verb_VERB_RESTART, "only")
	c.settle()

	// The node is slow to return, so that the move is decided on what the backup says.
	c.nodes[0].stop()
	c.restore(backup)
	c.apply(service("other", "", on("n1"), replaces("only")))
	c.nodes[0].start()
	c.world.Advance(10 * time.Second)
	expectText(t, c.status("only").Reason, "once the leases from before the restore have run out")
	c.wait("only")
	expect(t, "where it runs", c.hosts("only"), "n2")
	expect(t, "copies at most", c.runLog.most["only"], 1)
}
