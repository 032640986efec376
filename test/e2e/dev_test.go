package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/goccy/go-yaml"
)

type adminConfig struct {
	Servers []string
	Token   string
}

func (w *world) admin() adminConfig {
	var config adminConfig
	w.must(yaml.Unmarshal([]byte(strings.Join(w.lines("data/admin.yaml"), "\n")), &config))
	return config
}

func TestDevLeavesTasksOnTerminateAndStopsThemOnInterrupt(t *testing.T) {
	w := newWorld(t)
	w.write("web.yaml", webFile)
	dev := w.dev("web.yaml")
	w.run(0, "wait", "web")
	w.awaitLines("pids", 2)
	dev.signal(syscall.SIGTERM).exits(0).says("keep running")

	dev = w.dev()
	w.expectStatus(status{Name: "web", State: "running", Desired: 2, Running: 2})
	if pids := w.pids(); len(pids) != 6 || !alive(pids[0]) || !alive(pids[3]) {
		t.Fatalf("the tasks were not adopted: %v", pids)
	}
	dev.signal(syscall.SIGINT).exits(0)
	w.awaitDeaths(w.pids())
	if farewells := w.lines("farewells"); len(farewells) != 2 {
		t.Errorf("only the slots %v were stopped gracefully", farewells)
	}

	w.dev()
	w.awaitLines("pids", 4)
	w.run(0, "wait", "web")
}

func TestSecondInterruptKillsDevsTasks(t *testing.T) {
	w := newWorld(t)
	w.write("stubborn.yaml", stubbornFile)
	dev := w.dev("stubborn.yaml")
	w.awaitLines("pids", 1)
	dev.signal(syscall.SIGINT).says("Ctrl-C again").signal(syscall.SIGINT).exits(0)
	w.awaitDeaths(w.pids())
}

func TestRunDetachesAndFollowsThroughRestart(t *testing.T) {
	w := newWorld(t)
	w.write("job.yaml", `troupe: 1
jobs:
  slow:
    command: |
      echo first
      until [ -e gate ]; do echo tick >>ticks; echo "tick $(grep -c '' ticks)"; sleep 0.1; done
      echo last
`)
	dev := w.dev()
	w.start("run", "job.yaml").prints("first").signal(syscall.SIGINT).exits(130).says("troupe logs -f slow",
		"troupe stop slow")

	run := w.start("run", "job.yaml").prints("tick")
	logs := w.start("logs", "slow", "-f").prints("tick")
	dev.signal(syscall.SIGKILL).wait()
	w.write("gate", "")
	w.dev()
	all := w.start("logs", "slow", "-f").exits(0).prints("first\n", "last\n").stdout.String()
	if logs.exits(0).stdout.String() != all {
		t.Errorf("want the whole output, once:\n%s\n%s", all, logs)
	}
	if got := run.exits(0).stdout.String(); strings.Contains(got, "first") || !strings.HasSuffix(all, got) {
		t.Errorf("want an unbroken end of the output:\n%s\n%s", all, run)
	}
}

func TestFollowedEventsAreJSONLines(t *testing.T) {
	w := newWorld(t)
	w.dev()
	events := w.start("events", "-f", "-o", "json")
	w.run(0, "run", "--name", "hello", "--", "true")
	events.prints(`"name":"hello"`)
	first, _, _ := strings.Cut(events.stdout.String(), "\n")
	if !strings.HasPrefix(first, "{") || !strings.HasSuffix(first, "}") {
		t.Errorf("the first line is %q", first)
	}
}

