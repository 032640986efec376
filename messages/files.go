package messages

import (
	"slices"
	"time"
)

const defaultKeep = 7 * 24 * time.Hour

// KeepTime returns how long a job's output and results are kept once it has ended.
func (s *ServiceSpec) KeepTime() time.Duration {
	if s.GetKeep() == nil {
		return defaultKeep
	}
	return s.Keep.AsDuration()
}

// Upstream returns the names of the jobs whose items or outputs the service takes, in order.
func (s *ServiceSpec) Upstream() (names []string) {
	if s.GetItemsFrom() != "" {
		names = append(names, s.ItemsFrom)
	}
	for _, input := range s.GetTemplate().GetInputs() {
		if input.GetJob() != "" {
			names = append(names, input.Job)
		}
	}
	return sortedSet(names)
}

// HasFiles reports whether tasks have inputs or outputs.
func (t *TaskTemplate) HasFiles() bool {
	return len(t.GetInputs()) > 0 || len(t.GetOutputs()) > 0 || t.GetSendItems()
}

// SendsFiles reports whether some of the inputs are files of whoever applies the spec.
func (t *TaskTemplate) SendsFiles() bool {
	return t.GetSendItems() || slices.ContainsFunc(t.GetInputs(), func(in *Input) bool { return in.GetPath() != "" })
}
