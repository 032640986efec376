package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
)

const (
	noQuorum = "no quorum: waiting for a majority of the servers, or for the outside etcd"
	// An outside etcd gets fullnessTime to say whether it is full, and is not asked again for fullnessRest.
	fullnessTime = 300 * time.Millisecond
	fullnessRest = time.Second
)

// fullness remembers whether the server's etcd is full.
type fullness struct {
	mu sync.Mutex
	// ask is nil until the server has an etcd.
	ask   func(context.Context) error
	err   error
	until time.Time
}

func (f *fullness) watch(ask func(context.Context) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ask = ask
}

// check returns why etcd takes no writes and what to do, or nil if it is not full.
func (f *fullness) check(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ask != nil && time.Now().After(f.until) {
		ctx, cancel := context.WithTimeout(ctx, fullnessTime)
		defer cancel()
		f.err, f.until = f.ask(ctx), time.Now().Add(fullnessRest)
	}
	return f.err
}

// embeddedFull adds the remedy to an embedded etcd's answer.
func (s *server) embeddedFull(ctx context.Context) error {
	err := s.embedded.Full(ctx)
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; the servers are freeing what they can, and if this lasts, "+
		"start each again with a higher --etcd-quota and remove what you no longer need", err)
}

// blameFullStore gives the true reason for a failure that looks like an outage. No server can lead on a full
// etcd, so all that a gateway knows is that it has no leader.
func (s *server) blameFullStore(err error) error {
	failure, ok := errors.AsType[*messages.Failure](err)
	if !ok || !failure.Retryable() || failure.Code == messages.FailureCode_FAILURE_CODE_OVERLOADED {
		return err
	}
	if full := s.fullness.check(s.life); full != nil {
		return messages.Failf(failure.Code, "%v", full)
	}
	return err
}

// whyStalled is what the log says of a server that cannot write.
func (s *server) whyStalled() string {
	if full := s.fullness.check(s.life); full != nil {
		return full.Error()
	}
	return noQuorum
}

// exitForEtcd ends the process, since an etcd that has broken down cannot be closed. The tasks run on.
func (s *server) exitForEtcd(err error) {
	if !unreadable(err) {
		err = fmt.Errorf("%w; start the server again, and if it stops in the same way, treat its registry as damaged", err)
	}
	status, message := exit.Explain(s.explain(s.adviseOnRegistry(err)))
	if s.log.IsError() {
		s.log.Error(message)
	} else {
		fmt.Fprintln(os.Stderr, message)
	}
	os.Exit(int(status))
}
