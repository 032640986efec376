//go:build system

package system

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/test/internal/lab"
)

// traffic is constant load, on new connections and on kept ones.
type traffic struct {
	mutex    sync.Mutex
	answers  map[string]int
	failures []error
	stop     func()
}

func startTraffic(machines ...*lab.Machine) *traffic {
	const limit, pause = 5 * time.Minute, 10 * time.Millisecond
	load, over, end := &traffic{answers: map[string]int{}}, make(chan struct{}), time.Now().Add(limit)
	var callers sync.WaitGroup
	for _, m := range machines {
		for _, fresh := range []bool{true, false} {
			transport := &http.Transport{DisableKeepAlives: fresh}
			client := &http.Client{Transport: transport, Timeout: 30 * time.Second}
			callers.Go(func() {
				defer transport.CloseIdleConnections()
				for time.Now().Before(end) {
					load.note(fetch(client, "http://"+m.Address+":8080/"))
					select {
					case <-over:
						return
					case <-time.After(pause):
					}
				}
			})
		}
	}
	load.stop = sync.OnceFunc(func() {
		close(over)
		callers.Wait()
	})
	return load
}

func fetch(client *http.Client, url string) (string, error) {
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return strings.TrimSpace(string(body)), err
}

func (load *traffic) note(answer string, err error) {
	load.mutex.Lock()
	defer load.mutex.Unlock()
	if err != nil {
		load.failures = append(load.failures, err)
	} else {
		load.answers[answer]++
	}
}

// buildWebapp links it statically, so that an image needs nothing else.
func buildWebapp(l *lab.Lab) string {
	path := l.Path("bin/webapp")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "../../examples/webapp")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	if err != nil {
		l.Must(fmt.Errorf("%w: %s", err, output))
	}
	return path
}

func runningTasks(l *lab.Lab, name string) []lab.Task {
	return slices.DeleteFunc(lab.Look[[]lab.Task](l, "tasks", name), func(task lab.Task) bool {
		return task.State != "running"
	})
}

func TestWebappOfProcessesLosesNoRequest(t *testing.T) {
	l := lab.New(t)
	buildWebapp(l)
	l.Env = append(l.Env, "PATH="+l.Path("bin")+":"+os.Getenv("PATH"))
	l.Servers("s1")
	l.Agent("a1")
	l.Agent("a2")
	exerciseWebapp(t, l)
}

func TestWebappOfContainersLosesNoRequest(t *testing.T) {
	l := lab.New(t)
	dockerNodes(l, l.Layer(buildWebapp(l)), "a1", "a2")
	exerciseWebapp(t, l, "    command:", "    image: box\n    command:", "localhost:8080", "web.default.troupe:8080")
}

// exerciseWebapp takes pairs of texts to replace in the example.
func exerciseWebapp(t *testing.T, l *lab.Lab, edits ...string) {
	example, err := os.ReadFile("../../examples/webapp/troupe.yaml")
	l.Must(err)
	// The example is edited in three ways: the load comes from outside, its open connections would delay every stop,
	// and the nightly job must run sooner.
	edits = append(edits, "replicas: 3", "replicas: 3\n    stop: {drain: 500ms}",
		"{publish: 8080}", "{publish: 8080, scope: public}", "0 3 * * *", "@every 5s")
	l.Write("webapp.yaml", strings.NewReplacer(edits...).Replace(string(example)))
	apply := func(status int, version string) string {
		return l.Run(status, "apply", "webapp.yaml", "--var", "version="+version, "--wait").Stderr.String()
	}
	apply(0, "1")
	load := startTraffic(l.Machine("a1"), l.Machine("a2"))
	defer load.stop()

	if progress := apply(0, "2"); !strings.Contains(progress, "of 3 updated") {
		t.Errorf("the update showed no progress: %q", progress)
	}
	l.Run(0, "node", "drain", "a1", "--wait")
	healthy := runningTasks(l, "web")
	if len(healthy) != 3 || slices.ContainsFunc(healthy, func(task lab.Task) bool { return task.Node != "a2" }) {
		t.Errorf("after the drain: %+v", healthy)
	}

	reason := apply(1, "broken")
	if !strings.Contains(reason, "rolled back to revision 2") || !strings.Contains(reason, "GET /healthz: status 503") {
		t.Errorf("the broken update said: %q", reason)
	}
	now := runningTasks(l, "web")
	if !slices.EqualFunc(now, healthy, func(a, b lab.Task) bool {
		return a.ID == b.ID && a.Restarts == b.Restarts
	}) {
		t.Errorf("the broken update turned %+v into %+v", healthy, now)
	}
	l.Run(0, "revisions", "web").Prints("back to 2 after a failed update")
	// The file's other services change with it, but a rollback that is over is no failure of theirs.
	apply(0, "2")
	awaitLog(l, "report", "version 2 on a2")

	load.stop()
	t.Logf("answers: %v", load.answers)
	if len(load.failures) > 0 {
		t.Errorf("%d requests failed, the first with: %v", len(load.failures), load.failures[0])
	}
	want := []string{"version 1 on a1", "version 1 on a2", "version 2 on a1", "version 2 on a2"}
	if got := slices.Sorted(maps.Keys(load.answers)); !slices.Equal(got, want) {
		t.Errorf("the answers were %v", load.answers)
	}
}
