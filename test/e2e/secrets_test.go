package e2e

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func (w *world) feed(input string, status int, args ...string) *process {
	p := w.command(args...)
	p.cmd.Stdin = strings.NewReader(input)
	return p.start().exits(status)
}

// holders returns the regular files beneath a path that contain a text.
func (w *world) holders(text, dir string) (paths []string) {
	for path := range w.files(dir) {
		if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) { // One that has gone holds nothing.
			paths = append(paths, path)
		}
	}
	return paths
}

func (w *world) expectLines(name string, want ...string) {
	w.awaitLines(name, len(want))
	if got := w.lines(name); !slices.Equal(got, want) {
		w.fail("%s has %q, want %q", name, got, want)
	}
}

func TestASecretReachesItsTasksAndNothingElse(t *testing.T) {
	const value = "correct-horse-battery"
	c := newCluster(t)
	c.addAgents("a1")
	c.applyFile(`troupe: 1
services:
  web:
    command: echo "$PASSWORD" >>$WORLD/seen; exec sleep 600
    env: {PASSWORD: {secret: db}, PLAIN: in-the-clear}
jobs:
  once:
    command: cat keys/db >>$WORLD/filed; ls -lL keys/db | cut -c1-10 >>$WORLD/filed
    files: {keys/db: {secret: db}}
`)
	c.awaitReason("web", "secret db does not exist")
	c.feed(value+"\n", 0, "secret", "set", "db").Prints("secret db created")
	c.run(0, "wait", "web", "once")
	c.expectLines("seen", value)
	c.expectLines("filed", value, "-rw-------")
	c.feed(value+"\n", 0, "secret", "set", "db").Prints("unchanged")
	c.run(1, "secret", "rm", "db").says("used by once, web")
	c.feed("x", 1, "secret", "set", "db", "--config", c.viewerConfig())

	c.addServers("s2")
	_, followers := c.leader()
	c.feed("relayed", 0, "secret", "set", "other", c.via(followers...)).Prints("created")
	c.run(0, "secret", "rm", "other", c.via(followers...))
	c.feed(value, 0, "exec", "web", c.via(followers...), "--", "sh", "-c", `test "$(cat)" = "$PASSWORD"`)
	c.run(0, "backup", "backup").says("secrets.key")
	for _, look := range []string{"secret ls", "status web", "tasks", "events", "plan applied.yaml"} {
		c.run(0, append(strings.Fields(look), "-o", "json")...)
	}
	for _, p := range c.started {
		if strings.Contains(p.stdout.String()+p.stderr.String(), value) {
			t.Errorf("the secret shows in %s", p)
		}
	}
	for _, path := range []string{"s1", "s2", "a1", "backup"} {
		c.await("a plain value in "+path, func() bool { return len(c.holders("in-the-clear", path)) > 0 })
		if paths := c.holders(value, path); len(paths) > 0 {
			t.Errorf("the secret is in %v", paths)
		}
	}

	// The key of the server that joined opens the backup.
	c.kill("s1", "s2")
	c.run(2, "restore", "backup", "--data-dir", "s3").says("--secrets-key")
	c.write("other.key", strings.Repeat("ab", 32))
	c.run(2, "restore", "backup", "--data-dir", "s3", "--secrets-key", "other.key").says("is not the key")
	c.run(0, "restore", "backup", "--data-dir", "s3", "--secrets-key", "s2/pki/secrets.key")
	c.serveRestored("s3")
	c.applyFile(`troupe: 1
jobs:
  later: {command: 'echo "$P" >$WORLD/restored', env: {P: {secret: db}}, placement: {node: s3}}
`, "--wait")
	c.expectLines("restored", value)
}

func TestASecretWhoseKeyIsLostIsSetAgain(t *testing.T) {
	c := newCluster(t)
	c.feed("lost", 0, "secret", "set", "db")
	c.run(0, "backup", "backup")
	c.kill("s1")
	c.run(0, "restore", "backup", "--data-dir", "s2", "--without-secrets")
	c.serveRestored("s2")
	c.run(0, "secret", "ls").Prints("unreadable")
	c.applyFile("troupe: 1\njobs:\n  once: {command: 'echo $P >$WORLD/seen', env: {P: {secret: db}}}\n")
	c.awaitReason("once", "cannot read secret db")
	c.feed("found", 0, "secret", "set", "db")
	c.run(0, "wait", "once")
	c.expectLines("seen", "found")
}

