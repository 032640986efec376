//go:build linux

package peers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// troupe is some servers and at most one agent, with their defaults.
type troupe struct {
	lab     *lab.Lab
	servers []*lab.Server
	agent   *lab.Process
	// agentCPUs is what the agent offers, if not lab.AgentCPUs.
	agentCPUs int
}

func (t *troupe) Program() string { return t.lab.Troupe }

func (t *troupe) StartServers(ctx context.Context, count int) (*lab.Process, error) {
	for i := range count {
		var flags []string
		if i > 0 {
			token, err := t.servers[0].JoinToken(ctx, messages.Role_ROLE_SERVER)
			if err != nil {
				return nil, err
			}
			flags = []string{"--join", token}
		}
		// A server writes its client config only once it votes.
		server, err := t.lab.Server(ctx, fmt.Sprint("server", i), flags...)
		if err != nil {
			return nil, err
		}
		t.servers = append(t.servers, server)
	}
	return t.servers[0].Process, nil
}

func (t *troupe) agentDir() string { return filepath.Join(t.lab.Dir, "agent") }

func (t *troupe) StartAgent(ctx context.Context, program string) error {
	token, err := t.servers[0].JoinToken(ctx, messages.Role_ROLE_AGENT)
	if err != nil {
		return err
	}
	command := exec.Command(program, "agent", "--name", "agent", "--data-dir", t.agentDir(),
		"--cpu", fmt.Sprint(cmp.Or(t.agentCPUs, lab.AgentCPUs)), "--memory", fmt.Sprint(lab.AgentMiB, "MiB"))
	command.Env = append(os.Environ(), "TROUPE_JOIN="+token)
	t.agent, err = t.lab.Start("agent", command)
	return err
}

func (t *troupe) AgentReady(ctx context.Context) (bool, error) {
	listing, err := t.servers[0].ListNodes(ctx, &messages.ListNodesRequest{})
	nodes := listing.GetNodes()
	return len(nodes) == 1 && nodes[0].State == messages.NodeState_NODE_STATE_READY, errors.Join(err, t.agent.Alive())
}

func (t *troupe) Connect() (lab.Submit, error) {
	config := api.ClientConfig{Token: t.servers[0].Admin.Token, Patience: time.Minute, LeaderPatience: time.Minute}
	for _, server := range t.servers {
		config.Servers = append(config.Servers, server.Admin.Servers[0])
	}
	client, err := api.NewClient(config)
	return func(ctx context.Context, work lab.Work) error { return apply(ctx, client, specOf(work)) }, err
}

func specOf(work lab.Work) *messages.ServiceSpec {
	spec := &messages.ServiceSpec{
		Name: work.Name, Mode: messages.Mode_MODE_JOB, Count: new(uint32(work.Count)),
		Template: &messages.TaskTemplate{
			Argv:      work.Argv,
			Resources: &messages.Resources{CpuMillis: lab.TaskCPUMillis, MemoryBytes: lab.TaskMemoryMiB << 20},
		},
	}
	if !work.Job {
		spec.Mode, spec.Restart = messages.Mode_MODE_REPLICATED, &messages.RestartPolicy{Delay: durationpb.New(0)}
	}
	return spec
}

func apply(ctx context.Context, client *api.Client, spec *messages.ServiceSpec) error {
	_, err := client.Apply(ctx, &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: spec}}})
	return err
}

func (t *troupe) Leader(ctx context.Context) (*lab.Process, error) {
	listing, err := t.servers[0].ListServers(ctx, &messages.ListServersRequest{})
	for _, info := range listing.GetServers() {
		at := slices.IndexFunc(t.servers, func(s *lab.Server) bool {
			return s.Name == info.Name
		})
		if info.Leader && at >= 0 {
			process := t.servers[at].Process
			t.servers = slices.Delete(t.servers, at, at+1)
			return process, nil
		}
	}
	return nil, errors.Join(err, errors.New("none of the servers leads"))
}

func (t *troupe) Stored(ctx context.Context) (count int, err error) {
	for request := (&messages.ListServicesRequest{}); ; {
		page, err := t.servers[0].ListServices(ctx, request)
		count += len(page.GetServices())
		request.PageToken = page.GetNextPageToken()
		if request.PageToken == "" {
			return count, err
		}
	}
}

func (t *troupe) Tasks(ctx context.Context, name string) (running, succeeded int, err error) {
	listing, err := t.servers[0].ListServices(ctx, &messages.ListServicesRequest{Names: []string{name}})
	if err != nil {
		return 0, 0, err
	}
	status := listing.Services[0]
	if status.Failed > 0 {
		return 0, 0, fmt.Errorf("%d tasks of %s have failed: %w", status.Failed, name, t.firstFailure(ctx, name))
	}
	return int(status.Running), int(status.Succeeded), t.agent.Alive()
}

func (t *troupe) firstFailure(ctx context.Context, name string) error {
	listing, err := t.servers[0].ListTasks(ctx, &messages.ListTasksRequest{Name: name})
	for _, task := range listing.GetTasks() {
		if task.State == messages.TaskState_TASK_STATE_FAILED {
			return fmt.Errorf("slot %d: %s", task.Slot, task.Reason)
		}
	}
	return errors.Join(err, errors.New("none of them is listed"))
}
