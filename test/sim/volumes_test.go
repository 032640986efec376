package sim

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// engineWithVolumes is a driver of containers whose images may declare volumes, and that has external volumes.
type engineWithVolumes struct {
	*fakedriver.Images
	external []string
}

func (*engineWithVolumes) Probe(context.Context) error { return nil }

func (e *engineWithVolumes) ExternalVolumes(context.Context) ([]string, error) {
	return slices.Clone(e.external), nil
}

func withVolumeEngine(n *node) {
	containers := &engineWithVolumes{
		Images: fakedriver.WithImages(fakedriver.New(n.cluster.world, n.cluster.runLog.begin)),
	}
	n.drivers = map[string]driver.Driver{messages.DockerDriver: containers}
}

func (n *node) stock(volumes ...string) {
	n.drivers[messages.DockerDriver].(*engineWithVolumes).external = volumes
}

func named(volume string) *messages.Mount {
	return &messages.Mount{Source: &messages.Mount_Volume{Volume: volume}, Target: volume}
}

// mounting adds a mount. It must follow the option that sets the image, if there is one.
func mounting(mount *messages.Mount) option {
	return func(d *messages.ServiceDeclaration) {
		if container := d.Spec.Template.Container; container != nil {
			mount.Target = "/" + mount.Target
			container.Mounts = append(container.Mounts, mount)
		} else {
			d.Spec.Template.ProcessMounts = append(d.Spec.Template.ProcessMounts, mount)
		}
	}
}

// volumeAt mounts an anonymous volume if the name is empty.
func volumeAt(target, volume string) option {
	mount := &messages.Mount{Target: target}
	if volume != "" {
		mount.Source = &messages.Mount_Volume{Volume: volume}
	}
	return mounting(mount)
}

func sharedVolume(volume string) option {
	mount := named(volume)
	mount.Shared = true
	return mounting(mount)
}

func externalVolume(volume string) option {
	mount := named(volume)
	mount.External = true
	return mounting(mount)
}

func scratchImageVolumes(d *messages.ServiceDeclaration) {
	d.Spec.Template.Container.ScratchImageVolumes = true
}

func (c *cluster) drain(node string) {
	c.changeNode(&messages.ChangeNodeRequest{Name: node, Verb: messages.NodeVerb_NODE_VERB_DRAIN})
	c.settle()
}

func TestAllSlotsOfASharedVolumeHaveOneCopyOnOneNode(t *testing.T) {
	overSeeds(t, 5, func(t *testing.T, c *cluster) {
		c.addNodes(3, 4)
		c.settle()
		c.apply(service("web", "", count(3), sharedVolume("uploads")),
			service("thumbs", "", each("x"), sharedVolume("uploads")))
		c.settle()
		home := c.hosts("thumbs")
		expect(t, "the nodes", c.hosts("web"), fmt.Sprint(home, " ", home, " ", home))
		expect(t, "the volumes", c.volumes(), "uploads/0@"+home)
	})
}

func TestAVolumeThatBecomesSharedKeepsItsData(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("web", "", mounting(named("uploads"))))
	c.settle()
	c.addNodes(1, 4)
	c.apply(service("web", "", count(2), sharedVolume("uploads")))
	c.settle()
	expect(t, "the nodes and volumes", c.hosts("web")+" "+c.volumes(), "n1 n1 uploads/0@n1")
}

func TestAChangeThatWouldLeaveDataBehindIsRefusedUntilThatIsGivenUp(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("web", "", count(2), mounting(named("uploads"))))
	c.settle()
	refusal := func(volume option) string {
		failure, _ := c.try(requestOf(c.requestID(), service("web", "", count(2), volume))).(*messages.Failure)
		return failure.GetMessage()
	}
	expectText(t, refusal(externalVolume("uploads")), "troupe volume forget uploads --slot 0")
	expectText(t, refusal(sharedVolume("uploads")), "troupe volume forget uploads --slot 1")

	c.act(messages.Verb_VERB_STOP, "web")
	c.settle()
	call[*messages.ForgetVolumeResponse](c, &messages.ForgetVolumeRequest{Name: "uploads", Owner: "1"})
	expect(t, "the refusal afterwards", refusal(sharedVolume("uploads")), "")
}

