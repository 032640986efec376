package nomad

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

const pollTime = 5 * time.Millisecond

// Cluster is some servers and at most one client, with durable data directories and no TLS.
type Cluster struct {
	lab     *lab.Lab
	program string
	patient bool
	servers []*agent
	client  *agent
	reads   *http.Transport
}

// New returns a cluster that has no process yet.
func New(l *lab.Lab, program string) *Cluster {
	return &Cluster{lab: l, program: program, reads: newTransport()}
}

// StartServers returns once they all vote and have their signing key. A client that came before the
// key would back off for up to half a minute.
func (c *Cluster) StartServers(ctx context.Context, count int) (*lab.Process, error) {
	for i := range count {
		server := &agent{
			Name: fmt.Sprint("server", i), Port: firstPort + i*portsEach, Expect: count, Patient: c.patient,
		}
		if i > 0 {
			server.Join = c.servers[0]
		}
		if err := server.start(c.lab, c.program); err != nil {
			return nil, err
		}
		c.servers = append(c.servers, server)
	}
	for _, server := range c.servers {
		err := lab.Until(ctx, pollTime, server.Name, func() (bool, error) {
			return c.serves(ctx, server), server.Alive()
		})
		if err != nil {
			return nil, err
		}
	}
	return c.servers[0].Process, nil
}

type member struct {
	Address       string
	Leader, Voter bool
}

// serves reports whether a server is ready. It makes stale reads, because Nomad delays any other read for a random time
// while there is no leader.
func (c *Cluster) serves(ctx context.Context, server *agent) bool {
	keys, err := get[struct{ Keys []struct{} }](ctx, c, server, "/.well-known/jwks.json?stale")
	if err != nil || len(keys.Keys) == 0 {
		return false
	}
	raft, err := get[struct{ Servers []member }](ctx, c, server, "/v1/operator/raft/configuration?stale")
	return err == nil && len(slices.DeleteFunc(raft.Servers, func(m member) bool { return !m.Voter })) == len(c.servers)
}

// Program returns the path of the binary.
func (c *Cluster) Program() string { return c.program }

// StartAgent starts the client from a binary, and does not wait.
func (c *Cluster) StartAgent(_ context.Context, program string) error {
	c.client = &agent{Name: "client", Port: firstPort + len(c.servers)*portsEach, Join: c.servers[0]}
	return c.client.start(c.lab, program)
}

// AgentReady says whether the client can be given tasks.
func (c *Cluster) AgentReady(ctx context.Context) (bool, error) {
	ready, err := c.readyNodes(ctx)
	return ready == 1, errors.Join(err, c.client.Alive())
}

func (c *Cluster) readyNodes(ctx context.Context) (ready int, err error) {
	nodes, err := get[[]struct{ Status string }](ctx, c, c.servers[0], "/v1/nodes")
	for _, node := range nodes {
		if node.Status == "ready" {
			ready++
		}
	}
	return ready, err
}

// Connect returns a client with connections of its own. While there are several servers, it tries
// the living ones in turn until one takes the work.
func (c *Cluster) Connect() (lab.Submit, error) {
	transport := newTransport()
	return func(ctx context.Context, work lab.Work) error {
		if len(c.servers) == 1 {
			return register(ctx, transport, c.servers[0], work)
		}
		var last error
		err := lab.Until(ctx, pollTime, "a server to take "+work.Name, func() (bool, error) {
			return slices.ContainsFunc(c.servers, func(server *agent) bool {
				last = register(ctx, transport, server, work)
				return last == nil
			}), nil
		})
		return errors.Join(err, last)
	}, nil
}

// Leader returns the process of the leader, and leaves it out of any later call.
func (c *Cluster) Leader(ctx context.Context) (*lab.Process, error) {
	leader, err := get[string](ctx, c, c.servers[0], "/v1/status/leader")
	at := slices.IndexFunc(c.servers, func(server *agent) bool { return address(server.RPCPort()) == leader })
	if at < 0 {
		return nil, errors.Join(err, fmt.Errorf("the leader %q is none of the servers", leader))
	}
	process := c.servers[at].Process
	c.servers = slices.Delete(c.servers, at, at+1)
	return process, nil
}

// Stored returns the number of jobs of any kind.
func (c *Cluster) Stored(ctx context.Context) (int, error) {
	jobs, err := get[[]struct{}](ctx, c, c.servers[0], "/v1/jobs")
	return len(jobs), err
}

// Tasks returns how many tasks of a job the servers know to be running, and to have succeeded.
func (c *Cluster) Tasks(ctx context.Context, name string) (running, succeeded int, err error) {
	job, err := get[summary](ctx, c, c.servers[0], "/v1/job/"+name+"/summary")
	for _, group := range job.Summary {
		running, succeeded = running+group.Running, succeeded+group.Complete
	}
	return running, succeeded, err
}
