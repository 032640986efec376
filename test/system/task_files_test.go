//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

func script(l *lab.Lab, name, text string) {
	l.Write(name, "#!/bin/sh -e\n"+text)
	l.Must(os.Chmod(l.Path(name), 0o755))
}

func sh(l *lab.Lab, command string) string {
	return strings.TrimSpace(l.Command("sh", "-ec", command).Start().Exits(0).Stdout.String())
}

// expectFiles compares the names beneath the directories that match a pattern with those wanted.
func expectFiles(l *lab.Lab, pattern, want string) {
	l.T.Helper()
	got := sh(l, "echo $(for d in "+pattern+"; do if [ -d $d ]; then (cd $d; find . -mindepth 1); fi; done | cut -c3- | sort)")
	if got != want {
		l.T.Errorf("%s holds %q, and not %q", pattern, got, want)
	}
}

func expectLines(l *lab.Lab, name string, want ...string) {
	l.T.Helper()
	if got := l.Lines(name); !slices.Equal(got, want) {
		l.T.Errorf("%s has %q, and not %q", name, got, want)
	}
}

// Both tasks end while their agent is dead, so the next one must tell their outputs from their inputs.
func TestAProcessAndAContainerOwnTheirInputsAndTheirOutputsOutliveTheAgent(t *testing.T) {
	l := lab.New(t)
	dockerNodes(l, l.Layer(), "a1")
	l.Write("value", "value")
	l.Run(0, "secret", "set", "key", "value")
	l.Write("data/changed", "sent\n")
	l.Write("data/kept", "sent\n")
	l.Write("shared/starts", "")
	sh(l, "chmod 600 data/changed; chmod 777 shared; chmod 666 shared/starts")
	script(l, "work.sh", `test "$(cat key)" = value
test "$TROUPE_TASK_DIR" = "$PWD"
stat -c '%u:%g %a' work.sh data data/changed >owners
gzip data/changed
echo $TROUPE_SERVICE >>$1/starts
until [ -e $1/go ]; do sleep 0.1; done
touch $1/$TROUPE_SERVICE`)
	const common = `inputs: [./work.sh, ./data], outputs: ["**"], files: {key: {secret: key}}`
	l.Apply(`troupe: 1
jobs:
  process: {command: [./work.sh, $LAB/shared], user: "70:71", ` + common + `}
  container: {image: box, command: [./work.sh, /shared], user: web, volumes: [./shared:/shared], ` + common + `}
`)
	l.Await("both to start", func() bool { return len(l.Lines("shared/starts")) == 2 })
	l.Machine("a1").Kill()
	l.Write("shared/go", "")
	l.Await("both to end", func() bool { return sh(l, "ls shared | wc -l") == "4" })
	l.Machine("a1").Restart()

	for job, driver := range map[string]string{"process": "tasks", "container": "containers"} {
		awaitLast(l, job, "succeeded", "")
		l.Run(0, "results", job, "out")
		expectFiles(l, "out/"+job+"/0/files", "data data/changed.gz owners")
		expectLines(l, "out/"+job+"/0/files/owners", "70:71 755", "70:71 755", "70:71 600")
		expectFiles(l, "a1/"+driver+"/tasks/*/0-*", "data data/changed.gz owners")
	}
	if starts := l.Lines("shared/starts"); len(starts) != 2 {
		t.Errorf("these started: %v", starts)
	}

	script(l, "where.sh", `echo "$PWD has $(ls)"`)
	l.Run(0, "run", "--image", "box", "--send", "./where.sh", "--", "./where.sh").Prints("/troupe/task has where.sh")
	l.Apply(`troupe: 1
jobs:
  below: {image: box, user: web, workdir: /troupe/task/work, command: touch made, outputs: [work/made]}
`)
	l.Run(0, "wait", "below")
}

