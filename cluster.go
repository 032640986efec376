package troupe

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

// Node is a program's part of a cluster: a *member.Member, a *supervisor.Server or *supervisor.Agent, or a member under
// troupetest.
type Node interface {
	Call(ctx context.Context, request proto.Message) (proto.Message, error)
	Wait(ctx context.Context, namespace, name string) (*messages.ServiceStatus, error)
	// Courier is for this package.
	Courier() named.Courier
}

// Cluster is one namespace of a cluster, as a node reaches it. It is safe for concurrent use.
type Cluster struct {
	node      Node
	namespace string
}

// On returns the default namespace of a node's cluster.
func On(node Node) *Cluster { return &Cluster{node, messages.DefaultNamespace} }

// In returns another namespace of the cluster.
func (c *Cluster) In(namespace string) *Cluster {
	return &Cluster{c.node, cmp.Or(namespace, messages.DefaultNamespace)}
}

// Actors returns those of a service, which need not exist yet.
func (c *Cluster) Actors(service string) Actors {
	return Actors{courier: c.node.Courier(), namespace: c.namespace, service: service}
}

// Apply creates or updates services and jobs, all or none. It changes nothing of one that is as declared, so each
// member may call it as it starts. It does not wait for their actors, as calls to those do.
func (c *Cluster) Apply(ctx context.Context, declarations ...Declaration) error {
	var services []*messages.ServiceDeclaration
	for _, declaration := range declarations {
		if declaration.spec == nil {
			return named.Invalid("a declaration must come from troupe.Service or troupe.Job")
		}
		spec := proto.CloneOf(declaration.spec)
		spec.Namespace = cmp.Or(spec.Namespace, c.namespace)
		services = append(services, &messages.ServiceDeclaration{Spec: spec, Items: declaration.items})
	}
	return c.write(ctx, func(id string, again bool) proto.Message {
		return &messages.ApplyRequest{RequestId: id, Retry: again, Services: services}
	})
}

// Remove stops a service or a job, and forgets it. Its actors' state is kept.
func (c *Cluster) Remove(ctx context.Context, service string) error {
	return c.act(ctx, messages.Verb_VERB_REMOVE, service, nil)
}

// AddItems gives a service that has items more.
func (c *Cluster) AddItems(ctx context.Context, service string, items ...string) error {
	return c.act(ctx, messages.Verb_VERB_ADD_ITEMS, service, items)
}

// RemoveItems stops their actors. Their state is kept.
func (c *Cluster) RemoveItems(ctx context.Context, service string, items ...string) error {
	return c.act(ctx, messages.Verb_VERB_REMOVE_ITEMS, service, items)
}

func (c *Cluster) act(ctx context.Context, verb messages.Verb, service string, items []string) error {
	actions := []*messages.Action{{Namespace: c.namespace, Name: service, Verb: verb, Items: items}}
	return c.write(ctx, func(id string, again bool) proto.Message {
		return &messages.ActRequest{RequestId: id, Retry: again, Actions: actions}
	})
}

var writeBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: time.Second}

// write makes a request until it is answered or the context ends. It takes effect once.
func (c *Cluster) write(ctx context.Context, request func(id string, again bool) proto.Message) error {
	id := rand.Text()
	for failures := 0; ; failures++ {
		_, err := c.node.Call(ctx, request(id, failures > 0))
		if err == nil || !messages.AsFailure(err).Retryable() {
			return err
		}
		if !retry.Sleep(ctx, writeBackoff.Exact(failures)) {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// Wait returns once a service is healthy, or a job has succeeded. It fails if a job has.
func (c *Cluster) Wait(ctx context.Context, service string) error {
	_, err := c.node.Wait(ctx, c.namespace, service)
	return err
}
