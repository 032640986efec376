package messages

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

// DefaultNamespace is the namespace of whatever names none.
const DefaultNamespace = "default"

const (
	defaultPriority = 50
	defaultDelay    = 100 * time.Millisecond
	defaultMaxDelay = time.Minute
	defaultGrace    = 10 * time.Second
	oneCPU          = 1000
	// Every actor of a shard waits while it does.
	defaultShardMaxDelay = 2 * time.Second
)

// IsJob reports whether the service ends.
func (s *ServiceSpec) IsJob() bool {
	return s.GetMode() == Mode_MODE_JOB || s.GetMode() == Mode_MODE_GLOBAL_JOB
}

// IsGlobal reports whether the service has one slot for each node.
func (s *ServiceSpec) IsGlobal() bool {
	return s.GetMode() == Mode_MODE_GLOBAL || s.GetMode() == Mode_MODE_GLOBAL_JOB
}

// KindName returns "job" or "service".
func (s *ServiceSpec) KindName() string {
	if s.IsJob() {
		return "job"
	}
	return "service"
}

// WithDefaults returns a copy with every default filled in and every set in order, so that two
// specs that mean the same are equal.
func (s *ServiceSpec) WithDefaults() *ServiceSpec {
	s = proto.CloneOf(s)
	s.Namespace = cmp.Or(s.Namespace, DefaultNamespace)
	s.Mode = cmp.Or(s.Mode, Mode_MODE_REPLICATED)
	s.Priority = cmp.Or(s.Priority, defaultPriority)
	switch {
	case s.Count != nil || s.Itemised || s.IsGlobal():
	case s.OnDemand():
		s.Count = proto.Uint32(DefaultShards)
	default:
		s.Count = proto.Uint32(1)
	}
	s.After = sortedSet(s.After)
	s.Placement = cmp.Or(s.Placement, &Placement{})
	s.Restart = cmp.Or(s.Restart, &RestartPolicy{})
	s.Template = cmp.Or(s.Template, &TaskTemplate{})
	s.Restart.fillDefaults(s)
	s.Template.fillDefaults()
	s.nameAnonymousVolumes()
	s.Template.Health.fillDefaults(s.Template.Ports)
	s.Update = s.Update.withoutDefaults(s.Template.Actor != nil)
	if s.Schedule != nil {
		s.Schedule.Timezone = cmp.Or(s.Schedule.Timezone, "UTC")
	}
	s.Placement.normalize()
	s.Loaded = s.Loaded && !s.Stopped
	s.Template.CpuAssumed = s.Template.CpuAssumed && s.IsJob() && s.Template.Resources.CpuMillis == oneCPU

	if !s.IsJob() {
		s.Placement.Strategy = cmp.Or(s.Placement.Strategy, Strategy_STRATEGY_SPREAD)
		return s
	}
	s.Placement.Strategy = cmp.Or(s.Placement.Strategy, Strategy_STRATEGY_PACK)
	if s.Concurrency == 0 && s.Template.Resources.CpuMillis == 0 {
		// Something has to keep a large job from starting all its tasks at once.
		s.Template.Resources.CpuMillis, s.Template.CpuAssumed = oneCPU, true
	}
	return s
}

func (p *RestartPolicy) fillDefaults(spec *ServiceSpec) {
	job := spec.IsJob()
	switch {
	case job && p.Condition != RestartCondition_RESTART_CONDITION_NONE:
		p.Condition = RestartCondition_RESTART_CONDITION_ON_FAILURE
	case p.Condition == RestartCondition_RESTART_CONDITION_UNSPECIFIED:
		p.Condition = RestartCondition_RESTART_CONDITION_ANY
	}
	if p.MaxAttempts == nil {
		p.MaxAttempts = proto.Uint32(0)
		if job {
			p.MaxAttempts = proto.Uint32(1)
		}
	}
	maxDelay := defaultMaxDelay
	if spec.OnDemand() {
		maxDelay = defaultShardMaxDelay
	}
	p.MaxDelay = cmp.Or(p.MaxDelay, durationpb.New(max(maxDelay, p.Delay.AsDuration())))
	p.Delay = cmp.Or(p.Delay, durationpb.New(min(defaultDelay, p.MaxDelay.AsDuration())))
	p.FatalExitCodes = sortedSet(p.FatalExitCodes)
}

func (t *TaskTemplate) fillDefaults() {
	t.Leased = t.Leased || t.leasedActor()
	if t.Actor != nil {
		t.Actor.KeepOnDisconnect = !t.Leased
	}
	t.Resources = cmp.Or(t.Resources, &Resources{})
	t.Claims = sortedSet(t.Claims)
	t.fillProcessDefaults()
	maps.DeleteFunc(t.Resources.DeviceMillis, func(_ string, millis int64) bool { return millis == 0 })
	slices.SortFunc(t.Ports, func(a, b *Port) int { return cmp.Compare(a.Name, b.Name) })
	for _, port := range t.Ports {
		port.fillDefaults()
	}
	t.Stop = cmp.Or(t.Stop, &StopPolicy{})
	if t.Container == nil {
		// A container's default is the signal that its image names, which only its node can know.
		t.Stop.Signal = cmp.Or(t.Stop.Signal, "TERM")
	}
	t.Stop.Grace = cmp.Or(t.Stop.Grace, durationpb.New(defaultGrace))
}

func sortedSet[T cmp.Ordered](values []T) []T {
	slices.Sort(values)
	return slices.Compact(values)
}
