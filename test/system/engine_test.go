//go:build system

package system

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

func logOf(l *lab.Lab, name string) string {
	p := l.Run(0, "logs", name, "--no-prefix")
	return p.Stdout.String() + p.Stderr.String()
}

func TestEveryProcessOfAContainerHasItsSignalAndItsGrace(t *testing.T) {
	l := lab.New(t)
	engine := dockerNodes(l, l.Layer(), "a1")[0]
	for image, signal := range map[string]string{"named": "SIGINT", "numbered": "3"} {
		created := engine.Docker("create", "--network", "none", "--stop-signal", signal, "box", "true")
		engine.Docker("commit", created[0], image)
	}
	l.Write("shared/saver.sh",
		`trap "sleep 1; echo saved $1; exit 0" $1; echo ready; while :; do sleep 0.1; done 2>/dev/null`)
	l.Write("shared/entrypoint.sh", `exec "$@"`)
	services := map[string]struct{ keys, signal string }{
		"string":     {`image: box, command: "sh /s/saver.sh TERM; true"`, "TERM"},
		"session":    {`image: box, command: "setsid sh -c 'sh /s/saver.sh TERM; true' & wait"`, "TERM"},
		"entrypoint": {`image: box, entrypoint: '"$@"; true', command: [sh, /s/saver.sh, TERM]`, "TERM"},
		"both":       {`image: box, entrypoint: [sh, /s/entrypoint.sh], command: "sh /s/saver.sh TERM; true"`, "TERM"},
		"given":      {`image: named, command: "sh /s/saver.sh USR1; true", stop: {signal: USR1}, user: web`, "USR1"},
		"named":      {`image: named, command: "sh /s/saver.sh INT; true"`, "INT"},
		"numbered":   {`image: numbered, command: [sh, /s/saver.sh, QUIT]`, "QUIT"},
	}
	file := "troupe: 1\nservices:\n"
	for name, service := range services {
		file += fmt.Sprintf("  %s: {%s, volumes: [./shared:/s]}\n", name, service.keys)
	}
	l.Apply(file)
	for name := range services {
		awaitLog(l, name, "ready")
		l.Run(0, "stop", name)
	}
	for name, service := range services {
		task := awaitLast(l, name, "stopped", "")
		if log := logOf(l, name); !strings.Contains(log, "saved "+service.signal) || *task.ExitCode == 137 {
			t.Errorf("%s ended with code %d, and wrote:\n%s", name, *task.ExitCode, log)
		}
	}
}

func TestAnEnginesShutdownFinishesNoWorkAndRepeatsNone(t *testing.T) {
	l := lab.New(t)
	engine := dockerNodes(l, l.Layer(), "a1")[0]
	l.Write("shared/job.sh",
		`trap "exit $2" TERM; echo >>/s/$1.starts; until [ -e /s/$1.go ]; do sleep 0.1; done; echo finished`)
	l.Apply(`troupe: 1
jobs:
  early: {image: box, command: [sh, /s/job.sh, early, "0"], volumes: [./shared:/s], resources: {cpu: 0.2}}
  polite: {image: box, command: [sh, /s/job.sh, polite, "0"], volumes: [./shared:/s], resources: {cpu: 0.2}}
  rude: {image: box, command: "sh /s/job.sh rude 3", volumes: [./shared:/s], resources: {cpu: 0.2}}
`)
	starts := func(count int, names ...string) {
		for _, name := range names {
			l.Await(fmt.Sprintf("start %d of %s", count, name), func() bool {
				return len(l.Lines("shared/"+name+".starts")) == count
			})
			awaitLast(l, name, "running", "")
		}
	}
	starts(1, "early", "polite", "rude")

	// With the agent down, one job finishes, and then the engine's shutdown ends the others.
	a1 := l.Machine("a1")
	a1.Kill()
	l.Write("shared/early.go", "")
	l.Await("the stand-in to see the first job end", func() bool { return len(engine.Docker("ps", "-aq")) == 2 })
	engine.Stop()
	engine.Start().Import("box", l.Layer())
	a1.Restart()
	awaitLast(l, "early", "succeeded", "")
	starts(2, "polite", "rude")

	engine.Stop()
	engine.Start()
	starts(3, "polite", "rude")

	engine.Docker(append([]string{"stop"}, engine.Docker("ps", "-q")...)...)
	starts(4, "polite", "rude")

	for _, name := range []string{"polite", "rude"} {
		l.Write("shared/"+name+".go", "")
		awaitLast(l, name, "succeeded", "")
		awaitLog(l, name, "finished")
	}
	if count := len(l.Lines("shared/early.starts")); count != 1 {
		t.Errorf("the job that had finished was started %d times", count)
	}
}

func TestAContainerThatLosesAProcessForMemoryFails(t *testing.T) {
	l := lab.New(t)
	dockerNodes(l, l.Layer(), "a1")
	l.Apply(`troupe: 1
jobs:
  pipe: {image: box, command: "dd if=/dev/zero bs=100M count=1 | wc -c", resources: {memory: 32MiB, cpu: 0.5}}
  list: {image: box, command: [sh, -c, "dd if=/dev/zero bs=100M count=1 | wc -c"], resources: {memory: 32MiB, cpu: 0.5}}
  stays: {image: box, command: "dd if=/dev/zero bs=100M count=1; sleep 600", resources: {memory: 32MiB, cpu: 0.5}}
`)
	for _, name := range []string{"pipe", "list", "stays"} {
		awaitLast(l, name, "failed", "more than its 32 MiB of memory")
	}
}

