package e2e

import (
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// devWithServices starts `troupe dev` in a new world, and writes these services to app.yaml.
func devWithServices(t *testing.T, services string) (w *world, daemon *process) {
	w = newWorld(t)
	w.write("app.yaml", "troupe: 1\nservices:"+services)
	return w, w.dev()
}

func TestAnUpdateNeverPutsTwoWritersOnADirectory(t *testing.T) {
	w, _ := devWithServices(t, `
  db:
    command: mkdir lock || echo second writer >>log; trap 'sleep 0.3; rmdir lock; exit' TERM; echo started >>log; sleep 600 & wait
    env: {RELEASE: "${var.release}"}
`)
	apply := func(release string, starts int) {
		w.run(0, "apply", "app.yaml", "--var", "release="+release)
		w.expectLines("log", slices.Repeat([]string{"started"}, starts)...)
	}
	apply("1", 1)
	apply("2", 2)
	w.run(0, "rm", "db", "--no-wait")
	apply("2", 3)
}

func TestAReleaseThatCrashesLateIsRolledBack(t *testing.T) {
	w, _ := devWithServices(t, `
  web:
    command: echo ${var.release} >>started; if [ ${var.release} = bad ]; then sleep 3; exit 1; fi; exec sleep 600
    replicas: 2
    update: {parallelism: 0}
`)
	w.run(0, "apply", "app.yaml", "--var", "release=good", "--wait")
	w.run(1, "apply", "app.yaml", "--var", "release=bad", "--wait").says("rolled back to revision 1")
	w.expectLines("started", "good", "good", "bad")
	w.expectStatus(status{Name: "web", State: "running", Desired: 2, Running: 2})
}

func TestABadValueOfASecretIsRefusedOrRolledBack(t *testing.T) {
	w, _ := devWithServices(t, `
  web: {command: 'echo $P >>seen; test $P = good && exec sleep 600', env: {P: {secret: db}}}
`)
	w.feed("good", 0, "secret", "set", "db")
	w.run(0, "apply", "app.yaml", "--wait")
	w.feed("a\x00b", 2, "secret", "set", "db").says("secret db cannot be the variable P, since it has a zero byte")
	w.feed("wrong", 0, "secret", "set", "db")
	w.run(1, "wait", "web").says("rolled back to revision 1")
	w.expectLines("seen", "good", "wrong", "good")
}

func TestAFailingCheckSaysWhatItPrintedButNoSecret(t *testing.T) {
	w, _ := devWithServices(t, `
  web:
    command: exec sleep 600
    env: {P: {secret: db}}
    health: {command: 'echo "password $P was refused" >&2; exit 3', timeout: 1m, start_period: 1h}
`)
	w.feed("correct-horse", 0, "secret", "set", "db")
	w.run(0, "apply", "app.yaml")
	w.awaitCommand("the check's output", func() bool {
		return strings.Contains(w.run(0, "why", "web").stdout.String(),
			"exited with code 3: password [secret] was refused")
	})
}

func TestAFrozenKeeperFailsNoHealthyTask(t *testing.T) {
	w, daemon := devWithServices(t, `
  web:
    command: echo $PPID >>keeper; exec sleep 600
    health: {command: 'echo >>checks; sleep 0.2', interval: 10ms, timeout: 2s, retries: 1}
`)
	w.run(0, "apply", "app.yaml", "--wait")
	keeper, err := strconv.Atoi(w.lines("keeper")[0])
	w.must(err)
	// The keeper stays frozen until the agent has given up on an answer.
	w.must(syscall.Kill(keeper, syscall.SIGSTOP))
	defer func() { _ = syscall.Kill(keeper, syscall.SIGCONT) }()
	daemon.says("cannot run a health check")
	w.must(syscall.Kill(keeper, syscall.SIGCONT))
	w.awaitLines("checks", len(w.lines("checks"))+2)
	w.expectOneRunningTask("web")
}

func (w *world) expectOneRunningTask(service string) {
	if tasks := look[[]task](w, "tasks", service); len(tasks) != 1 || tasks[0].State != "running" {
		w.fail("the tasks are %+v", tasks)
	}
}

func TestAnAgentThatIsFrozenDuringACheckFailsNoHealthyTask(t *testing.T) {
	w, daemon := devWithServices(t, `
  web:
    command: echo $TROUPE_PORT_HTTP >>port; exec sleep 600
    ports: {http: {}}
    health: {http: /, interval: 10ms, timeout: 2s, retries: 1, start_period: 1h}
`)
	w.run(0, "apply", "app.yaml")
	w.awaitLines("port", 1)

	// The test answers for the task. It freezes the agent during the second check, which gets no answer.
	var checks atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		if checks.Add(1) == 2 {
			_ = daemon.cmd.Process.Signal(syscall.SIGSTOP)
			time.Sleep(3 * time.Second)
			_ = daemon.cmd.Process.Signal(syscall.SIGCONT)
			<-request.Context().Done()
		}
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:"+w.lines("port")[0])
	w.must(err)
	w.must(server.Listener.Close())
	server.Listener = listener
	server.Start()
	defer server.Close()

	daemon.says("its agent was held up")
	w.await("more checks", func() bool { return checks.Load() > 3 })
	w.expectOneRunningTask("web")
}
