package delivery

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

// Cluster is all that this package knows of the network and of time. One goroutine uses it at a time.
type Cluster interface {
	// Start sends a ListResultsRequest, a ListTasksRequest or a ReadOutputRequest after a delay, and does not wait.
	Start(request proto.Message, delay time.Duration) *Call
	// Wait returns when a call has been answered since it last returned, and may return sooner. An error ends
	// the work.
	Wait() error
	// Logs passes on the lines of one stream of Logs.
	Logs(request *messages.LogsRequest, visit func([]*messages.LogLine) error) error
	Now() time.Time
}

// Call is a request that is under way.
type Call struct {
	// Cancel says that the answer is no longer wanted.
	Cancel func()

	reply    proto.Message
	err      error
	answered atomic.Bool
}

// Answer is for a Cluster to call, once, from any goroutine.
func (c *Call) Answer(reply proto.Message, err error) {
	c.reply, c.err = reply, err
	c.answered.Store(true)
}

// Dial returns the Cluster that a client of the API reaches. Its calls end with ctx.
func Dial(ctx context.Context, client messagesconnect.TroupeServiceClient) Cluster {
	return &remote{ctx: ctx, client: client, answers: make(chan struct{}, 1)}
}

type remote struct {
	ctx     context.Context
	client  messagesconnect.TroupeServiceClient
	answers chan struct{}
}

func (r *remote) Start(request proto.Message, delay time.Duration) *Call {
	ctx, cancel := context.WithCancel(r.ctx)
	call := &Call{Cancel: cancel}
	go func() {
		defer cancel()
		if delay > 0 && !retry.Sleep(ctx, delay) {
			return
		}
		reply, err := r.send(ctx, request)
		if ctx.Err() != nil {
			return
		}
		call.Answer(reply, err)
		select {
		case r.answers <- struct{}{}:
		default:
		}
	}()
	return call
}

func (r *remote) send(ctx context.Context, request proto.Message) (proto.Message, error) {
	switch request := request.(type) {
	case *messages.ListResultsRequest:
		return r.client.ListResults(ctx, request)
	case *messages.ListTasksRequest:
		return r.client.ListTasks(ctx, request)
	case *messages.ReadOutputRequest:
		return r.client.ReadOutput(ctx, request)
	}
	return nil, fmt.Errorf("a delivery sends no %T", request)
}

func (r *remote) Wait() error {
	select {
	case <-r.answers:
	case <-r.ctx.Done():
	}
	return context.Cause(r.ctx)
}

func (r *remote) Logs(request *messages.LogsRequest, visit func([]*messages.LogLine) error) error {
	stream, err := r.client.Logs(r.ctx, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
		if err := visit(stream.Msg().Lines); err != nil {
			return err
		}
	}
	return stream.Err()
}

func (r *remote) Now() time.Time { return time.Now() }
