package messages

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/cron"
)

const (
	defaultDeadline   = 5 * time.Minute
	defaultMinHealthy = 10 * time.Second
)

// SlotsAtOnce returns how many slots are updated at once. Zero is all of them. Actors have another default: see
// [ServiceSpec.SlotsAtOnce].
func (p *UpdatePolicy) SlotsAtOnce() uint32 {
	if p == nil || p.Parallelism == nil {
		return 1
	}
	return *p.Parallelism
}

// SlotsAtOnce returns how many of the service's so many slots are updated at once. Zero is all of them.
func (s *ServiceSpec) SlotsAtOnce(slots int64) uint32 {
	const batches = 4
	if p := s.Update; s.Template.GetActor() != nil && (p == nil || p.Parallelism == nil) {
		return uint32(max((slots+batches-1)/batches, 1))
	}
	return s.Update.SlotsAtOnce()
}

// DeadlineTime returns the time that each new task has to become healthy.
func (p *UpdatePolicy) DeadlineTime() time.Duration {
	return cmp.Or(p.GetDeadline().AsDuration(), defaultDeadline)
}

// MinHealthyTime returns the time for which an update's first new task must stay healthy.
func (p *UpdatePolicy) MinHealthyTime() time.Duration {
	if p.GetMinHealthy() == nil {
		return defaultMinHealthy
	}
	return p.MinHealthy.AsDuration()
}

// FailureAction returns what follows when a new task does not become healthy.
func (p *UpdatePolicy) FailureAction() UpdateFailure {
	return cmp.Or(p.GetOnFailure(), UpdateFailure_UPDATE_FAILURE_ROLLBACK)
}

// withoutDefaults leaves most specs with no policy to store.
func (p *UpdatePolicy) withoutDefaults(actors bool) *UpdatePolicy {
	if p == nil {
		return nil
	}
	if p.SlotsAtOnce() == 1 && !actors {
		p.Parallelism = nil
	}
	if p.DeadlineTime() == defaultDeadline {
		p.Deadline = nil
	}
	if p.MinHealthyTime() == defaultMinHealthy {
		p.MinHealthy = nil
	}
	if p.OnFailure == UpdateFailure_UPDATE_FAILURE_ROLLBACK {
		p.OnFailure = UpdateFailure_UPDATE_FAILURE_UNSPECIFIED
	}
	if proto.Size(p) == 0 {
		return nil
	}
	return p
}

// Exclusive reports whether two tasks of one slot must never run together, wherever they are.
func (t *TaskTemplate) Exclusive() bool {
	return t.GetLeased() || t.leasedActor() || t.HasSlotVolumes()
}

// WritesData reports whether the template mounts a volume or a path that it can write to, and that outlasts a task.
func (t *TaskTemplate) WritesData() bool { return slices.ContainsFunc(t.Mounts(), (*Mount).WritesData) }

// WritesData reports whether the mount can be written to, and outlasts a task.
func (m *Mount) WritesData() bool { return !m.GetReadOnly() && !m.GetScratch() }

// Active reports whether tasks are being replaced. The rollout may be nil.
func (r *Rollout) Active() bool {
	return r.GetState() == RolloutState_ROLLOUT_STATE_UPDATING ||
		r.GetState() == RolloutState_ROLLOUT_STATE_ROLLING_BACK
}

// Paused reports whether an update has failed, and waits for someone to act. The rollout may be nil.
func (r *Rollout) Paused() bool { return r.GetState() == RolloutState_ROLLOUT_STATE_PAUSED }

// RolledBack reports whether an update has failed, and is or has been rolled back. The rollout may be nil.
func (r *Rollout) RolledBack() bool {
	return r.GetState() == RolloutState_ROLLOUT_STATE_ROLLING_BACK ||
		r.GetState() == RolloutState_ROLLOUT_STATE_ROLLED_BACK
}

// DelayAfter returns the wait before a restart that follows so many short runs in a row.
func (p *RestartPolicy) DelayAfter(streak uint32) time.Duration {
	return backoff.Policy{First: p.GetDelay().AsDuration(), Cap: p.GetMaxDelay().AsDuration()}.Exact(int(streak))
}

// ResetsDelay reports whether a run was too long to be part of a crash loop, so that the delay starts again.
func (p *RestartPolicy) ResetsDelay(ran time.Duration) bool {
	return ran > p.GetMaxDelay().AsDuration()
}

const (
	defaultCheckInterval = 5 * time.Second
	defaultCheckTimeout  = 3 * time.Second
	defaultStartPeriod   = 30 * time.Second
	defaultRetries       = 3
)

func (h *HealthCheck) fillDefaults(ports []*Port) {
	if h == nil {
		return
	}
	if h.GetCommand() == nil && !h.GetActor() && h.Port == "" && len(ports) == 1 {
		h.Port = ports[0].Name
	}
	h.Interval = cmp.Or(h.Interval, durationpb.New(defaultCheckInterval))
	h.Timeout = cmp.Or(h.Timeout, durationpb.New(defaultCheckTimeout))
	h.StartPeriod = cmp.Or(h.StartPeriod, durationpb.New(defaultStartPeriod))
	h.Retries = cmp.Or(h.Retries, defaultRetries)
}

// Next returns the first tick after a time, or the zero time if there is none.
func (s *Schedule) Next(after time.Time) time.Time {
	zone, err := cron.Zone(s.GetTimezone())
	if err != nil {
		return time.Time{}
	}
	schedule, err := cron.Parse(s.GetCron(), zone)
	if err != nil {
		return time.Time{}
	}
	return schedule.Next(after)
}
