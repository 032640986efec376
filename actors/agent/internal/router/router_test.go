package router

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// recorder is a driver that writes down what it is asked, and has batches of lines with these times.
type recorder struct {
	name    string
	calls   *[]string
	known   []driver.Known
	batches [][]int64
	follows bool
}

func (s *recorder) note(verb string, tasks ...*messages.TaskRef) error {
	for _, task := range tasks {
		*s.calls = append(*s.calls, fmt.Sprint(s.name, " ", verb, " ", task.Id))
	}
	return nil
}

func (s *recorder) Open(context.Context) ([]driver.Known, error) { return s.known, nil }
func (s *recorder) Instance() string                             { return s.name + "&1" }
func (s *recorder) Logs(*messages.LogQuery) driver.LogReader     { return s }
func (s *recorder) Finish()                                      { s.follows = false }
func (*recorder) Close()                                         {}

func (s *recorder) Run(_ context.Context, launch driver.Launch, _ func(*messages.TaskStatus)) error {
	return s.note("as "+launch.Instance+" runs", launch.Task)
}

func (s *recorder) Stop(_ context.Context, task *messages.TaskRef, _ driver.Stop) error {
	return s.note("stops", task)
}

func (s *recorder) Forget(_ context.Context, tasks []*messages.TaskRef) error {
	return s.note("forgets", tasks...)
}

func (s *recorder) Prune(_ context.Context, tasks []*messages.TaskRef) error {
	return s.note("prunes", tasks...)
}

func (s *recorder) Next(ctx context.Context) (*messages.LogBatch, error) {
	batch := &messages.LogBatch{}
	if len(s.batches) > 0 {
		for _, at := range s.batches[0] {
			batch.Lines = append(batch.Lines, &messages.LogLine{At: at})
		}
		s.batches = s.batches[1:]
	} else if s.follows {
		<-ctx.Done()
	}
	batch.Done = len(s.batches) == 0 && !s.follows
	return batch, nil
}

func TestEachTaskGoesToItsOwnDriver(t *testing.T) {
	var calls []string
	task := func(id uint64) *messages.TaskRef { return &messages.TaskRef{Id: id} }
	containers := &recorder{name: "docker", calls: &calls, known: []driver.Known{{Task: task(1), Held: true}}}
	router := New(map[string]driver.Driver{"docker": containers, "process": &recorder{name: "process", calls: &calls}})
	image := &messages.ServiceSpec{Template: &messages.TaskTemplate{Container: &messages.Container{}}}
	report := func(status *messages.TaskStatus) { calls = append(calls, status.Reason) }

	ctx := t.Context()
	_, opened := router.Open(ctx)
	for _, err := range []error{
		opened,
		router.Run(ctx, driver.Launch{Task: task(1), Instance: "-"}, report),
		router.Run(ctx, driver.Launch{Task: task(2), Instance: router.Instance()}, report),
		router.Run(ctx, driver.Launch{Task: task(3), Instance: router.Instance(), Spec: image}, report),
		router.Run(ctx, driver.Launch{Task: task(4), Spec: image, OnExpiry: &driver.Stop{}}, report),
		New(nil).Run(ctx, driver.Launch{Task: task(5), Spec: image}, report),
		router.Stop(ctx, task(3), driver.Stop{}),
		router.Forget(ctx, []*messages.TaskRef{task(2), task(3)}),
		router.Prune(ctx, []*messages.TaskRef{task(3), task(9)}),
		router.Stop(ctx, task(3), driver.Stop{}),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	want := `docker as - runs 1
process as process&1 runs 2
docker as docker&1 runs 3
the docker driver cannot enforce a lease
its node has no docker driver
docker stops 3
docker forgets 3
process forgets 2
docker prunes 3`
	if got := strings.Join(calls, "\n"); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestLogsAreMergedByTimeAndAQuietDriverHoldsUpNone(t *testing.T) {
	reader := New(map[string]driver.Driver{
		"a": &recorder{batches: [][]int64{{1, 2}, {3, 7}}}, "b": &recorder{batches: [][]int64{{4, 5, 6}, {8}}},
		"quiet": &recorder{follows: true},
	}).Logs(&messages.LogQuery{})
	var times []int64
	for done := false; !done; {
		batch, err := reader.Next(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range batch.Lines {
			times = append(times, line.At)
		}
		done = batch.Done
		if len(times) == 8 {
			reader.Finish()
		}
	}
	if got := fmt.Sprint(times); got != "[1 2 3 4 5 6 7 8]" {
		t.Errorf("got %s", got)
	}
}