func TestWhatACommandLeavesInAContainerEndsWithIt(t *testing.T) {
	l := lab.New(t)
	engine := dockerNodes(l, l.Layer(), "a1")[0]
	l.Apply(`troupe: 1
services:
  idle: {image: box, command: [sleep, "600"], stop: {grace: 0s}}
`, "--wait")
	container := engine.Docker("ps", "-q")[0]
	sleepers := func(count int) {
		l.Await(fmt.Sprint(count, " sleepers"), func() bool {
			others := func(word string) bool { return word != "777" }
			return len(slices.DeleteFunc(engine.Docker("top", container, "-o", "pid,args"), others)) == count
		})
	}
	const spawn = `n=777; (setsid sleep $n &); (env -i sleep $n &); env -i setsid sleep $n & `
	given := l.Command(lab.Binary(), "exec", "idle", "--", "sh", "-c", spawn+"wait").Start()
	sleepers(3)
	given.Signal(syscall.SIGTERM).Wait()
	sleepers(0)

	l.Run(0, "exec", "idle", "--", "sh", "-c",
		`exec >/dev/null 2>&1; n=777; setsid sleep $n & env -i sleep $n & sleep 0.2`)
	sleepers(0)

	l.Command(lab.Binary(), "exec", "idle", "--", "sleep", "777").Start()
	sleepers(1)
	l.Machine("a1").Kill()
	sleepers(0)
	if running := engine.Docker("ps", "-q"); !slices.Equal(running, []string{container}) {
		t.Errorf("the container %s has become %v", container, running)
	}
}

func TestAKilledLocalRunLeavesNoContainer(t *testing.T) {
	l := lab.New(t)
	m := l.Machine("a1")
	engine := m.Engine().Start().Import("box", l.Layer())
	l.Write("job.yaml", `troupe: 1
jobs:
  nap: {image: box, command: [sleep, "600"], volumes: [{target: /cache, scratch: true}]}
`)
	run := m.Start(lab.Binary(), "run", "--local", "--docker-host", engine.Socket, "job.yaml")
	l.Await("the container", func() bool { return len(engine.Docker("ps", "-q")) == 1 })
	run.Signal(syscall.SIGKILL).Wait()
	l.Await("the container, its scratch and its network to go", func() bool {
		networks := engine.Docker("network", "ls", "-q", "--filter", "label=troupe.owner")
		return len(engine.Docker("ps", "-aq"))+len(engine.Docker("volume", "ls", "-q"))+len(networks) == 0
	})
}

func TestAnImagesVolumeOutlastsItsContainers(t *testing.T) {
	l := lab.New(t)
	engine := dockerNodes(l, l.Layer(), "a1")[0]
	engine.Import("counter", l.Layer(), "VOLUME /data", `ENTRYPOINT ["false"]`,
		`CMD ["sh", "-c", "for d in /data /cache /old; do echo >>$d/n; done; `+
			`echo $(wc -l </data/n) $(wc -l </cache/n) $(wc -l </old/n); exec sleep 600"]`)
	engine.Docker("run", "--rm", "--network", "none", "-v", "theirs:/old", "box", "sh", "-c", "seq 10 >/old/n")
	l.Apply(`troupe: 1
services:
  counter:
    image: counter
    entrypoint: []
    stop: {grace: 0s}
    volumes: [{target: /cache, scratch: true}, {source: theirs, target: /old, external: true}]
`)
	for count := 1; count < 3; count++ {
		awaitLog(l, "counter", fmt.Sprint(count, 1, 10+count))
		l.Run(0, "restart", "counter")
	}
	awaitLog(l, "counter", "3 1 13")
	l.Run(0, "rm", "counter")
	l.Await("only scratch to go", func() bool {
		return len(engine.Docker("ps", "-aq")) == 0 && len(engine.Docker("volume", "ls", "-q")) == 2
	})
}

func TestASecretDoesNotFollowALinkIntoAVolume(t *testing.T) {
	l := lab.New(t)
	engine := dockerNodes(l, l.Layer(), "a1")[0]
	engine.Docker("run", "--name", "linker", "--network", "none", "box", "sh", "-c",
		"mkdir /data; ln -s ../data /etc/app")
	engine.Docker("commit", "--change", "VOLUME /data", "linker", "linked")
	set := l.Command(lab.Binary(), "secret", "set", "key")
	set.Cmd.Stdin = strings.NewReader("sesame")
	set.Start().Exits(0)
	l.Apply(`troupe: 1
jobs:
  inside: {image: linked, command: ["true"], files: {/etc/app/key: {secret: key}}}
  outside: {image: linked, command: [cat, /run/secrets/key], files: {/run/secrets/key: {secret: key}}}
`)
	awaitLast(l, "inside", "failed", "a secret would stay in the volume at /data")
	awaitLast(l, "outside", "succeeded", "")
}

func TestALocalRunRemovesItsEmptyVolumesAndNamesTheOthers(t *testing.T) {
	l := lab.New(t)
	m := l.Machine("a1")
	engine := m.Engine().Start().Import("box", l.Layer(), "VOLUME /data")
	l.Write("job.yaml", `troupe: 1
jobs:
  some: {image: box, command: "[ $TROUPE_SLOT != 1 ] || touch /data/result", completions: 3}
`)
	run := m.Start(lab.Binary(), "run", "--local", "--docker-host", engine.Socket, "job.yaml").Exits(0)
	kept := engine.Docker("volume", "ls", "-q")
	if len(kept) != 1 || !strings.Contains(kept[0], "data-1-") {
		t.Fatalf("the engine has %v", kept)
	}
	run.Says(kept[0])
}
