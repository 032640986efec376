package nodes

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

// enclose adds the secrets that a frame's tasks need, as they are now. One that cannot be read is left
// out, and the agent then starts no task that needs it.
func (n *nodes) enclose(frame *messages.Assignments) {
	for _, revision := range frame.Revisions {
		namespace := revision.Spec.Namespace
		for _, name := range revision.Spec.Template.SecretNames() {
			if slices.ContainsFunc(frame.Secrets, func(s *messages.SecretValue) bool { return s.Name == name && s.Namespace == namespace }) {
				continue
			}
			if value, err := n.key.Open(n.registry.Snapshot().Secret(namespace, name)); err == nil {
				frame.Secrets = append(frame.Secrets, &messages.SecretValue{Namespace: namespace, Name: name, Value: value})
			}
		}
	}
}
