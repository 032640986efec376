package messages

import (
	"time"

	"github.com/troupe/troupe/internal/backoff"
)

// DelayAfter returns the wait before a restart that follows so many short runs in a row.
func (p *RestartPolicy) DelayAfter(streak uint32) time.Duration {
	return backoff.Policy{First: p.GetDelay().AsDuration(), Cap: p.GetMaxDelay().AsDuration()}.Exact(int(streak))
}

// Steady reports whether a run was too long to be part of a crash loop, so that the delay starts again.
func (p *RestartPolicy) Steady(ran time.Duration) bool { return ran > p.GetMaxDelay().AsDuration() }
