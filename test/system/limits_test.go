//go:build system

package system

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
	"github.com/troupe/troupe/test/internal/lab"
)

// These caps only detect unbounded growth, and are not performance targets. The time is CPU time.
const (
	memoryCap = 1536 << 20
	timeCap   = 10 * time.Second
)

func TestFilesPastALimitAreRefusedCheaply(t *testing.T) {
	l := lab.New(t)
	const head, job = "troupe: 1\n", "troupe: 1\njobs:\n  j:\n    command: x\n"
	laughs := head + "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 30 {
		laughs += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	var items, services strings.Builder
	for i := range 1_000_001 {
		fmt.Fprintln(&items, i)
	}
	for i := range 10_001 {
		fmt.Fprintf(&services, "  s%d: {command: x}\n", i)
	}
	l.Write("items.txt", items.String())
	for _, c := range []struct{ text, refusal string }{
		{head + strings.Repeat("#", 16<<20), "the limit is 16 MiB"},
		{head + "x-a: " + strings.Repeat("[", 1<<20), "nested more than 32 deep"},
		{head + "x-a:\n" + strings.Repeat("- ", 1<<20), "nested more than 32 deep"},
		{strings.Repeat("[", 9000) + strings.Repeat("]", 9000), "nested more than 32 deep"},
		{laughs, "expand the file to more than 64 MiB"},
		{head + "x-a: [" + strings.Repeat("a,", 4<<20) + "]", "more than 2000000 values"},
		{head + "x-a:\n" + strings.Repeat(strings.Repeat("- ", 29)+"a\n", 250_000), "more than 2000000 values"},
		{job + "    completions: 1000001", "the limit of 1000000"},
		{job + "    each: {file: items.txt}", "more than 1000000 items"},
		{job + "    each: {file: /dev/zero}", "the limit is 63 MiB"},
		{job + "    each: [" + strings.Repeat("a", 16<<10+1) + "]", "the limit is 16384"},
		{job + "    env: {A: " + strings.Repeat("a", 512<<10) + "}", "KiB"},
		{head + "services:\n" + services.String(), "at most 10000 services"},
	} {
		l.Write("job.yaml", c.text)
		p := l.Command("sh", "-c", fmt.Sprintf("ulimit -d %d; ulimit -t %d; exec troupe validate job.yaml",
			memoryCap>>10, timeCap/time.Second))
		p.Start().Exits(2).Says(c.refusal)
	}
}

func peakMemory(l *lab.Lab, m *lab.Machine) (bytes int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.Daemon.Cmd.Process.Pid))
	l.Must(err)
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(line, &bytes)
	l.Must(err)
	return bytes << 10
}

// caller makes each call once, on a connection of its own.
type caller struct {
	http.Client
	token string
}

func (c *caller) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set("Authorization", "Bearer "+c.token)
	return c.Client.Do(request)
}

func trusting(l *lab.Lab, token string) *tls.Config {
	parsed, err := pki.ParseToken(token)
	l.Must(err)
	return pki.ClientTLS(parsed.CA)
}

func callerOf(l *lab.Lab, server *lab.Machine, token string) messagesconnect.TroupeServiceClient {
	transport := &http.Transport{TLSClientConfig: trusting(l, token), ForceAttemptHTTP2: true}
	l.T.Cleanup(transport.CloseIdleConnections)
	return messagesconnect.NewTroupeServiceClient(&caller{
		http.Client{Transport: transport}, token,
	}, "https://"+server.Address+":"+lab.Port)
}

