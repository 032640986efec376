package supervisor

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/await"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

// Wait returns a service's status once it is healthy, or a job's once it has succeeded. If that cannot
// happen unless someone acts, the status comes with an error that says why. So does the last one seen,
// when ctx ends. An empty namespace is the default one.
func (s *Server) Wait(ctx context.Context, namespace, name string) (*messages.ServiceStatus, error) {
	return s.client().wait(ctx, namespace, name)
}

// Wait is like a server's.
func (a *Agent) Wait(ctx context.Context, namespace, name string) (*messages.ServiceStatus, error) {
	return a.client().wait(ctx, namespace, name)
}

// client is a server or an agent, as one who makes requests sees it.
type client struct {
	guard.Gateway
	// running ends when it stops.
	running context.Context
}

func (s *Server) client() client { return client{s, s.proxy.ctx} }
func (a *Agent) client() client  { return client{a, a.calls.ctx} }

func (c client) wait(ctx context.Context, namespace, name string) (*messages.ServiceStatus, error) {
	list := func(request *messages.ListServicesRequest) (*messages.ListServicesResponse, error) {
		return callWithRetries[*messages.ListServicesResponse](ctx, c, request)
	}
	return await.Service(list, namespace, name)
}

// Drain moves a node's services away at once, gives its jobs some time, and returns once it has no tasks.
// The node takes none until a ChangeNodeRequest resumes it.
func (s *Server) Drain(ctx context.Context, node string, jobs time.Duration) error {
	return s.client().drain(ctx, node, jobs)
}

// Drain is like a server's, for the agent's own node.
func (a *Agent) Drain(ctx context.Context, jobs time.Duration) error {
	return a.client().drain(ctx, a.name, jobs)
}

func (c client) drain(ctx context.Context, node string, jobs time.Duration) error {
	drain := &messages.ChangeNodeRequest{
		Name: node, Verb: messages.NodeVerb_NODE_VERB_DRAIN, Deadline: durationpb.New(jobs),
	}
	if _, err := callWithRetries[*messages.ChangeNodeResponse](ctx, c, drain); err != nil {
		return err
	}
	// No service has the ID zero, so this only waits for the next commit.
	for next := (&messages.ListServicesRequest{Ids: []uint64{0}}); ; {
		seen, err := callWithRetries[*messages.ListServicesResponse](ctx, c, next)
		if err != nil {
			return fmt.Errorf("drain %s: %w", node, err)
		}
		list, err := callWithRetries[*messages.ListNodesResponse](ctx, c, &messages.ListNodesRequest{Name: node})
		if err != nil {
			return fmt.Errorf("drain %s: %w", node, err)
		}
		if len(list.Nodes) == 0 || list.Nodes[0].Tasks == 0 {
			return nil
		}
		next = &messages.ListServicesRequest{Ids: next.Ids, Watch: &messages.Watch{AfterVersion: seen.Version}}
	}
}

// callWithRetries repeats a request through elections, for as long as the client and the context last.
func callWithRetries[Response proto.Message](
	ctx context.Context, c client, request proto.Message,
) (response Response, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.running, cancel)()
	err = retry.Do(ctx, nil, func() (err error) {
		response, err = guard.Call[Response](ctx, c, request)
		return err
	})
	return response, err
}
