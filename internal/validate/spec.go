package validate

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

// sortedKeys allocates nothing for an empty map, which most in a spec are.
func sortedKeys[V any](named map[string]V) []string {
	if len(named) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(named))
}

const (
	maxPriority = 100
	maxAttempts = 10_000
	maxExitCode = 255
	// These keep every sum of resources and of times far from overflow.
	maxCPUMillis   = 1_000_000_000
	maxMemoryBytes = 1 << 50
	maxDuration    = 10 * 365 * 24 * time.Hour
	// MaxGang is the most slots that a gang can have.
	MaxGang = 1024
)

var stopSignals = []string{"TERM", "INT", "QUIT", "HUP", "KILL", "USR1", "USR2", "WINCH", "ABRT", "ALRM"}

func validateSpec(s *messages.ServiceSpec) *Error {
	namespace := cmp.Or(s.GetNamespace(), messages.DefaultNamespace)
	if err := cmp.Or(errorAt("", Name(s.GetName())), errorAt("namespace", Name(namespace))); err != nil {
		return err
	}
	for _, name := range s.After {
		if err := Name(name); err != nil {
			return errorAt("after", err)
		}
	}
	if _, blank := s.Labels[""]; blank {
		return invalid("labels", "a label needs a name")
	}
	for _, name := range sortedKeys(s.Labels) {
		if syntax.NotText(name) || syntax.NotText(s.Labels[name]) {
			return invalid("labels", "%q %s", name, notTextProblem)
		}
	}
	if s.Priority > maxPriority {
		return invalid("priority", "must be from 1 to %d, not %d", maxPriority, s.Priority)
	}
	return cmp.Or(
		validateHosted(s), validateContainer(s), validateMounts(s), validateCounts(s), validateGang(s),
		validatePlacement(s), validateRestartPolicy(s.Restart), validateTemplate(s.Template), validateHealth(s),
		validateUpdate(s), validateSchedule(s), validateBatch(s),
	)
}

func validateCounts(s *messages.ServiceSpec) *Error {
	count := "replicas"
	if s.IsJob() {
		count = "completions"
	}
	_, known := messages.Mode_name[int32(s.Mode)]
	switch {
	case !known:
		return invalid("", "has an unknown mode")
	case s.IsGlobal() && s.Count != nil:
		return invalid(count, "cannot be set with global, which runs one task on each node")
	case s.IsGlobal() && s.Itemised:
		return invalid("each", "cannot be set with global, which runs one task on each node")
	case s.Itemised && s.Count != nil:
		return invalid(count, "cannot be set with each, which gives one slot to each item")
	case s.GetCount() > maxSlots:
		return invalid(count, "%d is more than the limit of %d", s.GetCount(), maxSlots)
	case !s.IsJob() && s.Concurrency != 0:
		return invalid("concurrency", "is only for jobs")
	case !s.IsJob() && s.MaxFailures != 0:
		return invalid("max_failures", "is only for jobs")
	case !s.IsJob() && s.Template.GetTimeout() != nil:
		return invalid("timeout", "is only for jobs")
	}
	return nil
}

func validateGang(s *messages.ServiceSpec) *Error {
	switch {
	case !s.Gang:
	case s.IsGlobal():
		return invalid("gang", "cannot be set with global, whose nodes come and go")
	case s.Concurrency != 0 && (s.Itemised || s.Concurrency < max(s.GetCount(), 1)):
		return invalid("concurrency", "cannot hold back any of a gang, whose tasks all run at once")
	case s.MaxFailures != 0:
		return invalid("max_failures", "cannot be set with gang, whose slots fail together")
	case s.GetCount() > MaxGang:
		return invalid("gang", "has %d slots, and the limit is %d", s.GetCount(), MaxGang)
	}
	return nil
}

func validateTemplate(t *messages.TaskTemplate) *Error {
	argv, shell := t.GetArgv(), t.GetShell()
	switch {
	case len(argv) == 0 && strings.TrimSpace(shell) == "" && (t.Driver() == messages.ProcessDriver || shell != ""):
		return invalid("command", "is needed")
	case len(argv) > 0 && shell != "":
		return invalid("command", "is either a list or a string, not both")
	case len(argv) > 0 && argv[0] == "":
		return invalid("command", "begins with an empty program name")
	case syntax.NotText(shell) || slices.ContainsFunc(argv, syntax.NotText):
		return invalid("command", notTextProblem)
	case syntax.NotText(t.Workdir) || syntax.NotText(t.SourceDir):
		return invalid("workdir", notTextProblem)
	}
	if signal := t.Stop.GetSignal(); signal != "" && !slices.Contains(stopSignals, signal) {
		return invalid("stop.signal", "%q is not one of %s", signal, strings.Join(stopSignals, ", "))
	}
	if t.Timeout != nil && t.Timeout.AsDuration() == 0 {
		return invalid("timeout", "must be more than zero; leave it out for no limit")
	}
	return cmp.Or(
		validateEnv("env", t.Env),
		validateProcess(t),
		validateVariables("claims", "TROUPE_CLAIM_", t.Claims),
		validatePorts(t.Ports),
		validatePublications(t),
		validateResources(t.Resources),
		validateDuration("stop.grace", t.Stop.GetGrace()),
		validateDuration("timeout", t.Timeout),
	)
}

func validateResources(r *messages.Resources) *Error {
	switch {
	case r.GetCpuMillis() < 0 || r.GetCpuMillis() > maxCPUMillis:
		return invalid("resources.cpu", "must be from 0 to %d CPUs", maxCPUMillis/1000)
	case r.GetMemoryBytes() < 0 || r.GetMemoryBytes() > maxMemoryBytes:
		return invalid("resources.memory", "must be from 0 to 1 PiB")
	}
	return Devices(r.GetDeviceMillis())
}

func validateDuration(key string, d *durationpb.Duration) *Error {
	if d != nil && (!d.IsValid() || d.AsDuration() < 0 || d.AsDuration() > maxDuration) {
		return invalid(key, "must be a time from 0 to ten years")
	}
	return nil
}

// MaxSlots returns how many slots the service can have.
func MaxSlots(s *messages.ServiceSpec) int {
	if s.GetGang() {
		return MaxGang
	}
	return maxSlots
}
