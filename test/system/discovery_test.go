//go:build system

package system

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/test/internal/echo"
	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/program"
)

// underLoad keeps asking the addresses while change runs, and fails the test if any request does.
// Check, if set, is called before each request, and returns what judges its answer.
func underLoad(l *lab.Lab, addresses []string, check func() func(answer string), change func()) {
	var clients sync.WaitGroup
	var over atomic.Bool
	var answers atomic.Int64
	defer clients.Wait()
	defer over.Store(true)
	for _, address := range addresses {
		l.Await("an answer from "+address, func() bool {
			_, err := echo.Ask("tcp", address, program.Deadline)
			return err == nil
		})
	}
	for _, address := range slices.Repeat(addresses, 2) {
		clients.Go(func() {
			for end := time.Now().Add(2 * program.Deadline); !over.Load() && time.Now().Before(end); <-time.After(10 * time.Millisecond) {
				judge := func(string) {}
				if check != nil {
					judge = check()
				}
				answer, err := echo.Ask("tcp", address, program.Deadline)
				if err != nil || answer == "" {
					l.T.Errorf("after %d answers, %s gave %q and %v", answers.Load(), address, answer, err)
					return
				}
				judge(answer)
				answers.Add(1)
			}
		})
	}
	change()
	before := answers.Load()
	l.Await("answers after the change", func() bool { return l.T.Failed() || answers.Load() > before+20 })
	l.T.Logf("%d requests were answered", answers.Load())
}

func TestATaskLeavesDiscoveryBeforeItIsSignalledAndNoRequestFails(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	addresses := []string{l.Agent("a1").Address + ":8080", l.Agent("a2").Address + ":8080"}
	l.Write("signalled/.keep", "")
	web := func(env string) string {
		return fmt.Sprintf("troupe: 1\nservices:\n  web: {command: %s, replicas: 2, env: {%s}, stop: {grace: 2s}, ports: {echo: {publish: 8080, scope: public}}}\n", echo.Command(), env)
	}
	signalled := func() (tasks []string) {
		entries, _ := os.ReadDir(l.Path("signalled"))
		for _, entry := range entries[1:] {
			tasks = append(tasks, entry.Name())
		}
		return tasks
	}

	// The first tasks go on answering after their signal, which shows whether they are still sent anything.
	// The second die at once, which shows whether they still had a request.
	l.Apply(web("ECHO_LINGER: $LAB/signalled"), "--wait")
	underLoad(l, addresses, func() func(string) {
		gone := signalled()
		return func(answer string) {
			if _, task, _ := strings.Cut(answer, " "); slices.Contains(gone, task) {
				t.Errorf("task %s was sent a request after its signal", task)
			}
		}
	}, func() {
		l.Apply(web("V: 2"))
		l.Await("both of the first tasks to be signalled", func() bool {
			gone := signalled()
			for _, endpoint := range lab.Look[[]struct{ Task string }](l, "endpoints", "web") {
				if slices.Contains(gone, endpoint.Task) {
					t.Errorf("task %s is listed after its signal", endpoint.Task)
				}
			}
			return len(gone) == 2
		})
		l.Run(0, "wait", "web")
		l.Apply(web("V: 3"), "--wait")
		lab.AwaitLook(l, "the earlier tasks to end", func(tasks []lab.Task) bool {
			return len(slices.DeleteFunc(tasks, func(task lab.Task) bool { return task.State != "stopped" })) == 4
		}, "tasks", "web")
	})
}
