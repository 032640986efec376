package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/messages"
)

const (
	noQuorum = "no quorum: waiting for a majority of the servers, or for the outside etcd"
	// An outside etcd gets fullCheckTimeout to say whether it is full, and is not asked again for fullCheckInterval.
	fullCheckTimeout  = 300 * time.Millisecond
	fullCheckInterval = time.Second
)

// checkFull returns why etcd takes no writes and what to do, or nil if it is not full.
func (s *server) checkFull() error {
	ask := s.askIfFull.Load()
	if ask == nil {
		return nil
	}
	return s.fullness.get(fullCheckInterval, func() error {
		ctx, cancel := context.WithTimeout(s.ctx, fullCheckTimeout)
		defer cancel()
		return (*ask)(ctx)
	})
}

// embeddedFull adds the remedy to an embedded etcd's answer.
func (s *server) embeddedFull(ctx context.Context) error {
	if err := s.embedded.Full(ctx); err != nil {
		return fmt.Errorf("%w; the servers are freeing what they can, and if this lasts, "+
			"start each again with a higher --etcd-quota and remove what you no longer need", err)
	}
	return nil
}

// blameFullStore gives the true reason for a failure that looks like an outage. No server can lead on a full
// etcd, so all that a gateway knows is that it has no leader.
func (s *server) blameFullStore(err error) error {
	failure, ok := errors.AsType[*messages.Failure](err)
	if !ok || !failure.Retryable() || failure.Code == messages.FailureCode_FAILURE_CODE_OVERLOADED {
		return err
	}
	if full := s.checkFull(); full != nil {
		return messages.Failf(failure.Code, "%v", full)
	}
	return err
}

// whyStalled is what the log says of a server that cannot write.
func (s *server) whyStalled() string {
	if full := s.checkFull(); full != nil {
		return full.Error()
	}
	return noQuorum
}
