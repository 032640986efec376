package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestLogsSelectsAnItemATaskOrATime(t *testing.T) {
	w := newWorld(t)
	w.dev()
	w.write("list", "a\nb c\nd\n")
	w.run(0, "run", "-q", "--name", "j", "--each", "list", "--retries", "1", "--", "sh", "-c",
		`printf '%s:%s' "$TROUPE_ITEM" "$TROUPE_ATTEMPT"; [ "$TROUPE_ITEM$TROUPE_ATTEMPT" != d1 ] && echo err >&2`)

	exact := w.run(0, "logs", "j", "--no-prefix").printed("a:1b c:1d:2")
	if got := exact.stderr.String(); got != "err\nerr\nerr\n" {
		t.Errorf("standard error has %q", got)
	}
	w.run(0, "logs", "j", "--no-prefix", "--item", "b c").printed("b c:1")
	w.run(0, "logs", "j", "--tag", "--slot", "0").printed("a\ta:1\n")
	w.run(0, "logs", "j", "--item", "d").prints("d:1\n", "d:2\n", "err\n").neverPrinted("a:1")
	w.run(0, "logs", "j", "--line-buffer").prints("d:1\n", "a:1\n").neverPrinted("|")
	for _, task := range look[[]task](w, "tasks", "j") {
		if task.Item == "d" && task.Attempt == 1 {
			w.run(0, "logs", "j", "--task", task.ID).printed("d:1\n")
		}
	}
	w.run(0, "logs", "j", "--since", "1h").prints("j/0 | a:1\n")
	w.run(0, "logs", "j", "--since", time.Now().Add(time.Hour).Format(time.RFC3339)).printed("")

	w.run(1, "logs", "j", "--item", "e").says(`j has no item "e"`)
	w.run(1, "logs", "j", "--slot", "3", "--no-prefix").says("j has no slot 3")
	w.run(1, "logs", "j", "--task", "99").says("neither output nor a record of task 99")
	w.run(2, "logs", "j", "--slot", "1", "--item", "a").says("--slot cannot go with --item")
	w.run(2, "logs", "j", "--since", "lately").says("a duration such as 10m")
	w.run(2, "logs", "j", "-k", "--tail", "1").says("--keep-order cannot go with --tail")
}

func TestLogsFailsForOutputThatIsGone(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	c.applyFile("troupe: 1\njobs:\n  brief: {command: echo hi, keep: 100ms}\n  kept: {command: echo hi}\n", "--wait")
	c.awaitCommand("the expiry", func() bool { return c.start("logs", "brief").wait().stdout.String() == "" })
	c.run(1, "logs", "brief").says("expired")
	c.run(1, "logs", "brief", "--no-prefix").says("expired")

	c.kill("a1")
	c.run(0, "node", "rm", "a1")
	c.run(1, "logs", "kept").says("output from node a1 is missing")
	c.run(1, "logs", "kept", "--no-prefix").says("slot 0 is missing")
}

func TestLogsFailsForALogThatHasLostItsEnd(t *testing.T) {
	w := newWorld(t)
	w.run(0, "run", "--local", "--data-dir", "state", "--name", "j", "--completions", "2", "--concurrency", "1", "--",
		"sh", "-c", "echo one; printf two >&2")
	logs := []string{"logs", "j", "--data-dir", "state"}
	w.run(0, logs...)
	segments, err := filepath.Glob(w.path("state/tasks/output/*/*.seg"))
	w.must(err)
	log, err := os.ReadFile(segments[0])
	w.must(err)
	w.must(os.Truncate(segments[0], int64(bytes.LastIndex(log, []byte("one")))))

	w.run(1, logs...).prints("j/0 | one\n").says("the output of slot 1 is missing")
	w.run(1, append(logs, "--slot", "1")...).says("the output of slot 1 is missing")
	w.run(0, append(logs, "--slot", "0")...)
	w.run(0, append(logs, "--tail", "1")...)
}

func TestALocalRunThatIsOverCanBeRead(t *testing.T) {
	w := newWorld(t)
	w.write("list", "a\nb\nc\n")
	run := []string{
		"run", "--local", "--data-dir", "state", "--name", "j", "--each", "list", "--concurrency", "1", "--", "sh", "-c",
		`echo "$TROUPE_ITEM" | tee -a started; [ "$TROUPE_ITEM" = a ] || until [ -e go ]; do sleep 0.05; done`,
	}
	read := func(status int, args ...string) *process {
		return w.run(status, append(args, "--data-dir", "state")...)
	}
	read(2, "status").says("state holds no run")

	p := w.start(run...).prints("j/1 | b")
	read(1, "status").says("still going", "--config state/admin.yaml")
	w.run(0, "status", "--config", "state/admin.yaml").prints("running")
	p.signal(syscall.SIGINT).exits(130)

	// Two of the slots have yet to run, and could.
	w.write("go", "")
	stored := func() map[string]string {
		files := w.files("state")
		maps.DeleteFunc(files, func(path, _ string) bool { return strings.Contains(path, "/etcd/") })
		return files
	}
	filesBefore, tasksBefore := stored(), read(0, "tasks", "-o", "json").stdout.String()
	if got := look[status](w, "status", "j", "--data-dir", "state"); got.Succeeded != 1 || got.Desired != 3 {
		t.Errorf("the status is %+v", got)
	}
	read(0, "logs", "j").printed("j/0 | a\nj/1 | b\n").says("did not finish")
	read(1, "results", "j", "out")
	read(2, "logs", "j", "-f").says("--follow cannot go with --data-dir")
	read(0, "tasks", "-o", "json").printed(tasksBefore)
	if got := fmt.Sprint(w.lines("started"), w.lines("out/j/0/stdout")); got != "[a b] [a]" {
		t.Errorf("the tasks that have started, and the first one's result: %s", got)
	}
	if after := stored(); !maps.Equal(filesBefore, after) {
		t.Errorf("reading changed the files from\n%v\nto\n%v", filesBefore, after)
	}

	w.run(0, run...)
	read(0, "logs", "j", "--no-prefix").printed("a\nb\nc\n")
	read(0, "logs", "j", "--item", "c").printed("c\n")
	read(0, "results", "j", "out")
}
