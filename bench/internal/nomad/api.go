package nomad

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

const datacenter = "dc1"

type job struct {
	ID, Type    string
	Datacenters []string
	TaskGroups  []group
}

type group struct {
	Name          string
	Count         int
	RestartPolicy restartPolicy
	// Setting this to zero spares a service the deployment that would watch its health. A batch job must not set it.
	Update *struct{ MaxParallel int } `json:",omitempty"`
	Tasks  []task
}

type restartPolicy struct {
	Attempts        int
	Interval, Delay time.Duration
}

type task struct {
	Name, Driver string
	Config       command
	Resources    struct{ CPU, MemoryMB int }
}

type command struct {
	Program string   `json:"command"`
	Args    []string `json:"args,omitempty"`
}

func jobOf(work lab.Work) job {
	t := task{Name: "task", Driver: "raw_exec", Config: command{Program: work.Argv[0], Args: work.Argv[1:]}}
	t.Resources.CPU, t.Resources.MemoryMB = lab.TaskCPUMillis, lab.TaskMemoryMiB
	g := group{Name: "group", Count: work.Count, Tasks: []task{t}, RestartPolicy: restartPolicy{Interval: time.Hour}}
	kind := "batch"
	if !work.Job {
		kind, g.RestartPolicy.Attempts, g.Update = "service", 1000, &struct{ MaxParallel int }{}
	}
	return job{ID: work.Name, Type: kind, Datacenters: []string{datacenter}, TaskGroups: []group{g}}
}

// summary counts a job's allocations by their state.
type summary struct {
	Summary map[string]struct{ Starting, Running, Complete int }
}

func register(ctx context.Context, via http.RoundTripper, server *agent, work lab.Work) error {
	body, err := json.Marshal(struct{ Job job }{jobOf(work)})
	if err != nil {
		return err
	}
	receipt, err := call[struct{ JobModifyIndex uint64 }](ctx, via, http.MethodPut, server, "/v1/jobs", body)
	if err == nil && receipt.JobModifyIndex == 0 {
		err = fmt.Errorf("the job %s was acknowledged without an index", work.Name)
	}
	return err
}

func get[Answer any](ctx context.Context, c *Cluster, server *agent, path string) (Answer, error) {
	return call[Answer](ctx, c.reads, http.MethodGet, server, path, nil)
}

func call[Answer any](
	ctx context.Context, via http.RoundTripper, method string, server *agent, path string, body []byte,
) (answer Answer, err error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+address(server.Port)+path, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	response, err := via.RoundTrip(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return answer, err
	}
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	err = json.Unmarshal(text, &answer)
	return answer, err
}

// newTransport asks for no compression, which would cost the server time that Troupe's does not spend.
func newTransport() *http.Transport { return &http.Transport{DisableCompression: true} }