func TestAPINeedsTheCredential(t *testing.T) {
	w := newWorld(t)
	dev := w.dev("--log-level", "trace")
	admin := w.admin()
	for name, want := range map[string]os.FileMode{"data": 0o700, "data/admin.yaml": 0o600} {
		if info, err := os.Stat(w.path(name)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s is %v, %v; want mode %v", name, info, err, want)
		}
	}

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(strings.Join(w.lines("data/ca.pem"), "\n")))
	for _, http2 := range []bool{false, true} {
		transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: http2}
		defer transport.CloseIdleConnections()
		for token, want := range map[string]int{
			"": http.StatusUnauthorized, "guess": http.StatusUnauthorized, admin.Token: http.StatusOK,
		} {
			request, err := http.NewRequest(http.MethodPost,
				"https://"+admin.Servers[0]+"/troupe.v1.TroupeService/ListNodes", strings.NewReader("{}"))
			w.must(err)
			request.Header.Set("Content-Type", "application/json")
			if token != "" {
				request.Header.Set("Authorization", "Bearer "+token)
			}
			response, err := transport.RoundTrip(request)
			w.must(err)
			body, _ := io.ReadAll(response.Body)
			w.must(response.Body.Close())
			if response.StatusCode != want || strings.Contains(string(body), `"n1"`) != (want == http.StatusOK) ||
				(response.ProtoMajor == 2) != http2 {
				t.Errorf("got %s %s %s, want status %d", response.Proto, response.Status, body, want)
			}
		}
	}

	w.env = append(w.env, "TROUPE_CONFIG=", "TROUPE_TOKEN="+admin.Token)
	w.run(0, "nodes").prints("n1")
	dev.signal(syscall.SIGINT).exits(0)
	if strings.Contains(dev.stdout.String()+dev.stderr.String(), admin.Token) {
		t.Error("the token was logged")
	}

	// Without its config, a server makes a new token and refuses the old.
	w.must(os.Remove(w.path("data/admin.yaml")))
	w.dev("--listen", admin.Servers[0])
	w.run(1, "nodes").says("token")
}

func TestAddressInUseChangesNothing(t *testing.T) {
	w := newWorld(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	w.must(err)
	defer taken.Close()
	w.run(2, "dev", "--data-dir", "data", "--listen", taken.Addr().String()).says("is in use", "--listen")
	if _, err := os.Stat(w.path("data")); err == nil {
		t.Error("the data directory was created")
	}
}

func TestUnusableDataDirectoryIsLeftAlone(t *testing.T) {
	w := newWorld(t)
	w.write("newer/format", "troupe data directory, format 3\n")
	w.write("foreign/thesis.tex", "text")
	for dir, complaint := range map[string]string{"newer": "upgrade troupe", "foreign": "not a Troupe data directory"} {
		before := w.files(dir)
		w.run(2, "dev", "--data-dir", dir, "--listen", "127.0.0.1:0").says(complaint)
		w.run(2, "run", "--local", "--data-dir", dir, "--", "true").says(complaint)
		if !maps.Equal(before, w.files(dir)) {
			t.Errorf("%s was changed", dir)
		}
	}
}

func TestDevTakesSettingsFromVariablesAndFile(t *testing.T) {
	w := newWorld(t)
	w.write("dev.yaml", "name: from-file\ncpu: 1\nmemory: 64MiB\nlabel: {zone: a}\n")
	w.env = append(w.env, "TROUPE_CONFIG_FILE=dev.yaml", "TROUPE_CPU=2", "TROUPE_MEMORY=128MiB")
	args := []string{"dev", "--data-dir", "data", "--listen", "127.0.0.1:0"}
	dev := w.start(append(args, "--cpu", "3")...).says("as node from-file with 3 CPU and 128 MiB")
	w.run(0, "nodes").prints("zone=a")
	dev.signal(syscall.SIGINT).exits(0)

	// The name is remembered, and clients follow TROUPE_DATA_DIR.
	w.env = append(w.env, "TROUPE_CONFIG_FILE=", "TROUPE_CONFIG=", "TROUPE_DATA_DIR=data")
	w.start(args...).says("as node from-file")
	nodes := look[[]struct{ Name, State string }](w, "nodes")
	if !slices.Equal(nodes, []struct{ Name, State string }{{"from-file", "ready"}}) {
		t.Errorf("the nodes are %v", nodes)
	}
}
