package process_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/messages"
)

const dataVolume = "troupe-default-data-0-0123456789ab"

func mounting(id uint64, script string, mounts ...*messages.Mount) driver.Launch {
	launch := shell(id, script)
	launch.Spec = &messages.ServiceSpec{Template: &messages.TaskTemplate{ProcessMounts: mounts}}
	launch.Volumes = []*messages.Volume{{Name: "data", EngineName: dataVolume}}
	return launch
}

func named(volume, target string) *messages.Mount {
	return &messages.Mount{Source: &messages.Mount_Volume{Volume: volume}, Target: target}
}

func (n *node) volume(name string) string { return filepath.Join(n.config.Dir, "volumes", name) }

func (n *node) wantFailure(launch driver.Launch, reason string) {
	n.t.Helper()
	if end := n.run(launch).next(); end.State != failed || !strings.Contains(end.Reason, reason) {
		n.t.Errorf("got %v, want a failure with %q", end, reason)
	}
}

func TestAVolumeOutlivesItsTasksAndScratchDoesNot(t *testing.T) {
	n := openNode(t)
	mounts := []*messages.Mount{named("data", "var/db"), {Target: "cache", Scratch: true}}
	const count = "ls cache; touch cache/old; echo row >> var/db/rows; wc -l < var/db/rows | tr -d ' '"
	n.run(mounting(1, count, mounts...)).wantEnd(succeeded, "")
	n.equal("files", n.files(1), "var")
	n.must(n.Forget(n.ctx, refs(1)))
	n.run(mounting(1, count, mounts...)).wantEnd(succeeded, "")
	n.equal("the output of two runs", n.output(1), "1\n2\n")
	n.must(n.Prune(n.ctx, refs(1)))

	inside := mounting(2, "cat ../rows", mounts...)
	inside.Dir = "var/db/work"
	inside.Volumes[0].Used = true
	n.run(inside).wantEnd(succeeded, "")
	n.equal("the next task's output", n.output(2), "row\nrow\n")
	if info, err := os.Stat(n.volume(dataVolume)); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the volume is not private: %v, %v", info, err)
	}
}

func TestNoTaskStartsWithoutDataThatShouldExist(t *testing.T) {
	n := openNode(t)
	used := mounting(1, "true", named("data", "db"))
	used.Volumes[0].Used = true
	n.wantFailure(used, "the volume data has lost its data")
	n.wantFailure(mounting(2, "true", named("other", "db")), "assigned without its volume other")
	path := &messages.Mount{Source: &messages.Mount_Path{Path: "/no/such"}, Target: "db"}
	n.wantFailure(mounting(3, "true", path), "the node has no /no/such")
	external := named("photos", "in")
	external.External = true
	n.wantFailure(mounting(4, "true", external), "the external volume photos is missing")
	if made, err := os.ReadDir(n.volume("")); err != nil || len(made) > 0 {
		t.Errorf("the directory of volumes has %v: %v", made, err)
	}

	n.run(mounting(5, "true", named("data", "db"))).wantEnd(succeeded, "")
	photos := t.TempDir()
	n.must(os.Symlink(photos, n.volume("photos")))
	n.run(mounting(6, "touch in/new", external)).wantEnd(succeeded, "")
	_, err := os.Stat(photos + "/new")
	n.must(err)
	names, err := n.ExternalVolumes(n.ctx)
	n.must(err)
	n.equal("external volumes", strings.Join(names, " "), "photos")
}

func TestATemporaryDirectoryKeepsVolumesThatHoldData(t *testing.T) {
	for script, want := range map[string]bool{"true": false, "touch db/row": true} {
		t.Run(script, func(t *testing.T) {
			n := openNode(t)
			n.run(mounting(1, script, named("data", "db"))).wantEnd(succeeded, "")
			n.must(n.Shutdown(n.ctx))
			kept, err := remove.Ephemeral(n.config.Dir, n.volume(""))
			n.must(err)
			_, missing := os.Stat(n.volume(dataVolume) + "/row")
			left, _ := os.ReadDir(n.config.Dir)
			if kept != want || (missing == nil) != want || (len(left) == 1) != want {
				t.Errorf("kept is %t, %v is left, and of the data: %v", kept, left, missing)
			}
		})
	}
}

func TestATaskWaitsForItsVolumeWhileTheKeeperOfADeletedDirectoryStopsItsTasks(t *testing.T) {
	n := newNode(t)
	n.config.Volumes = t.TempDir()
	n.open()
	const slowToSave = "cd db; trap 'sleep 1; echo saved > row; exit' TERM; echo $$; " + loop
	n.run(mounting(1, slowToSave, named("data", "db")))
	n.processes(1, 1)
	n.must(n.Close())
	n.must(os.RemoveAll(n.config.Dir))
	n.open()
	n.run(mounting(2, "cat db/row", named("data", "db"))).wantEnd(succeeded, "")
	n.equal("output", n.output(2), "saved\n")
}
