package docker

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
)

func TestABinaryVariableNeverReachesTheEngine(t *testing.T) {
	r := newFixture(t)
	for i, value := range []string{"hunter2\x00", "hunter2\xff"} {
		launch := r.launch(uint64(i+1), plain)
		launch.Env = []string{"A=é", "KEY=" + value}
		if reason := r.run(launch).becomes(failure, "variable KEY").Reason; strings.Contains(reason, "hunter2") {
			t.Errorf("the secret is in %q", reason)
		}
	}
	r.engine.do(func() { expect(t, "containers", r.engine.created, "0") })
}

func TestTheReasonOfATaskWithSecretsQuotesNoOutput(t *testing.T) {
	r := newFixture(t)
	launch := r.launch(1, plain)
	launch.Secrets = map[string][]byte{"db": []byte("hunter2")}
	r.run(launch).becomes(running, "")

	// An agent that adopts a task has none of its secrets.
	r.crash()
	r.open()
	task := r.running(1, plain)
	r.engine.only(func(c *container) {
		c.say(2, "sh: hunter2: not found\n")
		c.exit(127)
	})
	expect(t, "reason", task.becomes(failure, "").Reason, "exit code 127")
}

func TestAFileThatTheEngineWouldHideIsRefused(t *testing.T) {
	r := newFixture(t)
	with := func(id uint64, name string) watched {
		launch := r.launch(id, plain)
		launch.Files = []driver.File{{Name: name}}
		return r.run(launch)
	}
	with(1, "/etc/hosts").becomes(failure, "cannot write /etc/hosts: the engine mounts")
	with(2, "/dev/shm/key").becomes(failure, "cannot write /dev/shm/key: the engine mounts")
	with(3, "/devices/etc/hosts").becomes(running, "")
}

func TestASecretIsNeverWrittenIntoAMount(t *testing.T) {
	r := newFixture(t)
	with := func(id uint64, file driver.File) watched {
		// The image's working directory is /app.
		launch := r.launch(id, `container {image: "web" mounts {path: "/srv" target: "/app/data"}}`)
		launch.Files = []driver.File{file}
		return r.run(launch)
	}
	with(1, driver.File{Name: "data/key", Secret: true}).becomes(failure,
		"cannot write /app/data/key: a secret would stay in the volume at /app/data")
	with(2, driver.File{Name: "data/motd"}).becomes(running, "")
	with(3, driver.File{Name: "database.key", Secret: true}).becomes(running, "")
}

func TestALimitThatIsDroppedIsLifted(t *testing.T) {
	r := newFixture(t)
	r.running(1, plain+` resources {cpu_millis: 500 memory_bytes: 8388608 processes: 9}`)
	task := r.running(1, plain)
	var only *container
	r.engine.only(func(c *container) { only = c })
	r.await("the update", func() bool { return only.HostConfig.Memory != 8388608 })
	r.engine.only(func(c *container) {
		expect(t, "limits", c.HostConfig.Limits, "{1152921504606846976 1152921504606846976 0 -1 -1}")
		c.State.OOMKilled = true
		c.exit(137)
	})
	task.becomes(failure, "its node ran out of memory")
}