func TestNoChangeOfAVolumesKindStartsASlotEmpty(t *testing.T) {
	for name, change := range map[string][2][]option{
		"shared to external": {{image("a"), sharedVolume("d")}, {image("a"), externalVolume("d")}},
		"external to own":    {{image("a"), externalVolume("d")}, {image("a", "d")}},
		"image's to named": {{
			image(fakedriver.ImageWithVolume),
		}, {image(fakedriver.ImageWithVolume), volumeAt("var/data", "d")}},
		"anonymous to named": {{image("a"), volumeAt("x", "")}, {image("a"), volumeAt("x", "d")}},
		"named to anonymous": {{image("a"), volumeAt("x", "d")}, {image("a"), volumeAt("x", "")}},
		"anonymous to scratch": {{image("a"), volumeAt("x", "")},
			{image("a"), mounting(&messages.Mount{Target: "x", Scratch: true})}},
		"image's to scratch": {{
			image(fakedriver.ImageWithVolume),
		}, {image(fakedriver.ImageWithVolume), scratchImageVolumes}},
		"replicas to items": {{image("a", "d")}, {image("a", "d"), each("x")}},
		"items to replicas": {{image("a", "d"), each("x")}, {image("a", "d")}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			c.addNodes(1, 4, withVolumeEngine)
			c.nodes[0].stock("d")
			c.apply(service("db", "", change[0]...))
			c.settle()
			failure, _ := c.try(requestOf(c.requestID(), service("db", "", change[1]...))).(*messages.Failure)
			expectText(t, failure.GetMessage(), "db would no longer see the data")
		})
	}
}

func TestAnImagesVolumeIsNotHiddenAfterItsServiceWasRemoved(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4, withVolumeEngine)
	c.apply(service("db", "", image(fakedriver.ImageWithVolume)))
	c.settle()
	c.act(messages.Verb_VERB_REMOVE, "db")
	c.settle()
	again := requestOf(c.requestID(), service("db", "", image(fakedriver.ImageWithVolume), volumeAt("var/data", "d")))
	failure, _ := c.try(again).(*messages.Failure)
	expectText(t, failure.GetMessage(), "db would no longer see the data")
}

func TestAnUpdateThatDropsAVolumeWhereTheImageHasOneIsRolledBack(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4, withVolumeEngine)
	c.apply(service("db", "", image(fakedriver.ImageWithVolume), volumeAt("var/data", "d")))
	c.settle()
	c.apply(service("db", "", image(fakedriver.ImageWithVolume)))
	c.settle()
	expectText(t, c.history("update.failed"), "db would no longer see the data at /var/data, which is in volume d")
	expect(t, "what runs, and the volumes", c.hosts("db")+" "+c.volumes(), "n1 d/0@n1")
}

func TestAnImagesVolumeCanBeMountedByItsName(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4, withVolumeEngine)
	c.apply(service("db", "", image(fakedriver.ImageWithVolume)))
	c.settle()
	c.apply(service("db", "", image(fakedriver.ImageWithVolume), volumeAt("var/data", "db@var.data")))
	c.settle()
	expect(t, "the runs and volumes", c.nodesOfRuns("db")+" "+c.volumes(), "n1 n1 db@var.data/0@n1")
}

func TestARollbackLeavesNoDataBehind(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4)
	c.apply(service("web", "", count(2), sharedVolume("uploads")))
	c.settle()
	c.apply(service("web", "", count(2), mounting(named("uploads"))))
	c.settle()
	rollBack := &messages.Action{Name: "web", Verb: messages.Verb_VERB_ROLLBACK}
	failure, _ := c.send(&messages.ActRequest{
		RequestId: c.requestID(), Actions: []*messages.Action{rollBack},
	}).(*messages.Failure)
	expectText(t, failure.GetMessage(), "troupe volume forget uploads --slot 1")
}

func TestAnAnonymousVolumeIsStillTheSlotsWhenOnlyItsImageDeclaresIt(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4, withVolumeEngine)
	c.apply(service("db", "", image("a"), volumeAt("var/data", "")))
	c.settle()
	c.addNodes(1, 4, withVolumeEngine)
	c.drain("n1")
	c.apply(service("db", "", image(fakedriver.ImageWithVolume)))
	c.settle()
	expect(t, "the reason", c.status("db").Reason, "slot 0 has volume db@var.data on n1, which is draining")
}