func TestAFloodOfLargeWritesIsShedInBoundedMemory(t *testing.T) {
	const writers, mebibytes = 16, 48
	l := lab.New(t)
	server := l.Servers("s1")[0]
	l.Agent("a1")
	checkCanaries := startCanaries(l)

	// A request that gets in is refused for its size only once it has been decoded.
	request := &messages.ApplyRequest{AppliedBy: strings.Repeat("x", mebibytes<<20)}
	var flood sync.WaitGroup
	var shed, admitted atomic.Int64
	for range writers {
		client := callerOf(l, server, server.Token())
		flood.Go(func() {
			switch _, err := client.Apply(t.Context(), request); {
			case connect.CodeOf(err) == connect.CodeResourceExhausted && strings.Contains(err.Error(), "try again"):
				shed.Add(1)
			case connect.CodeOf(err) == connect.CodeInvalidArgument:
				admitted.Add(1)
			default:
				t.Errorf("a large write got %v", err)
			}
		})
	}
	l.Run(0, "run", "--", "echo", "meanwhile").Prints("meanwhile")
	flood.Wait()
	peak := peakMemory(l, server)
	t.Logf("%d were shed and %d admitted, with a peak of %d MiB", shed.Load(), admitted.Load(), peak>>20)
	if shed.Load() == 0 || admitted.Load() == 0 || peak > memoryCap {
		t.Error("want some of each, within the cap")
	}
	checkCanaries()
}

func TestAnonymousCallersAndViewersKeepNobodyOut(t *testing.T) {
	const files, viewers = 512, 512 / 16
	l := lab.New(t)
	server := l.Servers("s1")[0]
	agent := l.Agent("a1")
	server.Kill()
	server.Daemon = server.Start("sh", "-c",
		fmt.Sprintf("ulimit -n %d; exec troupe server --data-dir s1", files)).Says("ready at")

	token := strings.TrimSpace(l.Run(0, "token", "create", "--role", "viewer").Stdout.String())
	for i := range viewers + 1 {
		_, err := callerOf(l, server, token).ListNodes(t.Context(), &messages.ListNodesRequest{})
		full := connect.CodeOf(err) == connect.CodeResourceExhausted &&
			strings.Contains(err.Error(), "32 connections from viewers")
		if i < viewers && err != nil || i == viewers && !full {
			t.Fatalf("viewer %d got %v", i+1, err)
		}
	}
	for range 2 * files {
		silent, err := net.Dial("tcp", server.Address+":"+lab.Port)
		l.Must(err)
		defer silent.Close()
	}

	agent.Kill()
	agent.Restart().Says("ready")
	l.Run(0, "run", "--", "echo", "served").Prints("served")
	if text := server.Daemon.Stderr.String(); strings.Contains(text, "too many open files") {
		t.Error("the server ran out of files")
	}
}

func TestSlowReadersAndAFrozenAgentHoldUpNobody(t *testing.T) {
	l := lab.New(t)
	l.ServerFlags = []string{"--node-timeout", "2m"}
	server := l.Servers("s1")[0]
	frozen := l.Agent("a1", "--label", "slow=yes")
	l.Agent("a2")
	l.Apply(`troupe: 1
services:
  loud: {global: true, command: 'head -c 3000000 /dev/zero | tr "\0" x | fold -w 1000; echo; echo done; exec sleep 900'}
`, "--wait")

	// These take the first answer, and then never read again.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for range 4 {
		client := l.Client(server)
		_, err := client.Logs(ctx, &messages.LogsRequest{Name: "loud", Follow: true})
		l.Must(err)
	}
	for _, args := range [][]string{{"events", "-f"}, {"logs", "-f", "loud"}} {
		watcher := l.Machine("desktop").Command(lab.Binary(), args...).Start()
		l.Await("a watcher's first line", func() bool { return watcher.Stdout.String() != "" })
		watcher.Signal(syscall.SIGSTOP)
	}
	frozen.Daemon.Signal(syscall.SIGSTOP)

	// More is sent to the frozen agent than its socket holds.
	text := "troupe: 1\nservices:\n"
	for i := range 30 {
		text += fmt.Sprintf(
			"  stuck%d: {command: 'true', env: {A: %s}, placement: {constraints: ['labels.slow == yes']}}\n", i,
			strings.Repeat("a", 400_000))
	}
	l.Apply(text)
	l.Apply(
		"troupe: 1\njobs:\n  quick: {completions: 20, command: echo quick, placement: {constraints: ['labels.slow != "+
			"yes']}}\n", "--wait")
	l.Run(0, "logs", "quick").Prints("quick")
	if tasks := lab.Look[[]lab.Task](l, "tasks", "stuck29"); len(tasks) != 1 || tasks[0].State != "assigned" {
		t.Errorf("want a task that waits for the frozen agent, and got %+v", tasks)
	}
}