func TestAFullDiskUnderANodeAndADamagedCacheGiveNoShortInput(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	l.Machine("a1").SmallDisk(48)
	l.Agent("a1", "--cache-size", "40MiB")
	sh(l, "seq 7000000 >huge; seq 3500000 >large; seq 100000 >small")
	compare := func(status int, name string) string {
		return l.Run(status, "run", "--send", name, "--", "cmp", name, l.Path(name)).Stderr.String()
	}
	if said := compare(1, "huge"); !strings.Contains(said, `the node's disk is full: with "huge"`) {
		t.Errorf("the run said: %s", said)
	}
	// There is room for this once, but not for the cache's copy too.
	compare(0, "large")

	compare(0, "small")
	packs, err := filepath.Glob(l.Path("a1/cache/*"))
	l.Must(err)
	for _, pack := range packs {
		sh(l, fmt.Sprintf("printf X | dd of=%s bs=1 seek=9 conv=notrunc", pack))
	}
	compare(0, "small")
	l.Machine("a1").Daemon.Says("a cached input is damaged, and is fetched again")
}

func TestATaskThatFillsItsNodesDiskFailsEvenIfItIgnoresTheError(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	l.Machine("a1").SmallDisk(48)
	l.Agent("a1")
	sh(l, "seq 500000 >in; echo in >list")
	l.Run(1, "run", "--name", "fill", "--each", "list", "--send-item", "--collect", "made", "--results", "out", "--",
		"sh", "-c", `yes "$TROUPE_ITEM" >made 2>/dev/null; true`).Says("the node's disk was full when it ended")
	expectFiles(l, "out/fill/0", "stderr stdout task.json")

	l.Run(0, "rm", "fill")
	awaitNoTaskDirs(l, "a1/tasks")
	l.Run(0, "run", "--name", "copy", "--send", "in", "--collect", "made", "--results", "out", "--", "cp", "in", "made")
	sh(l, "cmp in out/copy/0/files/made")
}

func TestWhatATaskMountsInItsDirectoryIsNeitherCollectedNorRemoved(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	l.Agent("a1")
	l.Write("private/in", "sent\n")
	l.Write("d/in", "sent\n")
	t.Cleanup(func() {
		mounts, _ := filepath.Glob(l.Path("a1/tasks/tasks/*/*/d"))
		for _, mount := range mounts {
			_ = syscall.Unmount(mount, syscall.MNT_DETACH) // the machine may have mounts of its own
		}
	})
	l.Run(1, "run", "--send", "d", "--collect", "**", "--", "mount", "--bind", l.Path("private"), "d").
		Says("it left something mounted at")
	expectLines(l, "private/in", "sent")
}

func TestAnAgentThatIsNotRootCollectsAndRemovesWhatContainersMake(t *testing.T) {
	l := lab.New(t)
	a1 := l.Machine("a1")
	engine := a1.Engine().Start()
	l.Servers("s1")
	engine.Import("box", l.Layer())
	script(l, "unprivileged", `exec setpriv --reuid 80 --regid 80 --clear-groups troupe "$@"`)
	a1.Program = l.Path("unprivileged")
	sh(l, "install -d -o 80 -g 80 a1; chown 80 "+engine.Socket)
	l.Agent("a1", "--docker-host", engine.Socket)

	l.Write("data/in", "sent\n")
	const common = `image: box, inputs: [./data], outputs: [made], restart: {max_attempts: 1}, command: "mkdir -p made/deep; ` +
		`mv data/in made/deep; chmod 700 made made/deep; umask 77; echo made >`
	l.Apply("troupe: 1\njobs:\n  root: {" + common + "scratch\"}\n  web: {user: web, " + common + "scratch\"}\n" +
		"  private: {" + common + "made/private\"}\n")
	for _, job := range []string{"root", "web"} {
		awaitLast(l, job, "succeeded", "")
		l.Run(0, "results", job, "out")
		expectLines(l, "out/"+job+"/0/files/made/deep/in", "sent")
	}
	awaitLast(l, "private", "failed", `"made/private"`)

	l.Run(0, "rm", "root", "web", "private")
	awaitNoTaskDirs(l, "a1/containers")
}

func awaitNoTaskDirs(l *lab.Lab, driver string) {
	l.Await("the directories of tasks to go", func() bool { return sh(l, "ls "+driver+"/tasks") == "" })
}