func TestVolumesThatOneServiceMountsTogetherAreMadeOnOneNode(t *testing.T) {
	overSeeds(t, 5, func(t *testing.T, c *cluster) {
		c.addNodes(3, 4)
		c.settle()
		c.apply(
			service("db", "", mounting(named("data"))),
			service("web", "", sharedVolume("uploads")),
			service("log", "", mounting(named("logs")), count(3)),
			service("backup", "", after("db", "web", "log"), mounting(named("data")), sharedVolume("uploads")),
			service("audit", "", after("db", "web", "log"), sharedVolume("uploads"), mounting(named("logs"))),
		)
		c.settle()
		home := c.hosts("db")
		expect(t, "the nodes", c.hosts("web")+c.hosts("backup")+c.hosts("audit"), home+home+home)
		expect(t, "the slots that nothing ties are spread", c.hosts("log") != home+" "+home+" "+home, true)
	})
}

func TestAnExternalVolumeIsUsedWhereItIsAndNeverMade(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(3, 4, withVolumeEngine)
	c.settle()
	c.apply(service("db", "", image("a"), externalVolume("pgdata")))
	c.settle()
	expect(t, "the reason", c.status("db").Reason, "0 of 3 nodes fit: 3 have no external volume pgdata")

	c.nodes[1].stock("pgdata")
	c.settle()
	expect(t, "the node", c.hosts("db"), "n2")

	// Another volume of that name has other data.
	c.nodes[0].stock("pgdata")
	c.drain("n2")
	expect(t, "the reason in a drain", c.status("db").Reason, "slot 0 has volume pgdata on n2, which is draining")
	call[*messages.ForgetVolumeResponse](c, &messages.ForgetVolumeRequest{Name: "pgdata"})
	c.settle()
	expect(t, "the node once it is forgotten", c.hosts("db"), "n1")
}

func TestASlotStaysWithTheVolumeOfItsImage(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4, withVolumeEngine)
	c.apply(service("db", "", image(fakedriver.ImageWithVolume)),
		service("cache", "", image(fakedriver.ImageWithVolume), scratchImageVolumes))
	c.settle()
	expect(t, "the volumes", c.volumes(), "db@var.data/0@n1")

	c.addNodes(1, 4, withVolumeEngine)
	c.act(messages.Verb_VERB_RESTART, "db")
	c.settle()
	expect(t, "the writers at most", c.runLog.most["db"], 1)
	c.drain("n1")
	expect(t, "the reason", c.status("db").Reason, "slot 0 has volume db@var.data on n1, which is draining")
	expect(t, "where each has run", c.nodesOfRuns("db")+", "+c.nodesOfRuns("cache"), "n1 n1, n1 n2")
}

func TestAGangWhoseImageHasAVolumeSaysWhatToDo(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4, withVolumeEngine)
	c.apply(job("train", "takes=1s", gang, image(fakedriver.ImageWithVolume)))
	c.settle()
	expectText(t, c.tasks("train")[0].Reason, "mount a path there, or set image_volumes: scratch")
	expect(t, "its runs", c.runLog.text("train"), "")
}

func TestAProcessWithAVolumeIsNotGivenToAnAgentThatWouldIgnoreIt(t *testing.T) {
	writer := registry.NewWriter()
	node := &plumbing.Provider{Name: "old", Kind: &plumbing.Provider_Node{Node: &plumbing.Node{Key: "old"}}}
	writer.Apply(&plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{RegisterNode: node}}, time.Time{})
	request := requestOf("", service("db", "", mounting(named("data"))))
	db := writer.Apply(&plumbing.Operation{Kind: &plumbing.Operation_Apply{Apply: request}}, time.Time{}).Changes[0].Id
	_, snapshot := writer.EndBatch(1)
	why := explain.Why(&messages.ServiceStatus{}, snapshot.PlacementRules(db), &plumbing.Explanation{})
	expect(t, "the reasons", fmt.Sprint(why.Nodes[0].Reasons),
		"[has an agent or a keeper that is too old to give a process volumes]")
}

func TestAProcessDoesNotStartOnAnEmptyCopyOfAContainersVolume(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 4, withEngine)
	c.apply(service("db", "", image("a", "data")))
	c.settle()
	c.apply(service("reader", "", mounting(named("data"))))
	c.settle()
	expect(t, "the reason", c.status("reader").Reason,
		"slot 0 has volume data on n1, but a process and a container cannot mount the same volume")
}
