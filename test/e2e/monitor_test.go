package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// get returns the status and the body, or 0 if nothing answers.
func (c *cluster) get(url, token string) (int, string) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(strings.Join(c.lines("s1/ca.pem"), "\n")))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	defer transport.CloseIdleConnections()
	request, err := http.NewRequest(http.MethodGet, url, nil)
	c.must(err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Client{Transport: transport, Timeout: deadline}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

func (c *cluster) awaitAnswer(url string, want int) {
	c.awaitCommand(fmt.Sprint(want, " from ", url), func() bool {
		got, _ := c.get(url, "")
		return got == want
	})
}

// awaitMetrics returns all of a server's metrics once they have had these lines.
func (c *cluster) awaitMetrics(base, token string, lines ...string) (text string) {
	for _, line := range lines {
		c.awaitCommand(line, func() bool {
			if !strings.Contains(text, "\n"+line+"\n") {
				_, text = c.get(base+"/metrics", token)
			}
			return strings.Contains(text, "\n"+line+"\n")
		})
	}
	return text
}

func TestAClusterCanBeMonitored(t *testing.T) {
	c := newCluster(t, "--log-format", "json")
	base, viewer, joining := "https://"+c.adminOf("s1").Servers[0], c.token("viewer"), c.token("agent")
	agent := c.launch(agentArgs("n1", "--join", joining, "--health-listen", "127.0.0.1:0", "--log-format", "json",
		"--forward-address", ownLoopback())...).says("ready as")
	probes := "http://" +
		regexp.MustCompile(`health checks.*"address":"(.*?)"`).FindStringSubmatch(agent.stderr.String())[1]

	for _, test := range []struct {
		url, token string
		want       int
	}{
		{base + "/metrics", "", http.StatusUnauthorized},
		{base + "/metrics", joining, http.StatusForbidden},
		{base + "/debug/pprof/heap", "", http.StatusUnauthorized},
		{base + "/debug/pprof/heap", viewer, http.StatusForbidden},
		{base + "/debug/pprof/heap", c.adminOf("s1").Token, http.StatusOK},
		{base + "/debug/pprof/cmdline", c.adminOf("s1").Token, http.StatusNotFound},
		{probes + "/metrics", viewer, http.StatusNotFound},
	} {
		if got, body := c.get(test.url, test.token); got != test.want {
			t.Errorf("%s: got %d %.100q, want %d", test.url, got, body, test.want)
		}
	}
	c.awaitAnswer(base+"/readyz", http.StatusOK)
	c.awaitAnswer(probes+"/readyz", http.StatusOK)

	c.write("work.yaml", `troupe: 1
pools: {one: {count: 1}}
services:
  web: {command: sleep 600, replicas: 3, claims: [one], resources: {cpu: 0.5}, ports: {http: {publish: auto}}}
jobs:
  good: {command: "true", completions: 3}
  bad: {command: "false"}
`)
	c.run(0, "apply", "work.yaml")
	metrics := c.awaitMetrics(base, viewer, `troupe_tasks_ended_total{state="succeeded"} 3`,
		`troupe_tasks_ended_total{state="failed"} 1`,
		`troupe_tasks{state="running"} 1`, `troupe_tasks{state="pending"} 2`, `troupe_ballots_waiting 2`,
		`troupe_services_degraded 1`,
		`troupe_services{kind="job",state="failed"} 1`, `troupe_nodes{state="ready"} 1`,
		`troupe_cpu_allocated_cores 0.5`,
		`troupe_placements_total{outcome="committed"} 5`, `troupe_leader 1`, `troupe_scheduler_up 1`)
	for _, name := range []string{
		`store_bytes`, `commit_duration_seconds_sum`, `batch_operations_sum`, `requests_total{outcome="ok"}`,
	} {
		_, rest, _ := strings.Cut(metrics, "\ntroupe_"+name+" ")
		if value, _ := strconv.ParseFloat(strings.SplitN(rest, "\n", 2)[0], 64); value <= 0 {
			t.Errorf("%s is %.20q", name, rest)
		}
	}
	expectDocumented(t, metrics)
	c.run(0, "tree").prints("server ", "─ reconciler-", "default/web")
	c.run(0, "tree", "--node", "n1").prints("─ runner-")
	c.run(1, "tree", "--server", "s9").says(`no server "s9"`)

	agent.says("connections to published ports")
	c.run(0, "rm", "web")
	c.awaitMetrics(base, viewer, `troupe_ballots_waiting 0`, `troupe_tasks_ended_total{state="stopped"} 1`,
		`troupe_tasks{state="running"} 0`)

	c.addServers("s2")
	second := "https://" + c.adminOf("s2").Servers[0]
	c.awaitAnswer(second+"/readyz", http.StatusOK)
	text := c.awaitMetrics(second, viewer, "troupe_leader 0", "troupe_has_leader 1")
	if strings.Contains(text, "troupe_nodes") {
		t.Error("a follower reports the cluster's nodes, which a sum would count twice")
	}
	c.run(0, "tree", "--server", "s2").prints("─ replica")

	c.kill("s1")
	for _, survivor := range []string{second, probes} {
		c.awaitAnswer(survivor+"/readyz", http.StatusServiceUnavailable)
		c.awaitAnswer(survivor+"/healthz", http.StatusOK)
	}
	c.awaitMetrics(second, viewer, "troupe_has_leader 0")

	agent.signal(syscall.SIGTERM).exits(0)
	refused := c.run(2, "agent", "--data-dir", "s2", "--log-format", "json").says(`"@level":"error"`)
	for line := range strings.Lines(c.daemons["s1"].stderr.String() + agent.stderr.String() + refused.stderr.String()) {
		var entry map[string]json.RawMessage
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry["@message"] == nil {
			t.Errorf("this line of the log is not JSON with a message: %s", line)
		}
		if address := entry["address"]; address != nil && address[0] != '"' {
			t.Errorf("the address in this line of the log is not text: %s", line)
		}
	}
}

// expectDocumented checks that what the alerts and the manual name is served, and that the manual has all that is.
func expectDocumented(t *testing.T, metrics string) {
	read := func(path string) string {
		text, err := os.ReadFile("../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	manual, alerts := read("docs/monitoring.md"), read("deploy/alerts.yml")
	named := regexp.MustCompile(`\b(troupe_\w+)(?:\{(\w+=".*?")\})?`).FindAllStringSubmatch(alerts+manual, -1)
	if !strings.Contains(alerts, named[0][0]) {
		t.Fatal("the alerts name no metric")
	}
	for _, use := range named {
		series := `(?m)^(# TYPE )?` + use[1] + `[ {]`
		if use[2] != "" {
			series = `(?m)^` + use[1] + `\{.*` + regexp.QuoteMeta(strings.ReplaceAll(use[2], " ", ""))
		}
		if !regexp.MustCompile(series).MatchString(metrics) {
			t.Errorf("%s is not served", use[0])
		}
	}
	for _, served := range regexp.MustCompile(`# TYPE (troupe_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(manual, "`"+served[1]+"`") {
			t.Errorf("docs/monitoring.md does not have %s", served[1])
		}
	}
}