func (c *cluster) serveRestored(name string) {
	c.env = append(c.env, "TROUPE_CONFIG="+c.path(name+"/admin.yaml"))
	c.launch(c.serverArgs(name, "--agent")...)
	c.awaitAdmin(name, 0)
}

func (c *cluster) awaitReason(name, text string) {
	c.awaitCommand(name+" to wait because "+text, func() bool {
		return strings.Contains(c.run(0, "why", name).stdout.String(), text)
	})
}

func (c *cluster) viewerConfig() string {
	c.write("viewer.yaml", "token: "+c.token("viewer")+"\n")
	return "viewer.yaml"
}

func TestAChangedFileOrSecretRollsOnlyItsUsers(t *testing.T) {
	w := newWorld(t)
	w.dev()
	w.write("web.conf", "one\n")
	w.write("app.yaml", `troupe: 1
services:
  web: {command: 'cat "$TROUPE_TASK_DIR/web.conf" >>web; exec sleep 600', files: {web.conf: {from: ./web.conf}}, update: &quick {min_healthy: 0}}
  api: {command: 'echo $MODE >>api; exec sleep 600', env: {MODE: "${var.mode}"}, update: *quick}
  db: {command: 'echo $P >>db; exec sleep 600', env: {P: {secret: db}}, update: *quick}
jobs:
  seed: {command: 'echo $P >>seed', env: {P: {secret: db}}}
`)
	w.feed("first", 0, "secret", "set", "db")
	w.run(0, "apply", "app.yaml", "--var", "mode=a", "--wait")
	w.write("web.conf", "two\n")
	w.run(0, "plan", "app.yaml", "--var", "mode=b").Prints("files.web.conf", "env.MODE")
	w.run(0, "apply", "app.yaml", "--var", "mode=b", "--wait")
	w.expectLines("db", "first")
	w.feed("second", 0, "secret", "set", "db").Prints("updated; rolling db\n")
	w.run(0, "wait", "db")
	again := w.run(0, "apply", "app.yaml", "--var", "mode=b", "--wait")
	if said := again.stdout.String() + again.stderr.String(); strings.Count(said, "unchanged") != 4 {
		t.Errorf("the second apply said %s", said)
	}
	if plan := w.run(0, "plan", "app.yaml", "--var", "mode=b").stdout.String(); strings.Contains(plan, "secrets") {
		t.Errorf("the plan of an unchanged file is %s", plan)
	}
	w.expectLines("web", "one", "two")
	w.expectLines("api", "a", "b")
	w.expectLines("db", "first", "second")
	w.expectLines("seed", "first")
}

func TestPlanShowsAWaitForASecretUnlessTheFileSuppliesIt(t *testing.T) {
	w := newWorld(t)
	w.dev()
	w.write("app.yaml", "troupe: 1\nservices:\n  web: {command: sleep 600, replicas: 2, env: {P: {secret: db}}}\n")
	w.run(0, "plan", "app.yaml").Prints("2 slots would wait", "secret db does not exist")

	w.write("db.txt", "hunter2")
	w.write("compose.yaml", "services:\n  web: {image: web, secrets: [db]}\nsecrets:\n  db: {file: db.txt}\n")
	if plan := w.run(0, "plan", "compose.yaml").stdout.String(); strings.Contains(plan, "does not exist") {
		t.Errorf("the plan of a file that supplies its secret is %s", plan)
	}

	w.feed("hunter2", 0, "secret", "set", "db")
	w.run(0, "plan", "app.yaml").Prints("2 tasks would be placed")
}

func TestARestartedAgentAdoptsATaskWithSecretsAndGetsThemAgain(t *testing.T) {
	w := newWorld(t)
	first := w.dev()
	w.feed("kept", 0, "secret", "set", "db")
	w.write("app.yaml",
		"troupe: 1\nservices:\n  web: {command: 'echo $P >>seen; echo $$ >>pids; exec sleep 600', env: {P: {secret: "+
			"db}}}\n")
	w.run(0, "apply", "app.yaml", "--wait")
	w.awaitLines("pids", 1)
	first.signal(syscall.SIGKILL).wait()
	w.dev()
	w.run(0, "exec", "web", "--", "sh", "-c", "echo $P").Prints("kept\n")
	w.expectLines("seen", "kept")
	w.must(syscall.Kill(w.pids()[0], syscall.SIGKILL))
	w.expectLines("seen", "kept", "kept")
}
