package plumbing

import "github.com/troupe/troupe/messages"

// CurrentLevel is the highest level of a registry that this Troupe understands. A server gives it in its record.
//
//	0  services and jobs
//	1  results, files, and jobs that take items or outputs from other jobs
const CurrentLevel = 1

// FeatureOfLevel names something in a spec that only servers of the current level understand, or returns nothing.
func FeatureOfLevel(spec *messages.ServiceSpec) string {
	switch template := spec.GetTemplate(); {
	case spec.GetItemsFrom() != "":
		return "the items of another job"
	case len(template.GetInputs()) > 0 || template.GetSendItems():
		return "inputs"
	case len(template.GetOutputs()) > 0:
		return "outputs"
	case template.GetItemFormat() != nil:
		return "items with columns or special bytes"
	case template.GetAttachment() != nil:
		return "a terminal or a standard input"
	case spec.OnDemand():
		return "actors on demand"
	case spec.GetKeep() != nil:
		return "keep"
	case spec.GetRestart().GetMemoryFactor() != 0:
		return "restart.memory_factor"
	}
	return ""
}

// UseOfLevel says which of a request's services has such a feature, as in "pack uses outputs", or returns nothing.
func UseOfLevel(request *messages.ApplyRequest) string {
	for _, declared := range request.GetServices() {
		if feature := FeatureOfLevel(declared.GetSpec()); feature != "" {
			return declared.Spec.Name + " uses " + feature
		}
	}
	return ""
}
