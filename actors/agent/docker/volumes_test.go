package docker

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

func (r *fixture) declareVolumes(paths ...string) {
	r.engine.do(func() {
		r.engine.image.Config.Volumes = map[string]struct{}{}
		for _, path := range paths {
			r.engine.image.Config.Volumes[path] = struct{}{}
		}
	})
}

func imageVolumesOf(status *messages.TaskStatus) (all []string) {
	for _, volume := range status.ImageVolumes {
		all = append(all, volume.ImagePath+"="+volume.EngineName)
	}
	return all
}

func TestAnImagesVolumeIsAskedForAndKept(t *testing.T) {
	r := newFixture(t)
	r.declareVolumes("/db/", "/etc/app")
	launch := r.launch(1, `container {image: "app:1" mounts {path: "/srv" target: "/etc/app/"}}`)
	expect(t, "asked for", imageVolumesOf(r.run(launch).becomes(starting, "/db")), "[/db=]")

	r.crash()
	r.open()
	expect(t, "asked for after a restart", imageVolumesOf(r.run(launch).becomes(starting, "/db")), "[/db=]")
	r.engine.do(func() { expect(t, "containers while it waits", r.engine.created, "0") })

	launch.Volumes = []*messages.Volume{{Name: "web@db", ImagePath: "/db", EngineName: "v0"}}
	task := r.run(launch)
	expect(t, "asked for once it runs", imageVolumesOf(task.becomes(running, "")), "[]")
	r.engine.only(func(c *container) {
		expect(t, "mounts", c.HostConfig.Mounts, "[{bind /srv /etc/app/ false} {volume v0 /db false}]")
		c.exit(0)
	})
	task.becomes(succeeded, "")
	r.must(r.Shutdown(t.Context()))
	r.engine.do(func() { expect(t, "volumes", r.engine.volumeNames(), "[v0]") })
}

func TestATaskThatWaitsForItsVolumesCanBeStopped(t *testing.T) {
	r := newFixture(t)
	r.declareVolumes("/db")
	task := r.run(r.launch(1, plain))
	task.becomes(starting, "/db")
	r.must(r.Stop(t.Context(), ref(1), driver.Stop{State: stopped, Reason: "enough"}))
	task.becomes(stopped, "enough")
	r.engine.do(func() { expect(t, "containers", r.engine.created, "0") })
}

func TestOnlyScratchVolumesAreDeleted(t *testing.T) {
	r := newFixture(t)
	r.declareVolumes("/db")
	start := func(id uint64) watched {
		launch := r.launch(id, `container {image: "app:1" scratch_image_volumes: true
			mounts {target: "/cache" scratch: true} mounts {volume: "data" target: "/data"}}`)
		launch.Volumes = []*messages.Volume{{Name: "data", EngineName: "v0"}}
		task := r.run(launch)
		task.becomes(running, "")
		r.engine.do(func() { expect(t, "volumes while it runs", len(r.engine.volumes), "3") })
		return task
	}
	task := start(1)
	r.engine.only(func(c *container) { c.exit(0) })
	task.becomes(succeeded, "")
	r.await("scratch to go", func() bool { return fmt.Sprint(r.engine.volumeNames()) == "[v0]" })

	start(2)
	r.must(r.Shutdown(t.Context()))
	r.engine.do(func() { expect(t, "volumes after a sweep", r.engine.volumeNames(), "[v0]") })
}

func TestTheAnonymousVolumesOfAnAdoptedContainerAreReportedAndKept(t *testing.T) {
	r := newFixture(t)
	name := strings.Repeat("0a", 32)
	r.running(1, plain)
	r.crash()
	r.engine.only(func(c *container) {
		r.engine.volumes[name] = engine.Volume{Name: name}
		c.Mounts = []engine.MountPoint{
			{Type: "volume", Name: name, Destination: "/db"}, {Type: "volume", Name: "v0", Destination: "/v"},
		}
	})
	r.open()
	task := r.run(r.launch(1, plain))
	expect(t, "reported", imageVolumesOf(task.becomes(running, "")), "[/db="+name+"]")
	r.engine.only(func(c *container) { c.exit(0) })
	expect(t, "reported at its end", imageVolumesOf(task.becomes(succeeded, "")), "[/db="+name+"]")
	r.awaitNoContainers()
	r.engine.do(func() { expect(t, "volumes", r.engine.volumeNames(), "["+name+"]") })
}

func TestExternalVolumesAreListedAndNeverMade(t *testing.T) {
	r := newFixture(t)
	r.engine.do(func() {
		for _, name := range []string{"pgdata", "archive", strings.Repeat("f", 64), "troupe-shop-data-0-5f0c1e9a77b2"} {
			r.engine.volumes[name] = engine.Volume{Name: name}
		}
	})
	with := func(id uint64, name string) watched {
		launch := r.launch(id, `container {image: "app:1" mounts {volume: "`+name+`" target: "/pg" external: true}
			mounts {target: "/cache" scratch: true}}`)
		launch.Volumes = []*messages.Volume{{Name: name, EngineName: name, External: true}}
		return r.run(launch)
	}
	with(1, "gone").becomes(failure, "never makes an external one")
	with(2, "pgdata").becomes(running, "")
	r.engine.only(func(c *container) { expect(t, "mount", c.HostConfig.Mounts[0], "{volume pgdata /pg false}") })
	names, err := r.ExternalVolumes(t.Context())
	r.must(err)
	expect(t, "listed", names, "[archive pgdata]")
}

func TestASecretIsNeverWrittenIntoAnImagesVolume(t *testing.T) {
	r := newFixture(t)
	r.declareVolumes("/app")
	launch := r.launch(1, plain)
	launch.Volumes = []*messages.Volume{{Name: "web@app", ImagePath: "/app", EngineName: "v0"}}
	launch.Files = []driver.File{{Name: "key", Secret: true}}
	r.run(launch).becomes(failure, "a secret would stay in the volume at /app")
}

func TestAnAgentThatHasLostItsRecordsStartsNoSecondWriter(t *testing.T) {
	r := newFixture(t)
	launch := func(id uint64) driver.Launch {
		launch := r.launch(id, `container {image: "app:1" mounts {volume: "data" target: "/data"}}`)
		launch.Volumes = []*messages.Volume{{Name: "data", EngineName: "v0"}}
		return launch
	}
	first := launch(1)
	r.run(first).becomes(running, "")
	r.crash()
	r.must(os.RemoveAll(r.config.Dir))
	r.open()
	expect(t, "may still run", r.run(first).becomes(isLost, "").MayStillRun, "true")
	r.run(launch(2)).becomes(failure, "stop it with `docker stop id1`")
	r.engine.only(func(c *container) { c.exit(0) })
	r.run(launch(3)).becomes(running, "")
}

func TestASecretIsNeverWrittenIntoAVolumeThroughALink(t *testing.T) {
	r := newFixture(t)
	with := func(id uint64, name string) watched {
		// In the image, /etc/app leads to /data/conf, and /var/run to /run.
		launch := r.launch(id, `container {image: "app:1"
			mounts {path: "/srv" target: "/data"} mounts {path: "/srv" target: "/var/run/app"}}`)
		launch.Files = []driver.File{{Name: name, Secret: true}}
		return r.run(launch)
	}
	with(1, "/etc/app/tls/key").becomes(failure, "a secret would stay in the volume at /data")
	with(2, "/run/app/key").becomes(failure, "a secret would stay in the volume at /run/app")
	with(3, "/var/run/secrets/key").becomes(running, "")
}