func TestAServiceGetsItsInputsAsTheyWereSentEachTimeItStarts(t *testing.T) {
	l := lab.New(t)
	dockerNodes(l, l.Layer(), "a1")
	sh(l, "mkdir -m 777 shared")
	script(l, "serve.sh", `test ! -e site/litter
cat site/page >>$1/$TROUPE_SERVICE
echo defaced >site/page
touch site/litter
test $(wc -l <$1/$TROUPE_SERVICE) -gt 1
exec sleep 600`)
	const common = `inputs: [./serve.sh, ./site], stop: {grace: 0s}, update: {min_healthy: 0s}`
	// The first task crashes, and the third is an update.
	for _, want := range [][]string{{"one", "one"}, {"one", "one", "two"}} {
		l.Write("site/page", want[len(want)-1]+"\n")
		l.Apply(`troupe: 1
services:
  process: {command: [./serve.sh, $LAB/shared], user: "70:71", ` + common + `}
  container: {image: box, command: [./serve.sh, /shared], user: web, volumes: [./shared:/shared], ` + common + `}
`)
		for _, name := range []string{"shared/process", "shared/container"} {
			l.Await(name+" to start again", func() bool { return len(l.Lines(name)) >= len(want) })
			expectLines(l, name, want...)
		}
	}
	l.Run(0, "rm", "process", "container")
	awaitNoTaskDirs(l, "a1/tasks")
	awaitNoTaskDirs(l, "a1/containers")
}

func TestAReleasedAgentIsGivenNoTaskWithFiles(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	a1 := l.Machine("a1")
	a1.Program = lab.ReleasedBinary()
	l.Agent("a1")
	l.Write("in", "sent\n")
	l.Write("list", "in\n")
	l.Apply(`troupe: 1
jobs:
  inputs: {command: cat in, inputs: [./in]}
  items: {command: cat in, each: {file: list}, send_item: true}
  outputs: {command: touch made, outputs: [made], completions: 20}
  plain: {command: "true"}
`)
	l.Run(0, "wait", "plain")
	for _, job := range []string{"inputs", "items", "outputs"} {
		awaitWhy(l, job, "too old to send and collect files")
		for _, task := range lab.Look[[]lab.Task](l, "tasks", job) {
			if task.Node != "" {
				t.Errorf("%s has the task %+v", job, task)
			}
		}
	}
	a1.Daemon.Signal(syscall.SIGTERM).Exits(0)
	a1.Program = lab.Binary()
	a1.Restart()
	l.Run(0, "wait", "inputs", "items", "outputs")
}

// The servers keep the records of only the latest 5,000 tasks.
func TestWhatTasksLeaveInTheirDirectoriesStaysUntilTheJobIsRemovedOrExpires(t *testing.T) {
	l := lab.New(t)
	dockerNodes(l, l.Layer(), "a1")
	l.Write("in", "sent\n")
	l.Apply(`troupe: 1
jobs:
  many: {command: echo $TROUPE_SLOT >result.txt, completions: 5300}
  boxed: {image: box, command: mv in result.txt, inputs: [./in]}
`)
	l.Run(0, "wait", "many", "boxed")
	l.Machine("a1").Kill()
	l.Machine("a1").Restart()

	// By the time these have expired, the agent has heard of all that the servers have dropped.
	l.Apply(`troupe: 1
jobs:
  brief: {command: touch brief, keep: 1s}
  brief-boxed: {image: box, command: mv in brief, inputs: [./in], keep: 1s}
`)
	l.Run(0, "wait", "brief", "brief-boxed")
	l.Await("the brief jobs' files to expire", func() bool { return sh(l, "find a1 -name brief") == "" })
	if got := sh(l, "cat a1/tasks/tasks/*/*/result.txt | sort -u | wc -l"); got != "5300" {
		t.Errorf("the results of %s tasks are left", got)
	}
	task := lab.Look[[]lab.Task](l, "tasks", "boxed")[0]
	expectFiles(l, "a1/containers/tasks/*/0-"+task.ID, "result.txt")

	l.Run(0, "rm", "many", "boxed")
	awaitNoTaskDirs(l, "a1/tasks")
	awaitNoTaskDirs(l, "a1/containers")
}
