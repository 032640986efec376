package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

// Wait returns a service's status once it is healthy, or a job's once it has succeeded. If that cannot
// happen unless someone acts, the status comes with an error that says why. So does the last one seen,
// when ctx ends. An empty namespace is the default one.
func (s *Server) Wait(ctx context.Context, namespace, name string) (status *messages.ServiceStatus, _ error) {
	for request := (&messages.ListServicesRequest{Namespace: namespace, Names: []string{name}}); ; {
		list, err := callWithRetries[*messages.ListServicesResponse](ctx, s, request)
		switch {
		case err != nil && status.GetReason() != "":
			return status, fmt.Errorf("%w; %s: %s", err, name, status.Reason)
		case err != nil:
			return status, err
		}
		status = list.Services[0]
		switch status.Readiness {
		case messages.Readiness_READINESS_READY:
			return status, nil
		case messages.Readiness_READINESS_NEVER:
			return status, errors.New(status.Reason)
		}
		// The reasons for a wait change without a commit.
		watch := &messages.Watch{AfterVersion: list.Version, Timeout: durationpb.New(time.Second)}
		request = &messages.ListServicesRequest{Namespace: namespace, Names: []string{name}, Watch: watch}
	}
}

// Drain moves a node's services away at once, gives its jobs some time, and returns once it has no tasks.
// The node takes none until a ChangeNodeRequest resumes it.
func (s *Server) Drain(ctx context.Context, node string, jobs time.Duration) error {
	drain := &messages.ChangeNodeRequest{
		Name: node, Verb: messages.NodeVerb_NODE_VERB_DRAIN, Deadline: durationpb.New(jobs),
	}
	if _, err := callWithRetries[*messages.ChangeNodeResponse](ctx, s, drain); err != nil {
		return err
	}
	// No service has the ID zero, so this only waits for the next commit.
	for next := (&messages.ListServicesRequest{Ids: []uint64{0}}); ; {
		seen, err := callWithRetries[*messages.ListServicesResponse](ctx, s, next)
		if err != nil {
			return fmt.Errorf("drain %s: %w", node, err)
		}
		snapshot := s.handle.Snapshot()
		if snapshot.NodeResources(snapshot.NodeNamed(node).GetId()).Tasks == 0 {
			return nil
		}
		next = &messages.ListServicesRequest{Ids: next.Ids, Watch: &messages.Watch{AfterVersion: seen.Version}}
	}
}

// callWithRetries repeats a request through elections, for as long as the server and the context last.
func callWithRetries[Response proto.Message](
	ctx context.Context, s *Server, request proto.Message,
) (response Response, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.proxy.ctx, cancel)()
	err = retry.Do(ctx, nil, func() (err error) {
		response, err = guard.Call[Response](ctx, s, request)
		return err
	})
	return response, err
}
