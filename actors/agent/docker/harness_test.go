package docker

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

const (
	starting  = messages.TaskState_TASK_STATE_STARTING
	running   = messages.TaskState_TASK_STATE_RUNNING
	succeeded = messages.TaskState_TASK_STATE_SUCCEEDED
	failure   = messages.TaskState_TASK_STATE_FAILED
	stopped   = messages.TaskState_TASK_STATE_STOPPED
	isLost    = messages.TaskState_TASK_STATE_LOST

	deadline = time.Minute
	plain    = `container {image: "app:1"}`
)

// fixture is a driver on a fake engine, and the network that it is given.
type fixture struct {
	*Driver
	t      *testing.T
	engine *fake
	config Config

	bridges sync.Map
}

func newFixture(t *testing.T, options ...func(*Config)) *fixture {
	t.Parallel()
	return fixtureOn(t, newFake(t), options...)
}

func fixtureOn(t *testing.T, engine *fake, options ...func(*Config)) *fixture {
	r := &fixture{t: t, engine: engine}
	r.config = Config{
		Dir: t.TempDir(), Sockets: []string{engine.socket + "-absent", engine.socket}, Network: r,
		engineTimeout: time.Hour,
	}
	r.config.resolvConf = os.DevNull
	r.config.shuttingDown = func(context.Context) bool { return false }
	for _, set := range options {
		set(&r.config)
	}
	r.open()
	t.Cleanup(func() { r.Close() })
	return r
}

func withShortTimeout(c *Config) { c.engineTimeout = 600 * time.Millisecond }

func (r *fixture) Attach(bridge driver.Bridge) error {
	r.bridges.Store(bridge.Gateway.String(), bridge.Namespace)
	return nil
}

func (r *fixture) Detach(gateway netip.Addr) { r.bridges.Delete(gateway.String()) }

func (r *fixture) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *fixture) open() (known []driver.Known) {
	var err error
	r.Driver, err = New(r.config)
	r.must(err)
	known, err = r.Open(r.t.Context())
	r.must(err)
	return known
}

// crash ends the driver as a kill would, with no garbage collection.
func (r *fixture) crash() { r.stopWork() }

func ref(id uint64) *messages.TaskRef { return &messages.TaskRef{Service: 1, Id: id} }

func (r *fixture) launch(id uint64, template string) driver.Launch {
	spec := &messages.ServiceSpec{Namespace: "shop", Name: "web", Template: &messages.TaskTemplate{}}
	r.must(prototext.Unmarshal([]byte(template), spec.Template))
	launch := driver.Launch{
		Task: ref(id), Attempt: 1, Instance: r.Instance(), Spec: spec.WithDefaults(), Argv: spec.Template.Argv,
	}
	if script := spec.Template.Shell; script != "" {
		launch.Argv = []string{"/bin/sh", "-c", script}
	}
	return launch
}

// watched is a task whose reports a test waits for.
type watched struct {
	t       *testing.T
	reports chan *messages.TaskStatus
}

func (r *fixture) run(launch driver.Launch) watched {
	w := watched{r.t, make(chan *messages.TaskStatus, 100)}
	r.must(r.Run(r.t.Context(), launch, func(status *messages.TaskStatus) { w.reports <- status }))
	return w
}

func (r *fixture) running(id uint64, template string) watched {
	r.t.Helper()
	w := r.run(r.launch(id, template))
	w.becomes(running, "")
	return w
}

// becomes waits for a state with a reason that has the text.
func (w watched) becomes(state messages.TaskState, reason string) *messages.TaskStatus {
	w.t.Helper()
	for timeout := time.After(deadline); ; {
		select {
		case status := <-w.reports:
			if status.State == state && strings.Contains(status.Reason, reason) {
				return status
			} else if status.State.Ended() || status.State > state {
				w.t.Fatalf("got %v, want %v %q", status, state, reason)
			}
		case <-timeout:
			w.t.Fatalf("the task is still not %v %q", state, reason)
		}
	}
}

func (r *fixture) await(what string, done func() bool) {
	r.t.Helper()
	for end, ok := time.Now().Add(deadline), false; ; time.Sleep(2 * time.Millisecond) {
		r.engine.Lock()
		ok = done()
		r.engine.Unlock()
		if ok {
			return
		} else if time.Now().After(end) {
			r.t.Fatalf("still waiting for %s", what)
		}
	}
}

func (r *fixture) awaitNoContainers() {
	r.t.Helper()
	r.await("the containers to go", func() bool { return len(r.engine.containers) == 0 })
}

// output returns each line so far, after the number of its stream.
func (r *fixture) output() (text string) {
	reader := r.Logs(&messages.LogQuery{Service: 1})
	defer reader.Close()
	for done := false; !done; {
		batch, err := reader.Next(context.Background())
		r.must(err)
		for _, line := range batch.Lines {
			text += fmt.Sprintf("%d%s|", line.Stream, line.Text)
		}
		done = batch.Done
	}
	return text
}

func expect[T any](t *testing.T, what string, got T, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s: got %s, want %s", what, text, want)
	}
}
